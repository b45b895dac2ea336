"""The actions that change, copy and save instances."""

from stackwire import Invalid, Problem
from stackwire.document.writing import entry_lines
from stackwire.graph.expressions.syntax import OPENING
from stackwire.graph.rename import renamed
from stackwire_designer.layout import Point, layered
from stackwire_designer.tui.canvas.widget import Canvas
from stackwire_designer.tui.controllers.operator import Operator
from stackwire_designer.tui.controllers.shell import Shell
from stackwire_designer.tui.controllers.wirer import Wirer
from stackwire_designer.tui.dialogs import Prompt, Question, plain
from stackwire_designer.tui.forms.body_check import BodyCheck, Values
from stackwire_designer.tui.forms.edited import Body
from stackwire_designer.tui.forms.screen import Form
from stackwire_designer.tui.model import edits
from stackwire_designer.tui.model.cards import room_for_card
from stackwire_designer.tui.model.outline import outline_of
from stackwire_designer.tui.model.workspace import Workspace

_CHANGED_OUTSIDE = (
    "The file was changed outside, and you have unsaved edits.\n"
    "If you reload, undo brings them back."
)


class Editor:
    def __init__(
        self, workspace: Workspace, shell: Shell, canvas: Canvas, operator: Operator
    ) -> None:
        self._workspace = workspace
        self._shell = shell
        self._canvas = canvas
        self._operator = operator
        self._is_asking = False

    async def edit(self) -> None:
        workspace = self._workspace
        name = workspace.current()
        node = workspace.outline.nodes[name]
        unit = workspace.outline.catalogue.unit(node.unit_type)
        form = Form(name, unit, node.body, lambda body: self._check(name, body))
        if edited := await self._shell.ask(form):
            text = edits.with_body(workspace.text, name, edited.body)
            for key, secret in edited.secrets.items():
                self._operator.secrets_file().set(key, secret.reveal())
            workspace.edit(text)

    async def rename(self) -> None:
        workspace = self._workspace
        old = workspace.current()
        # Other environments are not in view, so only an unsaved name is surely not deployed.
        keep_id = old in workspace.document.saved_names

        def attempt(new: str) -> str:
            return renamed(workspace.text, old, new, workspace.outline.catalogue, keep_id=keep_id)

        if new := await self._shell.ask(Prompt(f"Rename {old}", old, attempt)):
            workspace.edit(attempt(new), {new: workspace.positions[old]})
            workspace.select(new)

    async def delete(self) -> None:
        workspace = self._workspace
        if workspace.selection.wire:
            await Wirer(workspace, self._shell).unwire()
            return
        names = self._selected_in_file() or [workspace.current()]
        workspace.edit(edits.deleted(workspace.text, workspace.outline, names))
        self._shell.say(f"Deleted {', '.join(names)} from the file. u undoes it.")

    def copy(self) -> None:
        self._shell.copy_to_clipboard(self._selection_text())
        self._shell.say(f"Copied {', '.join(self._workspace.selected)}.")

    def duplicate(self) -> None:
        self.paste(self._selection_text())

    def paste(self, clipboard: str | None = None) -> None:
        workspace = self._workspace
        bodies = edits.bodies_in(clipboard or self._shell.clipboard)
        text, names = edits.pasted(workspace.text, workspace.outline, bodies)
        places: dict[str, Point] = {}
        for old, new in names.items():
            if old in workspace.cards:
                beside = workspace.positions[old]
                places[new] = room_for_card(beside, workspace.cards, workspace.positions, places)
        workspace.edit(text, places)
        workspace.select(next(iter(names.values())))
        workspace.mark(names.values() if len(names) > 1 else ())

    def undo(self) -> None:
        if not self._workspace.undo():
            self._shell.say("There is nothing to undo.")

    def redo(self) -> None:
        if not self._workspace.redo():
            self._shell.say("There is nothing to redo.")

    def lay_out(self) -> None:
        workspace = self._workspace
        heights = {name: card.full_height for name, card in workspace.cards.items()}
        workspace.edit(workspace.text, layered(heights, workspace.shown.dag.edges))
        self._canvas.fit(smallest=1)

    def save(self) -> None:
        self._workspace.save()
        self._shell.say(f"Saved {self._workspace.document.path.name}.")

    def watch_file(self) -> None:
        """Follow a change that was made outside, if there is one."""
        if not self._is_asking and self._workspace.document.changed_on_disk():
            self._is_asking = True
            self._shell.attempt(self._follow_file())

    async def _follow_file(self) -> None:
        document = self._workspace.document
        question = Question(document.path.name, plain(_CHANGED_OUTSIDE), ["Reload", "Keep mine"])
        try:
            keep_own = document.has_unsaved_text and await self._shell.ask(question) != "Reload"
            self._workspace.follow_file(keep_own=keep_own)
        finally:
            self._is_asking = False

    def _check(self, name: str, body: Body) -> BodyCheck:
        """Return the problems and the values that the instance would have with that body."""
        workspace = self._workspace
        try:
            text = edits.with_body(workspace.text, name, body)
        except Invalid as error:
            return BodyCheck([Problem("", 0, error.cause, error.remedy)])
        graph, problems = workspace.document.check(workspace.environment, text)
        outline = outline_of(text)
        own = [each for each in problems if outline.owner_of(each) == name]
        members = graph.declared if graph and outline.has_expressions and OPENING in text else ()
        first = next((each for each in members if each.partition("/")[0] == name), None)
        if not (graph and first):
            return BodyCheck(own)
        return BodyCheck(own, Values.of(graph, first, workspace.knowledge.args_of(graph, first)))

    def _selected_in_file(self) -> list[str]:
        return [name for name in self._workspace.selected if name in self._workspace.outline.nodes]

    def _selection_text(self) -> str:
        nodes = self._workspace.outline.nodes
        return "".join(
            f"{line}\n"
            for name in self._selected_in_file()
            for line in entry_lines(name, nodes[name].body, 0, as_block=True)
        )
