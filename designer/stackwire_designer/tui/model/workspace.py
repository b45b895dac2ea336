"""The designer's central state, and the background check that validates it after each edit."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Flag, auto
from pathlib import Path
from typing import TYPE_CHECKING

from stackwire import Graph, Health, Invalid, Problem, StackwireError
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
    instances_of,
    known_args,
    top_level_names,
    with_removed_instances,
)
from stackwire_designer.tui.model.threads import in_thread
from stackwire_engine import InstanceStatus, Listener

if TYPE_CHECKING:
    from stackwire_engine.views import StateSnapshot


class Change(Flag):
    """Flags that tell a workspace's listeners what has changed."""

    GRAPH = auto()
    """The graph's text or the environment changed, so the graph must be validated again."""
    CARDS = auto()
    """The set of cards or wires changed."""
    VIEW = auto()
    """The view moved to another part of the graph, such as the inside of a composite."""
    POSITIONS = auto()
    SELECTION = auto()
    REVEAL = auto()
    """The canvas should scroll to the card under the cursor."""
    STATES = auto()
    """The status of an instance, of the file or of the running command changed."""


@dataclass(frozen=True)
class Selection:
    """The card under the cursor, the cards marked for multi-selection, and the clicked wire."""

    cursor: str | None = None
    marked: frozenset[str] = frozenset()
    wire: Link | None = None


class Workspace:
    """The designer's state: the graph file, selection, environment and instance statuses.

    Actions change the workspace, which then notifies the widgets that subscribe to it.
    """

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
        self.facts = InstanceFacts()
        self.problems: list[Problem] = []
        self.graph: Graph | None = None
        """The most recent version of the graph that loaded successfully."""
        self.opened: str | None = None
        """The composite or loop whose children the canvas shows. None at the top level."""
        self.activity = ""
        """The progress text of the running command. Empty if no command is running."""
        self.forwards: dict[str, list[str]] = {}
        """Descriptions of the active port forwards, by card name."""
        self.shown = Outline()
        """The instances in view: the opened composite's children, or else the top level.

        The top level includes instances that are still deployed but were removed from the file.
        """
        self.view_options = ViewOptions()
        self.diagram: Diagram
        self.badges: dict[str, Badge] = {}
        """The status badge of each instance. A card's badge includes its folded instances."""
        self.own_badges: dict[str, Badge] = {}
        self._details: dict[str, list[str]] = {}
        self.rewired: dict[str, list[Link]] = {}
        """The wires into each instance that the current environment adds or rewires."""
        self._before_sandbox = DEFAULT_ENVIRONMENT
        self._listeners: list[Callable[[Change], None]] = []
        self.has_restored_draft = not read_only and self.document.restore_draft()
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
        """The instances and wires as written in the graph file, without environment overrides."""
        return self.document.outline

    @property
    def added(self) -> set[str]:
        """The instances that the current environment adds to the base graph."""
        return self.rewired.keys() - self.outline.nodes.keys()

    @property
    def is_editable(self) -> bool:
        return not (self.read_only or self.opened)

    @property
    def can_move(self) -> bool:
        return self.is_editable and not self.view_options.focus

    @property
    def cards(self) -> dict[str, Card]:
        return self.diagram.cards

    @property
    def positions(self) -> Mapping[str, Point]:
        """The card positions that the user saved. Empty if the view uses the automatic layout."""
        return {} if self.opened or self.view_options.focus else self.document.now.layout.positions

    @property
    def selected(self) -> list[str]:
        """The marked instances, or else the one under the cursor. Groups expand to members."""
        cards = self._selected_cards()
        return [
            name for card in cards for name in (card.folded if card.kind == GROUP else [card.name])
        ]

    @property
    def selected_with_folded(self) -> list[str]:
        folded = (name for card in self._selected_cards() for name in card.parts)
        return list(dict.fromkeys([*self.selected, *folded]))

    @property
    def backups_of_selection(self) -> list[str]:
        """The selected or folded instances that take backups, and those that back them up."""
        chosen = set(self.selected_with_folded)
        return [
            name
            for name, node in self.shown.nodes.items()
            if node.unit_type.endswith("backup")
            if chosen & {name, *(link.source for link in node.links if link.port != "bucket")}
        ]

    def current(self) -> str:
        """Return the instance under the cursor. Raise `Invalid` if it is not in the base graph."""
        cursor = self.selection.cursor
        if cursor in self.shown.imports:
            raise Invalid(
                f"{cursor} is an imported graph, not an instance",
                "Edit `imports` in the graph file.",
            )
        if cursor in self.added:
            raise Invalid(
                f"{cursor} is defined only in the environment {self.environment}",
                "Edit that environment in the graph file.",
            )
        if cursor and cursor not in self.shown.nodes:
            raise Invalid(f"{cursor} is a group of cards, not an instance", "Press z to unfold it.")
        if cursor is None or cursor not in self.outline.nodes:
            raise Invalid(
                f"{cursor} is no longer in the graph file" if cursor else "Select a card first."
            )
        return cursor

    def details_of(self, card: Card) -> list[str]:
        """Return the arg summaries for a card, with the values of its expressions.

        The summary of a loop starts with the number of members, and has the first member's values.
        """
        if card.name not in self._details:
            graph = None if self.problems else self.graph
            members = instances_of(graph, card.name) if graph else []
            details = card.details
            if graph and members:
                first = members[0]
                args = self.facts.args_of(graph, first.name) if unresolved_args_of(first) else None
                details = key_args(first.unit, known_args(first, card.node, args)) or details
            if "for_each" in card.node.body and graph:
                details = [" ".join([f"{len(members)}×", *details[:1]]), *details[1:]]
            self._details[card.name] = details
        return self._details[card.name]

    def select(self, name: str | None, *, wire: Link | None = None, reveal: bool = True) -> None:
        """Move the cursor to an instance, first unfolding any card that hides the instance."""
        if name and name not in self.cards:
            unfolded = self.view_options.unfolded.union(self.diagram.fold_ancestors(name))
            self.set_view_options(replace(self.view_options, unfolded=unfolded, focus=None))
        self.selection = replace(self.selection, cursor=name, wire=wire)
        self._emit(Change.SELECTION | Change.REVEAL if name and reveal else Change.SELECTION)

    def set_view_options(self, view_options: ViewOptions) -> None:
        focus_changed = view_options.focus != self.view_options.focus
        self.view_options = view_options
        self._emit(Change.CARDS | Change.REVEAL | (Change.VIEW if focus_changed else Change.CARDS))

    def mark(self, names: Iterable[str]) -> None:
        """Replace the multi-selection with these cards."""
        self.selection = replace(self.selection, marked=frozenset(names))
        self._emit(Change.SELECTION)

    def edit(self, text: str, layout: SavedLayout | None = None, gesture: object = None) -> None:
        """Change the graph's text and card layout, as one undo step."""
        self.document.change(text, layout, gesture)
        self._edited()

    def placed(self, positions: Mapping[str, Point]) -> SavedLayout:
        """Return the saved layout updated with these card positions. Other cards keep theirs."""
        layout = self.document.now.layout
        kept = {name: at for name, at in layout.positions.items() if name in self.shown.nodes}
        return replace(layout, positions=kept | dict(positions))

    def move(self, positions: Mapping[str, Point], gesture: object) -> None:
        """Move cards to new positions. Moves with the same `gesture` are undone together."""
        self.document.change(layout=self.placed(positions), gesture=gesture)
        self._emit(Change.POSITIONS)

    def undo(self) -> str | None:
        """Undo the last change and return its description, or None if there is nothing to undo."""
        return self._edited_if(self.document.undo())

    def redo(self) -> str | None:
        return self._edited_if(self.document.redo())

    def save(self) -> None:
        self.document.save()
        self._emit(Change.STATES)

    def merge_file(self) -> bool:
        """Merge an external change to the graph file. Return False if unsaved edits conflict."""
        if is_merged := self.document.merge_external_edit():
            self._edited()
        return is_merged

    def answer_var(self, name: str, value: str) -> None:
        self.document.answer_var(self.environment, name, value)
        self._edited()

    def reload_units(self) -> None:
        """Load what a command has written: the graph file, and its generated units."""
        self.document.forget_outline()
        if self.document.changed_on_disk():
            self.document.merge_external_edit()
        self._edited()

    def resolve_conflict(self, *, keep_own: bool) -> None:
        """Resolve a conflict between unsaved edits and an external change to the graph file.

        With `keep_own`, the unsaved lines win where they conflict. Otherwise the file is reloaded.
        """
        if not keep_own:
            self.document.reload()
        elif not self.document.merge_external_edit(prefers_own=True):
            self.document.keep_own_version()
        self._edited()

    def can_open(self, name: str) -> bool:
        """Return True if the instance is a composite or loop whose children can be shown."""
        parts = self.graph.instances if self.graph and name not in self.outline.imports else ()
        return any(part.startswith(f"{name}/") for part in parts)

    def open(self, parent: str | None) -> None:
        """Show the children of a composite or loop. None returns to the top-level instances."""
        self.opened = parent
        self.view_options = replace(self.view_options, focus=None)
        self._emit(Change.CARDS | Change.VIEW)

    def switch(self, environment: str) -> None:
        if environment == SANDBOX_ENVIRONMENT != self.environment:
            self._before_sandbox = self.environment
        self.environment = environment
        self.facts = InstanceFacts()
        self.graph = None
        self.rewired = {}
        self._edited()

    def toggle_sandbox(self) -> None:
        is_in_sandbox = self.environment == SANDBOX_ENVIRONMENT
        self.switch(self._before_sandbox if is_in_sandbox else SANDBOX_ENVIRONMENT)

    def set_check_result(self, graph: Graph | None, problems: list[Problem]) -> None:
        """Store the result of validating the graph's text, and notify the listeners."""
        self.graph = graph or self.graph
        if graph:
            self.facts.disabled = self.outline.nodes.keys() - top_level_names(graph)
        self.problems = problems
        self._details.clear()
        self.facts.problems = {}
        for problem in problems:
            if name := self.outline.owner_of(problem):
                self.facts.problems.setdefault(name, []).append(problem)
        before = self.rewired
        if graph:
            self.rewired = environment_wires(self.text, self.outline, graph)
        self._emit(Change.STATES if self.rewired == before else Change.CARDS)

    def set_statuses(self, statuses: Mapping[str, InstanceStatus]) -> None:
        """Store the deploy statuses that were read from the state, and notify the listeners."""
        is_same = _removed_names(statuses) == _removed_names(self.facts.statuses)
        self.facts.statuses = statuses
        self._details.clear()
        self._emit(Change.STATES if is_same else Change.CARDS)

    def set_health(self, healths: Mapping[str, Health], sources_down: Mapping[str, str]) -> None:
        """Store live health data, and recompute only the badges that changed.

        This may be called several times a second, for hundreds of cards.
        """
        changed = self.facts.set_health(healths, sources_down)
        self._refresh_badges(changed & self.shown.nodes.keys())
        self._notify_listeners(Change.STATES)

    def set_forwards(self, forwards: dict[str, list[str]]) -> None:
        self.forwards = forwards
        self._emit(Change.STATES)

    def set_activity(self, activity: str) -> None:
        """Store the running command's progress text, and refresh all badges."""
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
        self.facts.planned.clear()
        self._emit(Change.GRAPH | Change.CARDS)

    def _emit(self, change: Change) -> None:
        if Change.CARDS in change:
            self._rebuild_diagram()
            change |= Change.SELECTION | Change.STATES
        if Change.STATES in change:
            self._refresh_badges(self.shown.nodes)
        self._notify_listeners(change)

    def _notify_listeners(self, change: Change) -> None:
        for listener in self._listeners:
            listener(change)

    def _refresh_badges(self, names: Collection[str]) -> None:
        own = self.own_badges
        for name, badge in self.facts.badges(names).items():
            is_imported = name in self.shown.imports and badge.state == "new"
            own[name] = self.badges[name] = Badge("imported") if is_imported else badge
        for name in set(map(self.diagram.card_of, names)) & self.cards.keys():
            if folded := self.cards[name].folded:
                self.badges[name] = folded_badge(name, folded, own)

    def _rebuild_diagram(self) -> None:
        groups = self.document.now.layout.groups
        if self.opened and self.graph and self.can_open(self.opened):
            self.shown = expanded_outline(self.graph, self.opened)
            groups = {}
        else:
            self.opened = None
            own = environment_outline(self.outline, self.graph, self.rewired)
            self.shown = with_removed_instances(own, self.facts.statuses)
        self.diagram = Diagram(self.shown, groups, self.view_options)
        self._details.clear()
        if self.view_options.focus not in self.cards:
            self.view_options = replace(self.view_options, focus=None)
        cursor = self.selection.cursor and self.diagram.card_of(self.selection.cursor)
        marked = self.selection.marked.intersection(self.cards)
        self.selection = Selection(cursor if cursor in self.cards else None, marked)


class BackgroundChecker:
    """Validates the edited graph in a background thread, and compares it with the state.

    The state backend is read once per graph name and environment, not on every edit.
    """

    def __init__(
        self,
        workspace: Workspace,
        emit: Listener,
        on_state: Callable[[Graph], None] = lambda _: None,
    ) -> None:
        self._workspace = workspace
        self._emit = emit
        self._on_state = on_state
        """Called after the state is re-read, or when the set of deployed instances changes."""
        self._deployed: object = None
        self._source: tuple[str, str, str | None] | None = None
        self._reading: asyncio.Future[StateSnapshot]

    async def check(self) -> None:
        workspace = self._workspace
        environment = workspace.environment
        text = workspace.text
        graph, problems = await in_thread(lambda: workspace.document.check(environment, text))
        workspace.set_check_result(graph, problems)
        if graph:
            snapshot = await self._snapshot(graph)
            workspace.facts.args_of = snapshot.args
            statuses = await in_thread(lambda: snapshot.statuses(graph))
            workspace.set_statuses(statuses)
            names = [name for name, status in statuses.items() if status.state != "not deployed"]
            if (snapshot, names) != self._deployed or workspace.facts.healths is None:
                self._deployed = snapshot, names
                self._on_state(graph)

    def forget_state(self) -> None:
        """Drop the cached state, so that the next check reads the backend again."""
        self._source = None

    async def _snapshot(self, graph: Graph) -> StateSnapshot:
        source = graph.name, graph.environment, graph.backend
        if source != self._source:
            self._source = source
            self._reading = asyncio.ensure_future(in_thread(lambda: self._read(graph)))
        try:
            # A later edit cancels this check. Shield the read, so that the next check can reuse it.
            return await asyncio.shield(self._reading)
        except StackwireError:
            self.forget_state()
            raise

    def _read(self, graph: Graph) -> StateSnapshot:
        # Imported lazily: it is slow to import, and the first screen does not need it.
        from stackwire_engine.views import StateSnapshot

        return StateSnapshot(graph, self._emit)


def _removed_names(statuses: Mapping[str, InstanceStatus]) -> list[str]:
    return [name for name, status in statuses.items() if status.left_the_file]
