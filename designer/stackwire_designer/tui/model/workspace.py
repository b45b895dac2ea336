"""The designer's one state. Widgets draw it, actions change it, and it says what has changed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Flag, auto
from pathlib import Path
from typing import TYPE_CHECKING

from stackwire import Graph, Health, Invalid, Problem, StackwireError
from stackwire.catalogue.shapes import as_written
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT, unresolved_args_of
from stackwire.graph.outline import Link, Outline
from stackwire_designer.layout_file import Point, SavedLayout
from stackwire_designer.tui.model.badges import Badge, InstanceFacts, folded_badge
from stackwire_designer.tui.model.diagram import GROUP, Card, Diagram, ViewOptions, key_args
from stackwire_designer.tui.model.document import Document
from stackwire_designer.tui.model.environments import (
    environment_outline,
    environment_wires,
    expanded_outline,
    top_level_names,
    with_removed_instances,
)
from stackwire_designer.tui.model.threads import in_thread
from stackwire_engine import InstanceStatus, Listener

# MERGED stackwire_designer.tui.model.workspace: The designer's one state. Widgets draw it, actions change it, and it says what has changed.


class Change(Flag):
    """What has changed in a workspace."""

    GRAPH = auto()
    """The text or the environment, so that the graph must be checked again."""
    CARDS = auto()
    """Which cards and wires there are."""
    VIEWPOINT = auto()
    """Another part of the graph is in view."""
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
        self.knowledge = InstanceFacts()
        self.problems: list[Problem] = []
        self.graph: Graph | None = None
        """The last one that was valid."""
        self.opened: str | None = None
        """The composite or the loop whose parts are in view."""
        self.activity = ""
        """What the running command is doing. Empty if none runs."""
        self.forwards: dict[str, list[str]] = {}
        """By card, the local ports that lead to it."""
        self.shown = Outline()
        """What is in view: the file's instances and those that left it, or else a composite's."""
        self.viewpoint = ViewOptions()
        self.diagram: Diagram
        self.badges: dict[str, Badge] = {}
        """Of each card with all that is folded into it, and of each of those."""
        self.own_badges: dict[str, Badge] = {}
        self._details: dict[str, list[str]] = {}
        self.rewired: dict[str, list[Link]] = {}
        """The wires of the instances that only the environment has, or that it wires anew."""
        self._before_sandbox = DEFAULT_ENVIRONMENT
        self._listeners: list[Callable[[Change], None]] = []
        self.has_taken_up_draft = not read_only and self.document.take_up_draft()
        self._emit(Change.CARDS)

    def subscribe(self, listener: Callable[[Change], None]) -> None:
        self._listeners.append(listener)

    def unsubscribe(self, listener: Callable[[Change], None]) -> None:
        self._listeners.remove(listener)

    @property
    def text(self) -> str:
        return self.document.now.text

    @property
    def outline(self) -> Outline:
        """What the file says."""
        return self.document.outline

    @property
    def added(self) -> set[str]:
        """The instances that only the environment has."""
        return self.rewired.keys() - self.outline.nodes.keys()

    @property
    def is_editable(self) -> bool:
        return not (self.read_only or self.opened)

    @property
    def can_move(self) -> bool:
        return self.is_editable and not self.viewpoint.focus

    @property
    def cards(self) -> dict[str, Card]:
        return self.diagram.cards

    @property
    def positions(self) -> Mapping[str, Point]:
        """Where the user has put the cards in view. Empty if their layout is automatic."""
        return {} if self.opened or self.viewpoint.focus else self.document.now.drawing.positions

    @property
    def selected(self) -> list[str]:
        """The marked instances, or else the one under the cursor. A group stands for its own."""
        cards = self._selected_cards()
        return [
            each for card in cards for each in (card.folded if card.kind == GROUP else [card.name])
        ]

    @property
    def selected_with_parts(self) -> list[str]:
        folded = (name for card in self._selected_cards() for name in card.folded)
        return list(dict.fromkeys([*self.selected, *folded]))

    def current(self) -> str:
        """Return the instance under the cursor. Raises unless it is in the file."""
        cursor = self.selection.cursor
        if cursor in self.shown.imports:
            raise Invalid("This is another graph. Edit `imports` in the file.")
        if cursor in self.added:
            raise Invalid(f"Only {self.environment} has it. Edit that environment in the file.")
        if cursor and cursor not in self.shown.nodes:
            raise Invalid("This is a group.", "z opens it.")
        if cursor is None or cursor not in self.outline.nodes:
            raise Invalid("It has left the file." if cursor else "Select a card first.")
        return cursor

    def details_of(self, card: Card) -> list[str]:
        """Return a card's lines, with the values that are in force in the environment."""
        if card.name not in self._details:
            instance = self.graph.declared.get(card.name) if self.graph else None
            is_known = instance and not (self.problems or unresolved_args_of(instance))
            in_force = (
                key_args(instance.unit, as_written(instance.args)) if instance and is_known else []
            )
            self._details[card.name] = in_force or card.details
        return self._details[card.name]

    def select(self, name: str | None, *, wire: Link | None = None, reveal: bool = True) -> None:
        """Put the cursor on an instance, which gets a card of its own if it has none."""
        if name and name not in self.cards:
            unfolded = self.viewpoint.unfolded.union(self.diagram.wholes_round(name))
            self.look(replace(self.viewpoint, unfolded=unfolded, focus=None))
        self.selection = replace(self.selection, cursor=name, wire=wire)
        self._emit(Change.SELECTION | Change.REVEAL if name and reveal else Change.SELECTION)

    def look(self, viewpoint: ViewOptions) -> None:
        is_elsewhere = viewpoint.focus != self.viewpoint.focus
        self.viewpoint = viewpoint
        self._emit(
            Change.CARDS | Change.REVEAL | (Change.VIEWPOINT if is_elsewhere else Change.CARDS)
        )

    def mark(self, names: Iterable[str]) -> None:
        """Make these the marked cards."""
        self.selection = replace(self.selection, marked=frozenset(names))
        self._emit(Change.SELECTION)

    def edit(self, text: str, drawing: SavedLayout | None = None, gesture: object = None) -> None:
        """Change the text and the drawing, as one step to undo."""
        self.document.change(text, drawing, gesture)
        self._edited()

    def placed(self, positions: Mapping[str, Point]) -> SavedLayout:
        """Return the drawing with these positions. Cards that are folded keep their own."""
        drawing = self.document.now.drawing
        kept = {name: at for name, at in drawing.positions.items() if name in self.shown.nodes}
        return replace(drawing, positions=kept | dict(positions))

    def move(self, positions: Mapping[str, Point], gesture: object) -> None:
        """Move cards. The moves of one gesture are undone together."""
        self.document.change(drawing=self.placed(positions), gesture=gesture)
        self._emit(Change.POSITIONS)

    def undo(self) -> str | None:
        """Undo the last change, and return it in words. None if there is none."""
        return self._edited_if(self.document.undo())

    def redo(self) -> str | None:
        return self._edited_if(self.document.redo())

    def save(self) -> None:
        self.document.save()
        self._emit(Change.STATES)

    def merge_file(self) -> bool:
        """Take a change that was made outside. Return False if it clashes with an unsaved one."""
        if is_merged := self.document.merge_outside_edit():
            self._edited()
        return is_merged

    def follow_file(self, *, keep_own: bool) -> None:
        """Settle a clash: take the file, or keep the unsaved lines where they clash."""
        if not keep_own:
            self.document.reload()
        elif not self.document.merge_outside_edit(prefers_own=True):
            self.document.keep_own_version()
        self._edited()

    def can_open(self, name: str) -> bool:
        """Whether it is a composite or a loop, and its parts are known."""
        parts = self.graph.instances if self.graph and name not in self.outline.imports else ()
        return any(each.startswith(f"{name}/") for each in parts)

    def open(self, whole: str | None) -> None:
        """Show the parts of a composite or a loop, or with None the file's instances."""
        self.opened = whole
        self.viewpoint = replace(self.viewpoint, focus=None)
        self._emit(Change.CARDS | Change.VIEWPOINT)

    def switch(self, environment: str) -> None:
        if environment == SANDBOX_ENVIRONMENT != self.environment:
            self._before_sandbox = self.environment
        self.environment = environment
        self.knowledge = InstanceFacts()
        self.graph = None
        self.rewired = {}
        self._edited()

    def toggle_sandbox(self) -> None:
        is_there = self.environment == SANDBOX_ENVIRONMENT
        self.switch(self._before_sandbox if is_there else SANDBOX_ENVIRONMENT)

    def note_check(self, graph: Graph | None, problems: list[Problem]) -> None:
        """Take what checking the text has found."""
        self.graph = graph or self.graph
        if graph:
            self.knowledge.disabled = self.outline.nodes.keys() - top_level_names(graph)
        self.problems = problems
        self._details.clear()
        self.knowledge.problems = {}
        for problem in problems:
            if name := self.outline.owner_of(problem):
                self.knowledge.problems.setdefault(name, []).append(problem)
        before = self.rewired
        if graph:
            self.rewired = environment_wires(self.text, self.outline, graph)
        self._emit(Change.STATES if self.rewired == before else Change.CARDS)

    def note_statuses(self, statuses: Mapping[str, InstanceStatus]) -> None:
        """Take what the state says."""
        is_same = _removed_names(statuses) == _removed_names(self.knowledge.statuses)
        self.knowledge.statuses = statuses
        self._emit(Change.STATES if is_same else Change.CARDS)

    def note_health(self, healths: Mapping[str, Health], sources_down: Mapping[str, str]) -> None:
        """Take what the watch says. That may be several times a second, of hundreds of cards."""
        changed = self.knowledge.note_health(healths, sources_down)
        self._renew_badges(changed & self.shown.nodes.keys())
        self._tell(Change.STATES)

    def note_forwards(self, forwards: dict[str, list[str]]) -> None:
        self.forwards = forwards
        self._emit(Change.STATES)

    def note_progress(self, activity: str) -> None:
        """Say what the running command is doing, and that `knowledge` has followed it."""
        self.activity = activity
        self._emit(Change.STATES)

    def _selected_cards(self) -> list[Card]:
        selection = self.selection
        chosen = selection.marked or {selection.cursor}
        return [card for name, card in self.cards.items() if name in chosen]

    def _edited_if(self, change: str | None) -> str | None:
        if change:
            self._edited()
        return change

    def _edited(self) -> None:
        self.knowledge.planned.clear()
        self._emit(Change.GRAPH | Change.CARDS)

    def _emit(self, change: Change) -> None:
        if Change.CARDS in change:
            self._lay_out()
            change |= Change.SELECTION | Change.STATES
        if Change.STATES in change:
            self._renew_badges(self.shown.nodes)
        self._tell(change)

    def _tell(self, change: Change) -> None:
        for listener in self._listeners:
            listener(change)

    def _renew_badges(self, names: Collection[str]) -> None:
        own = self.own_badges
        for name, badge in self.knowledge.badges(names).items():
            is_imported = name in self.shown.imports and badge.state == "new"
            own[name] = self.badges[name] = Badge("imported") if is_imported else badge
        for name in set(map(self.diagram.card_of, names)) & self.cards.keys():
            if folded := self.cards[name].folded:
                self.badges[name] = folded_badge(name, folded, own)

    def _lay_out(self) -> None:
        groups = self.document.now.drawing.groups
        if self.opened and self.graph and self.can_open(self.opened):
            self.shown = expanded_outline(self.graph, self.opened)
            groups = {}
        else:
            self.opened = None
            own = environment_outline(self.outline, self.graph, self.rewired)
            self.shown = with_removed_instances(own, self.knowledge.statuses)
        self.diagram = Diagram(self.shown, groups, self.viewpoint)
        self._details.clear()
        if self.viewpoint.focus not in self.cards:
            self.viewpoint = replace(self.viewpoint, focus=None)
        cursor = self.selection.cursor and self.diagram.card_of(self.selection.cursor)
        marked = self.selection.marked.intersection(self.cards)
        self.selection = Selection(cursor if cursor in self.cards else None, marked)


def _removed_names(statuses: Mapping[str, InstanceStatus]) -> list[str]:
    return [name for name, status in statuses.items() if status.left_the_file]


# MERGED stackwire_designer.tui.model.checker: Checks a workspace's graph off the screen's thread, and compares it with the state.


if TYPE_CHECKING:
    from stackwire_engine.views import StateSnapshot


class BackgroundChecker:
    """Reads the backend once for a graph's name and environment, and not again at each edit."""

    def __init__(
        self,
        workspace: Workspace,
        emit: Listener,
        on_state: Callable[[Graph], None] = lambda _: None,
    ) -> None:
        self._workspace = workspace
        self._emit = emit
        self._on_state = on_state
        """Is called when the state is read anew, or its instances have other names."""
        self._deployed: object = None
        self._source: tuple[str, str, str | None] | None = None
        self._reading: asyncio.Future[StateSnapshot]

    async def check(self) -> None:
        workspace = self._workspace
        environment = workspace.environment
        text = workspace.text
        graph, problems = await in_thread(lambda: workspace.document.check(environment, text))
        workspace.note_check(graph, problems)
        if graph:
            snapshot = await self._snapshot(graph)
            workspace.knowledge.args_of = snapshot.args
            statuses = await in_thread(lambda: snapshot.statuses(graph))
            workspace.note_statuses(statuses)
            names = [name for name, each in statuses.items() if each.state != "not deployed"]
            if (snapshot, names) != self._deployed or workspace.knowledge.healths is None:
                self._deployed = snapshot, names
                self._on_state(graph)

    def forget_state(self) -> None:
        """Have the next check read the backend, since a command may have changed it."""
        self._source = None

    async def _snapshot(self, graph: Graph) -> StateSnapshot:
        source = graph.name, graph.environment, graph.backend
        if source != self._source:
            self._source = source
            self._reading = asyncio.ensure_future(in_thread(lambda: self._read(graph)))
        try:
            # A later edit cancels this check, and its own then waits for the same reading.
            return await asyncio.shield(self._reading)
        except StackwireError:
            self.forget_state()
            raise

    def _read(self, graph: Graph) -> StateSnapshot:
        # Slow to import, and the first paint does without it.
        from stackwire_engine.views import StateSnapshot

        return StateSnapshot(graph, self._emit)
