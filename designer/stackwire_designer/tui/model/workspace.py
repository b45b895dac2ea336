"""The designer's one state. Widgets draw it, actions change it, and it says what has changed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Flag, auto
from pathlib import Path

from stackwire import Graph, Invalid, Problem
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT
from stackwire_designer.layout import Point, completed
from stackwire_designer.tui.model.cards import Card, cards_of
from stackwire_designer.tui.model.document import Document
from stackwire_designer.tui.model.links import Link
from stackwire_designer.tui.model.outline import Outline
from stackwire_designer.tui.model.states import Badge, Knowledge
from stackwire_designer.tui.model.views import inside_view, names_in, with_added, with_departed
from stackwire_engine import InstanceStatus


class Change(Flag):
    """What has changed in a workspace."""

    GRAPH = auto()
    """The text or the environment, so that the graph must be checked again."""
    CARDS = auto()
    """Which cards and wires there are."""
    POSITIONS = auto()
    SELECTION = auto()
    REVEAL = auto()
    """The card under the cursor should come into view."""
    STATES = auto()
    """What is known of the instances, of the file, or of the command that is running."""


@dataclass(frozen=True)
class Selection:
    cursor: str | None = None
    marked: frozenset[str] = frozenset()
    wire: Link | None = None


class Workspace:
    """A document, what is selected in it, its environment, and what is known of its instances."""

    def __init__(
        self,
        path: Path,
        environment: str = DEFAULT_ENVIRONMENT,
        *,
        read_only: bool = False,
        given_vars: Mapping[str, str] | None = None,
    ) -> None:
        self.document = Document(path, given_vars)
        self.environment = environment
        self.read_only = read_only
        self.selection = Selection()
        self.knowledge = Knowledge()
        self.problems: list[Problem] = []
        self.graph: Graph | None = None
        """The last one that was valid."""
        self.opened: str | None = None
        """The composite or the loop whose parts are in view."""
        self.activity = ""
        """What the running command is doing. Empty if none runs."""
        self.shown = Outline()
        """What is in view: the file's instances and those that left it, or else a composite's."""
        self.cards: dict[str, Card] = {}
        self.positions: dict[str, Point] = {}
        self.badges: dict[str, Badge] = {}
        self._added: list[str] = []
        self._before_sandbox = DEFAULT_ENVIRONMENT
        self._listeners: list[Callable[[Change], None]] = []
        self._emit(Change.CARDS)

    def subscribe(self, listener: Callable[[Change], None]) -> None:
        self._listeners.append(listener)

    @property
    def text(self) -> str:
        return self.document.now.text

    @property
    def outline(self) -> Outline:
        """What the file says."""
        return self.document.outline

    @property
    def is_editable(self) -> bool:
        return not (self.read_only or self.opened)

    @property
    def selected(self) -> list[str]:
        """The marked cards, or else the one under the cursor."""
        marked = [name for name in self.cards if name in self.selection.marked]
        return marked or [*filter(None, [self.selection.cursor])]

    def current(self) -> str:
        """Return the instance under the cursor. Raises unless it is in the file."""
        cursor = self.selection.cursor
        if cursor in self.shown.imports:
            raise Invalid("This is another graph. Edit `imports` in the file.")
        if cursor in self._added:
            raise Invalid(f"Only {self.environment} has it. Edit that environment in the file.")
        if cursor is None or cursor not in self.outline.nodes:
            raise Invalid("It has left the file." if cursor else "Select a card first.")
        return cursor

    def select(self, name: str | None, *, wire: Link | None = None, reveal: bool = True) -> None:
        self.selection = replace(self.selection, cursor=name, wire=wire)
        self._emit(Change.SELECTION | Change.REVEAL if name and reveal else Change.SELECTION)

    def mark(self, names: Iterable[str]) -> None:
        """Make these the marked cards."""
        self.selection = replace(self.selection, marked=frozenset(names))
        self._emit(Change.SELECTION)

    def edit(self, text: str, places: Mapping[str, Point] | None = None) -> None:
        """Change the text, and the places of some cards, as one step to undo."""
        self.document.change(text, self.document.now.positions | dict(places or {}))
        self._edited()

    def move(self, places: Mapping[str, Point], gesture: object) -> None:
        """Move cards. The moves of one gesture are undone together."""
        self.positions = self.positions | dict(places)
        if self.is_editable:
            self.document.change(positions=self.positions, gesture=gesture)
        self._emit(Change.POSITIONS)

    def undo(self) -> bool:
        """Undo the last change. Return whether there was one."""
        return self._edited_if(self.document.undo())

    def redo(self) -> bool:
        """Redo the last undone change. Return whether there was one."""
        return self._edited_if(self.document.redo())

    def save(self) -> None:
        self.document.save()
        self._emit(Change.STATES)

    def follow_file(self, *, keep_own: bool) -> None:
        """Settle a change that was made outside: take it, or keep the unsaved text."""
        if keep_own:
            self.document.keep_own_version()
        else:
            self.document.reload()
        self._edited()

    def can_open(self, name: str) -> bool:
        """Whether it is a composite or a loop, and its parts are known."""
        parts = self.graph.instances if self.graph and name not in self.outline.imports else ()
        return any(each.startswith(f"{name}/") for each in parts)

    def open(self, whole: str | None) -> None:
        """Show the parts of a composite or a loop, or with None the file's instances."""
        self.opened = whole
        self._emit(Change.CARDS)

    def switch(self, environment: str) -> None:
        if environment == SANDBOX_ENVIRONMENT != self.environment:
            self._before_sandbox = self.environment
        self.environment = environment
        self.knowledge = Knowledge()
        self.graph = None
        self._added = []
        self._edited()

    def toggle_sandbox(self) -> None:
        is_there = self.environment == SANDBOX_ENVIRONMENT
        self.switch(self._before_sandbox if is_there else SANDBOX_ENVIRONMENT)

    def note_check(self, graph: Graph | None, problems: list[Problem]) -> None:
        """Take what checking the text has found."""
        self.graph = graph or self.graph
        if graph:
            self.knowledge.disabled = self.outline.nodes.keys() - names_in(graph)
        self.problems = problems
        self.knowledge.problems = {}
        for problem in problems:
            if name := self.outline.owner_of(problem):
                self.knowledge.problems.setdefault(name, []).append(problem)
        added = sorted(names_in(graph) - self.outline.nodes.keys()) if graph else self._added
        is_same = added == self._added
        self._added = added
        self._emit(Change.STATES if is_same else Change.CARDS)

    def note_statuses(self, statuses: Mapping[str, InstanceStatus]) -> None:
        """Take what the state says."""
        is_same = _departed(statuses) == _departed(self.knowledge.statuses)
        self.knowledge.statuses = statuses
        self._emit(Change.STATES if is_same else Change.CARDS)

    def note_progress(self, activity: str) -> None:
        """Say what the running command is doing, and that `knowledge` has followed it."""
        self.activity = activity
        self._emit(Change.STATES)

    def _edited_if(self, has_changed: bool) -> bool:
        if has_changed:
            self._edited()
        return has_changed

    def _edited(self) -> None:
        self.knowledge.planned.clear()
        self._emit(Change.GRAPH | Change.CARDS)

    def _emit(self, change: Change) -> None:
        if Change.CARDS in change:
            self._lay_out()
            change |= Change.SELECTION | Change.STATES
        if Change.STATES in change:
            self.badges = self.knowledge.badges(self.cards)
            for name in self.shown.imports:
                if self.badges[name].state == "new":
                    self.badges[name] = Badge("imported")
        for listener in self._listeners:
            listener(change)

    def _lay_out(self) -> None:
        known: dict[str, Point] = {}
        if self.opened and self.graph and self.can_open(self.opened):
            self.shown = inside_view(self.graph, self.opened)
        else:
            self.opened = None
            self.shown = with_departed(
                with_added(self.outline, self.graph, self._added), self.knowledge.statuses
            )
            known = self.document.now.positions
        self.cards = cards_of(self.shown)
        heights = {name: card.full_height for name, card in self.cards.items()}
        edges = [(link.source, link.target) for link in self.shown.links()]
        self.positions = known | completed(known, heights, edges)
        if not self.opened:
            self.document.settle(self.positions)
        cursor = self.selection.cursor if self.selection.cursor in self.cards else None
        self.selection = Selection(cursor, self.selection.marked.intersection(self.cards))


def _departed(statuses: Mapping[str, InstanceStatus]) -> list[str]:
    return [name for name, status in statuses.items() if status.left_the_file]
