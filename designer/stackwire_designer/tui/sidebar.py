"""Beside the canvas: the selected card's details and the graph's problems, or a pane."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.message import Message
from textual.widgets import ContentSwitcher, OptionList, Static, Tab, Tabs
from textual.widgets.option_list import Option

from stackwire import Member, Problem
from stackwire.document.writing import block_lines
from stackwire.graph.model import review_of
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import plain
from stackwire_designer.tui.model.badges import GLYPHS, SOURCE_DOWN
from stackwire_designer.tui.model.workspace import Change, Workspace
from stackwire_designer.tui.panes import Pane

# MERGED stackwire_designer.tui.details: All that is known of the selected card, as a text.


_MAX_SECTION_LINES = 40


def _card_details(workspace: Workspace, palette: Palette) -> Text:
    name = workspace.selection.cursor
    if name is None:
        return plain("Select a card: press an arrow, or click one.", "dim")

    card = workspace.cards[name]
    badge = workspace.badges[name]
    parts = {name, *card.folded}
    lines = [
        Text.assemble(plain(name, "bold"), "  ", plain(card.node.unit_type, "dim")),
        Text(plain(badge.verdict).plain, palette.state(badge.state)),
    ]
    problems = workspace.knowledge.problems.get(name, [])
    remarks = [f"{each.cause}\n{each.remedy}" for each in problems] or [badge.reason]
    remarks += (f"warning: {each.cause}\n{each.remedy}" for each in _warnings(workspace, parts))
    if badge.source_down:
        remarks.append(f"{SOURCE_DOWN} It reads {badge.source_down}, which is down.")
    lines += map(plain, filter(None, remarks))

    def state_of(instance: str) -> str:
        return GLYPHS[workspace.badges[instance].state]

    links = [
        link for link in workspace.shown.links() if (link.source in parts) != (link.target in parts)
    ]
    status = workspace.knowledge.statuses.get(name)
    args = card.node.body.get("args")
    sections: dict[str, Iterable[str]] = {
        "Pods": map(_member_line, badge.health.members if badge.health else ()),
        "Events": badge.health.events if badge.health else (),
        "Forwarded": workspace.forwards.get(name, ()),
        "Status": [
            *badge.fields,
            *(f"warning: {each}" for each in (status.warnings if status else ())),
        ],
        "Folded in": (f"{state_of(each)} {each}" for each in card.folded),
        "Inputs": (f"{each.port} ← {each.source}" for each in links if each.target in parts),
        "Read by": (
            f"{state_of(each.target)} {each.target} ({each.port})"
            for each in links
            if each.source in parts
        ),
        "Args": block_lines(args, 0) if isinstance(args, dict) else (),
    }
    for title, found in sections.items():
        texts = list(found)
        if len(texts) > _MAX_SECTION_LINES and title != "Args":
            texts[_MAX_SECTION_LINES:] = [f"and {len(texts) - _MAX_SECTION_LINES} more"]
        lines += [Text(f"\n{title}", palette.accent), *map(plain, texts)] if texts else []
    return Text("\n").join(lines)


def _warnings(workspace: Workspace, names: set[str]) -> list[Problem]:
    """Return what `check` warns of in these instances."""
    if workspace.problems or not workspace.graph:
        return []
    found = review_of(workspace.graph).warnings
    return [each for each in found if workspace.outline.owner_of(each) in names]


def _member_line(member: Member) -> str:
    restarts = f" ↻{member.restarts}" if member.restarts else ""
    return f"{'✓' if member.is_ready else '·'} {member.name} {member.state}{restarts}"


# MERGED stackwire_designer.tui.sidebar: Beside the canvas: the selected card's details and the graph's problems, or a pane.


_WIDE = 120
_WIDE_ENOUGH_FOR_DETAILS = 150
_DETAILS = "details"


class Sidebar(Vertical):
    @dataclass
    class ProblemChosen(Message):
        problem: Problem

    class LeftTerminals(Message):
        """The terminal in view was closed or hidden, so the keys should go elsewhere."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._is_wanted: bool | None = None
        """None leaves it to the width of the screen."""
        self._tabs = Tabs(Tab("Details", id=_DETAILS))
        self._switcher = ContentSwitcher(initial=_DETAILS)
        self._details = Static()
        self._listing = OptionList(compact=True)
        self._shown = Text()
        self._problems = list[Problem]()
        self._opened = 0
        self._fills_the_screen = False
        self.display = False

    def compose(self) -> ComposeResult:
        self._tabs.can_focus = self._listing.can_focus = self._listing.display = False
        yield self._tabs
        with self._switcher, Vertical(id=_DETAILS):
            with VerticalScroll(can_focus=False):
                yield self._details
            yield self._listing

    @property
    def terminals(self) -> list[Pane]:
        return list(self._switcher.query(Pane))

    def adapt(self) -> None:
        """Fit the sidebar to the screen.

        On a narrow screen a terminal takes all of it, for as long as it has the focus.
        """
        is_wide = self.app.size.width >= _WIDE
        has_terminal = self._switcher.current not in (_DETAILS, None)
        is_in_terminal = isinstance(self.app.focused, Pane)
        has_details = (
            self._workspace.selection.cursor and self.app.size.width >= _WIDE_ENOUGH_FOR_DETAILS
        )
        is_useful = bool(has_terminal or self._problems or has_details)
        self.display = is_in_terminal or (
            is_wide and is_useful if self._is_wanted is None else self._is_wanted
        )
        terminal_width = (
            "100%" if not is_wide or (self._fills_the_screen and is_in_terminal) else "50%"
        )
        self.styles.width = terminal_width if has_terminal else 42
        self._tabs.display = bool(self.terminals)
        self._describe()

    def on_mount(self) -> None:
        self._workspace.subscribe(self._follow)
        self.app.theme_changed_signal.subscribe(self, lambda _: self._describe())

    def toggle(self) -> None:
        """Show the details, in place of a pane if one is in view, or else hide them."""
        has_pane = self._switcher.current != _DETAILS
        self._is_wanted = has_pane or not self.display
        if has_pane:
            self._switcher.current = self._tabs.active = _DETAILS
        self.adapt()

    def fill_the_screen(self) -> None:
        """Go to the pane in view, and give it all of the screen, or its half again."""
        self._fills_the_screen = not self._fills_the_screen
        self.enter_next(moves_on=False)

    def _follow(self, change: Change) -> None:
        if self._workspace.problems == self._problems:
            # The canvas keeps its size while a card is being dragged on it.
            if Change.SELECTION in change and not self.app.mouse_captured:
                self.adapt()
            elif change != Change.POSITIONS:
                self._describe()
            return
        self._problems = self._workspace.problems
        self._listing.display = bool(self._problems)
        mark = ("! ", Palette(dark=self.app.current_theme.dark).error)
        lines = (Text.assemble(mark, plain(each.cause)) for each in self._problems[:100])
        self._listing.set_options(list(map(Option, lines)))
        self.adapt()

    def _describe(self) -> None:
        palette = Palette(dark=self.app.current_theme.dark)
        if self.display and (text := _card_details(self._workspace, palette)) != self._shown:
            self._shown = text
            self._details.update(text)

    async def open_terminal(self, title: str, view: Pane) -> None:
        self._opened += 1
        view.id = f"terminal-{self._opened}"
        await self._switcher.add_content(view)
        await self._tabs.add_tab(Tab(plain(title), id=view.id))
        self.enter(view)

    def enter(self, view: Pane) -> None:
        self._switcher.current = self._tabs.active = str(view.id)
        self.display = True
        self.screen.set_focus(view)
        self.adapt()

    def enter_next(self, *, moves_on: bool) -> None:
        """Go to the terminal in view, or with `moves_on` to the one after it."""
        views = self.terminals
        current = self._switcher.visible_content
        at = views.index(current) + moves_on if isinstance(current, Pane) else 0
        self.enter(views[at % len(views)])

    async def close_terminal(self, view: Pane | None = None) -> None:
        """Close a pane, by default the one in view. The last of the others then takes its place."""
        closing = view or self._switcher.visible_content
        if not isinstance(closing, Pane):
            return
        if closing is self._switcher.visible_content:
            others = [str(each.id) for each in self.terminals if each is not closing]
            self._switcher.current = self._tabs.active = others[-1] if others else _DETAILS
            self.post_message(self.LeftTerminals())
        await self._tabs.remove_tab(closing.id)
        await closing.remove()
        self.adapt()

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        if event.tab.id == self._tabs.active != self._switcher.current:
            self._switcher.current = event.tab.id
            shown = self._switcher.visible_content
            if isinstance(shown, Pane):
                shown.focus()
            else:
                self.post_message(self.LeftTerminals())

    async def on_pane_finished(self, event: Pane.Finished) -> None:
        await self.close_terminal(event.view)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.post_message(self.ProblemChosen(self._problems[event.option_index]))
