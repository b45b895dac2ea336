"""The sidebar: the selected card's details, the graph's problems, and terminal and log tabs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.message import Message
from textual.widgets import ContentSwitcher, OptionList, Static, Tab, Tabs
from textual.widgets.option_list import Option

from stackwire import Member, Problem
from stackwire.document.writing import block_lines
from stackwire.graph.model import SANDBOX_ENVIRONMENT, review_of
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import plain
from stackwire_designer.tui.model.badges import GLYPHS, SOURCE_DOWN
from stackwire_designer.tui.model.threads import in_thread
from stackwire_designer.tui.model.workspace import Change, Workspace
from stackwire_designer.tui.panes import Pane

_MAX_SECTION_LINES = 40


_DETAILS_WIDTH = 42
_MIN_WIDTH = 20
_USAGE_SECONDS = 5
_WIDE = 120
_WIDE_ENOUGH_FOR_DETAILS = 150
_DETAILS = "details"


class Sidebar(Vertical):
    @dataclass
    class ProblemChosen(Message):
        problem: Problem

    class PaneHidden(Message):
        """The visible pane was closed or hidden, so the canvas should get the focus."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._is_wanted: bool | None = None
        """Whether the user toggled the sidebar on or off. If None, the screen width decides."""
        self._tabs = Tabs(Tab("Details", id=_DETAILS))
        self._switcher = ContentSwitcher(initial=_DETAILS)
        self._details = Static()
        self._listing = OptionList(compact=True)
        self._shown = Text()
        self._problems = list[Problem]()
        self._opened = 0
        self._is_full_screen = False
        self._dragged_widths: dict[bool, int] = {}
        """The widths that the user has chosen, for a terminal (True) and for the details."""
        self._usage: dict[str, str] = {}
        """The use of CPU and memory of the selected card's pods, by their names."""
        self._usage_is_of: tuple[Member, ...] = ()
        self.display = False

    def compose(self) -> ComposeResult:
        self._tabs.can_focus = self._listing.can_focus = self._listing.display = False
        yield self._tabs
        with self._switcher, Vertical(id=_DETAILS):
            with VerticalScroll(can_focus=False):
                yield self._details
            yield self._listing

    @property
    def panes(self) -> list[Pane]:
        return list(self._switcher.query(Pane))

    def passing_width(self) -> int:
        """Return the sidebar's width if only the selection or a problem has opened the sidebar."""
        is_passing = self.display and self._is_wanted is None and not self.panes
        return self._dragged_widths.get(False, _DETAILS_WIDTH) if is_passing else 0

    def fit_to_screen(self) -> None:
        """Set the sidebar's visibility and width to suit the screen.

        On a narrow screen, a focused terminal or log pane takes the full width.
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
        is_full = has_terminal and (not is_wide or (self._is_full_screen and is_in_terminal))
        usual = "50%" if has_terminal else _DETAILS_WIDTH
        self.styles.width = "100%" if is_full else self._dragged_widths.get(has_terminal, usual)
        self._tabs.display = bool(self.panes)
        self._update_details()

    def on_mount(self) -> None:
        self._workspace.subscribe(self._workspace_changed)
        self.app.theme_changed_signal.subscribe(self, lambda _: self._update_details())
        self.set_interval(_USAGE_SECONDS, self._fetch_usage)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.screen_x == self.region.x:
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is self:
            screen = self.app.size.width
            width = max(_MIN_WIDTH, min(screen - event.screen_x, screen - _MIN_WIDTH))
            self._dragged_widths[self._switcher.current != _DETAILS] = width
            self.fit_to_screen()

    def on_mouse_up(self) -> None:
        if self.app.mouse_captured is self:
            self.release_mouse()

    def toggle(self) -> None:
        """Toggle the card details. If a terminal or log is visible, switch to the details tab."""
        has_pane = self._switcher.current != _DETAILS
        self._is_wanted = has_pane or not self.display
        if has_pane:
            self._switcher.current = self._tabs.active = _DETAILS
        self.fit_to_screen()

    def toggle_full_screen(self) -> None:
        """Focus the visible terminal or log, and toggle it between full and half width."""
        self._is_full_screen = not self._is_full_screen
        self.focus_next_pane(advance=False)

    def _workspace_changed(self, change: Change) -> None:
        if self._workspace.problems == self._problems:
            # Do not resize the canvas while a card is being dragged.
            if Change.SELECTION in change and not self.app.mouse_captured:
                self.fit_to_screen()
            elif change != Change.POSITIONS:
                self._update_details()
            return
        self._problems = self._workspace.problems
        self._listing.display = bool(self._problems)
        mark = ("! ", Palette(dark=self.app.current_theme.dark).error)
        lines = (Text.assemble(mark, plain(problem.cause)) for problem in self._problems[:100])
        self._listing.set_options(list(map(Option, lines)))
        self.fit_to_screen()

    def _update_details(self) -> None:
        palette = Palette(dark=self.app.current_theme.dark)
        if not self.display:
            return
        if (text := _card_details(self._workspace, palette, self._usage)) != self._shown:
            self._shown = text
            self._details.update(text)
        if self._members != self._usage_is_of:
            self._fetch_usage()

    @property
    def _members(self) -> tuple[Member, ...]:
        cursor = self._workspace.selection.cursor
        health = cursor and self._workspace.badges[cursor].health
        return health.members if health and self.display else ()

    def _fetch_usage(self) -> None:
        members = self._usage_is_of = self._members
        is_sandbox = self._workspace.environment == SANDBOX_ENVIRONMENT

        def read() -> dict[str, str]:
            if is_sandbox and not any(self._usage.values()):
                from stackwire_sandbox.control import Sandbox  # Slow to import.

                if sandbox := Sandbox.find():
                    sandbox.enable_metrics()
            return {each.name: each.usage() for each in members[:_MAX_SECTION_LINES] if each.usage}

        async def fetch() -> None:
            self._usage = await in_thread(read)
            self._update_details()

        if members:
            self.run_worker(fetch(), group="usage", exclusive=True, exit_on_error=False)

    async def open_pane(self, title: str, view: Pane) -> None:
        self._opened += 1
        view.id = f"terminal-{self._opened}"
        await self._switcher.add_content(view)
        await self._tabs.add_tab(Tab(plain(title), id=view.id))
        self.enter(view)

    def enter(self, view: Pane) -> None:
        self._switcher.current = self._tabs.active = str(view.id)
        self.display = True
        self.screen.set_focus(view)
        self.fit_to_screen()

    def focus_next_pane(self, *, advance: bool) -> None:
        """Focus the visible terminal or log pane, or the next pane if `moves_on` is set."""
        views = self.panes
        current = self._switcher.visible_content
        at = views.index(current) + advance if isinstance(current, Pane) else 0
        self.enter(views[at % len(views)])

    async def close_pane(self, view: Pane | None = None) -> None:
        """Close a pane, by default the visible one, and show the last remaining pane instead."""
        closing = view or self._switcher.visible_content
        if not isinstance(closing, Pane):
            return
        if closing is self._switcher.visible_content:
            others = [str(pane.id) for pane in self.panes if pane is not closing]
            self._switcher.current = self._tabs.active = others[-1] if others else _DETAILS
            self.post_message(self.PaneHidden())
        await self._tabs.remove_tab(closing.id)
        await closing.remove()
        self.fit_to_screen()

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        if event.tab.id == self._tabs.active != self._switcher.current:
            self._switcher.current = event.tab.id
            shown = self._switcher.visible_content
            if isinstance(shown, Pane):
                shown.focus()
            else:
                self.post_message(self.PaneHidden())

    async def on_pane_finished(self, event: Pane.Finished) -> None:
        await self.close_pane(event.view)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.post_message(self.ProblemChosen(self._problems[event.option_index]))


def _card_details(workspace: Workspace, palette: Palette, usage: Mapping[str, str]) -> Text:
    name = workspace.selection.cursor
    if name is None:
        return plain("Select a card: press an arrow, or click one.", "dim")

    card = workspace.cards[name]
    badge = workspace.badges[name]
    parts = {name, *card.folded}
    lines = [
        Text.assemble(plain(name, "bold"), "  ", plain(card.node.unit_type, "dim")),
        Text(plain(badge.summary_text).plain, palette.state(badge.state)),
    ]
    problems = workspace.facts.problems.get(name, [])
    messages = [f"{problem.cause}\n{problem.remedy}" for problem in problems] or [badge.reason]
    messages += (
        f"warning: {problem.cause}\n{problem.remedy}" for problem in _warnings(workspace, parts)
    )
    if badge.source_down:
        messages.append(f"{SOURCE_DOWN} Depends on {badge.source_down}, which is down.")
    lines += map(plain, filter(None, messages))

    def state_of(instance: str) -> str:
        return GLYPHS[workspace.badges[instance].state]

    links = [
        link for link in workspace.shown.links() if (link.source in parts) != (link.target in parts)
    ]
    status = workspace.facts.statuses.get(name)
    args = card.node.body.get("args")
    members = badge.health.members if badge.health else ()
    sections: dict[str, Iterable[str]] = {
        "Pods": (_member_lines(member, usage.get(member.name, "")) for member in members),
        "Events": badge.health.events if badge.health else (),
        "Forwarded": workspace.forwards.get(name, ()),
        "Status": [
            *badge.fields,
            *(f"warning: {warning}" for warning in (status.warnings if status else ())),
        ],
        "Folded in": (f"{state_of(part)} {part}" for part in card.folded),
        "Inputs": (f"{link.port} ← {link.source}" for link in links if link.target in parts),
        "Used by": (
            f"{state_of(link.target)} {link.target} ({link.port})"
            for link in links
            if link.source in parts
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
    """Return the warnings that `stackwire check` reports for these instances."""
    if workspace.problems or not workspace.graph:
        return []
    found = review_of(workspace.graph).warnings
    return [warning for warning in found if workspace.outline.owner_of(warning) in names]


def _member_lines(member: Member, usage: str) -> str:
    restarts = f"↻{member.restarts}" if member.restarts else ""
    facts = [member.state, restarts, _age(member.created) if member.created else "", usage]
    return f"{'✓' if member.is_ready else '·'} {member.name}\n  {'  '.join(filter(None, facts))}"


def _age(created: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - created).total_seconds()))
    units = {"d": 86400, "h": 3600, "m": 60}
    fitting = (f"{seconds // size}{unit}" for unit, size in units.items() if seconds >= 2 * size)
    return next(fitting, f"{seconds}s") + " old"
