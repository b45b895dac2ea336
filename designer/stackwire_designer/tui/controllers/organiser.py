"""The actions that change how the graph is drawn: folds, groups, frames and the layout."""

from dataclasses import replace

from stackwire import Invalid
from stackwire_designer.layout_file import Drawing
from stackwire_designer.tui.canvas.shapes import COMPACT
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.controllers.wirer import Wirer
from stackwire_designer.tui.dialogs import Choice, Picker, Prompt
from stackwire_designer.tui.model.picture import group_card
from stackwire_designer.tui.model.rewiring import moved_into, placing_link
from stackwire_designer.tui.model.roles import WIRE_KINDS, is_frame
from stackwire_designer.tui.model.workspace import Workspace


class Organiser:
    def __init__(self, workspace: Workspace, shell: Shell, canvas: Canvas, wirer: Wirer) -> None:
        self._workspace = workspace
        self._shell = shell
        self._canvas = canvas
        self._wirer = wirer

    def fold(self) -> None:
        """Open what is folded into the card, or else fold up the whole that it belongs to."""
        workspace = self._workspace
        picture = workspace.picture
        name = str(workspace.selection.cursor)
        unfolded = workspace.viewpoint.unfolded
        folded = picture.cards[name].folded
        if folded:
            workspace.look(replace(workspace.viewpoint, unfolded=unfolded | {name}))
            if name not in workspace.cards:
                workspace.select(workspace.picture.card_of(folded[0]))
        elif whole := name if name in picture.wholes.values() else picture.wholes.get(name):
            workspace.look(replace(workspace.viewpoint, unfolded=unfolded - {whole}))
        else:
            raise Invalid(f"Nothing folds into {name}.", "G makes a group of the marked cards.")

    def fold_all(self) -> None:
        workspace = self._workspace
        has_folds = any(card.folded for card in workspace.cards.values())
        unfolded = frozenset(workspace.picture.wholes.values() if has_folds else ())
        workspace.look(replace(workspace.viewpoint, unfolded=unfolded))

    def focus(self) -> None:
        viewpoint = self._workspace.viewpoint
        cursor = self._workspace.selection.cursor
        self._workspace.look(
            replace(viewpoint, focus=None if viewpoint.focus == cursor else cursor)
        )

    async def wire_kinds(self) -> None:
        viewpoint = self._workspace.viewpoint
        choices = [
            Choice(kind, f"{'Show' if kind in viewpoint.hidden else 'Hide'} {kind}", meaning)
            for kind, meaning in WIRE_KINDS.items()
        ]
        if kind := await self._shell.ask(Picker("Wires", choices)):
            self._workspace.look(replace(viewpoint, hidden=viewpoint.hidden ^ {kind}))

    async def group(self) -> None:
        """Make a group of the marked cards, or dissolve the one that the card is or is in."""
        workspace = self._workspace
        drawing = workspace.document.now.drawing
        chosen = [each for each in workspace.selected if not is_frame(workspace.shown.nodes[each])]
        if len(workspace.selection.marked) < 2:
            kept = {
                name: each for name, each in drawing.groups.items() if not set(each) & set(chosen)
            }
            if kept == drawing.groups:
                raise Invalid("Mark two or more cards first, with space.")
            workspace.edit(workspace.text, replace(drawing, groups=kept))
            return

        if not (name := await self._shell.ask(Prompt("The group's name", "", _check_group_name))):
            return
        others = {
            group: tuple(each for each in members if each not in chosen)
            for group, members in drawing.groups.items()
        }
        groups = others | {name: (*others.get(name, ()), *chosen)}
        positions = dict(drawing.positions)
        if first := next((each for each in chosen if each in positions), None):
            positions[group_card(name)] = positions[first]
        workspace.mark(())
        workspace.edit(
            workspace.text, Drawing(positions, {g: each for g, each in groups.items() if each})
        )
        workspace.look(
            replace(workspace.viewpoint, unfolded=workspace.viewpoint.unfolded - {group_card(name)})
        )

    def lay_out(self) -> None:
        workspace = self._workspace
        workspace.edit(workspace.text, replace(workspace.document.now.drawing, positions={}))
        self._canvas.fit(COMPACT)

    async def move_into(self) -> None:
        workspace = self._workspace
        names = workspace.selected_with_parts
        own = workspace.cards[str(workspace.selection.cursor)].frame
        choices = [
            Choice(frame, frame, card.node.unit_type)
            for frame, card in workspace.cards.items()
            if card.is_frame and frame != own and frame not in names
            if any(placing_link(workspace.outline, name, frame) for name in names)
        ]
        if frame := await self._shell.ask(Picker("Move into", choices)):
            drawing = workspace.document.now.drawing
            positions = {name: at for name, at in drawing.positions.items() if name not in names}
            text = moved_into(workspace.text, workspace.outline, names, frame)
            self._wirer.rewire(text, replace(drawing, positions=positions))

    async def drop_into(self, cards: list[str], frame: str) -> None:
        """Rewire cards that have been dragged into a frame. If they cannot be, they go back."""
        workspace = self._workspace
        names = [each for name in cards for each in (name, *workspace.cards[name].folded)]
        self._shell.say(f"Moved {', '.join(cards)} into {frame}. u undoes it.")
        try:
            text = moved_into(workspace.text, workspace.outline, names, frame)
            self._wirer.rewire(text, gesture=frame)
        except Invalid:
            workspace.undo()
            raise


def _check_group_name(name: str) -> None:
    if not 0 < len(name.strip()) <= 40 or not name.isprintable():
        raise Invalid("A group needs a name, of at most 40 characters.")
