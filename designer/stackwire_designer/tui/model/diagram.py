"""Turns a graph's instances and wires into the cards, frames and lines of the canvas."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from stackwire import Unit
from stackwire.contract.unit import Colour
from stackwire.document.writing import flow_text
from stackwire.graph.dag import Dag, dag_of
from stackwire.graph.outline import FROM, Link, Outline, OutlinedInstance
from stackwire.graph.read.wiring import AFTER
from stackwire_designer.tui.model.folding import (
    enclosing_frames,
    fold_parents,
    frames_of,
    is_a,
    is_frame,
    is_server,
)

WireKind = Literal["calls", "data", "config", "values", "order", "other"]
WIRE_KINDS: dict[WireKind, tuple[Colour, str]] = {
    "calls": ("blue", "services and endpoints"),
    "data": ("violet", "connections to databases, caches, buckets and queues"),
    "config": ("teal", "config maps, secrets, volumes and accounts"),
    "values": ("pink", "`from` expressions in args"),
    "order": ("grey", "ordering with `after`"),
    "other": ("grey", "all other wires"),
}
"""The colour and the meaning of each kind of wire."""
GROUP = "group"

_ENTITIES: dict[WireKind, tuple[str, ...]] = {
    "data": ("k8s.connection",),
    "calls": ("k8s.service", "net.l3-endpoint"),
    "config": ("k8s.key-values", "k8s.volume", "k8s.service-account"),
}
_MAX_DETAILS = 2
_MAX_LISTED_IN_TITLE = 24


@dataclass(frozen=True)
class PortRef:
    """Identifies one input or output port of an instance."""

    name: str
    port: str | None
    """The port's name. None means any port, as when a wire is dropped on the card's body."""
    is_output: bool


class Outlet(NamedTuple):
    """An output drawn on a card's right edge.

    The output belongs to the card's instance, or to an instance that is folded into the card.
    """

    instance: str
    output: str


class Line(NamedTuple):
    """A wire as drawn on the canvas, from a source card to a target card."""

    source: str
    target: str
    link: Link
    kind: WireKind

    @property
    def outlet(self) -> Outlet:
        """The output where the line starts. Only lines from the same output may overlap."""
        return Outlet(self.link.source, self.link.output)

    @property
    def is_call(self) -> bool:
        """Whether the target calls the source, so that the arrow points at the source."""
        return self.kind in ("calls", "data")


class Inlet(NamedTuple):
    """An input drawn on a card's left edge, with its incoming line, or None if unwired."""

    instance: str
    port: str
    label: str
    line: Line | None = None


@dataclass
class Card:
    """A box on the canvas that shows one instance, and any instances folded into it.

    A cluster or namespace is drawn as a frame around the cards that are deployed in it.
    """

    node: OutlinedInstance
    is_frame: bool = False
    frame: str | None = None
    folded: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    """The cards that are deployed first, whose wires are drawn only if this card is unfolded."""
    inlets: list[Inlet] = field(default_factory=list)
    outlets: list[Outlet] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def kind(self) -> str:
        return self.node.unit_type + " ▣" * self.node.is_expandable

    @property
    def parts(self) -> list[str]:
        """The folded instances that are moved, copied and deleted together with the card."""
        return [] if self.is_frame else self.folded

    @property
    def icon(self) -> tuple[str, Colour]:
        return (self.node.unit or Unit).unit_icon

    @property
    def short_kind(self) -> str:
        return self.kind.removeprefix("k8s.")

    @property
    def details(self) -> list[str]:
        return key_args(self.node.unit, self.node.body.get("args"))

    @property
    def detail_rows(self) -> int:
        """The number of rows for details at full zoom. A loop needs a row for its count."""
        return max(len(self.details), "for_each" in self.node.body)

    @property
    def fold_summary(self) -> str:
        if self.is_frame and len(", ".join(self.folded)) > _MAX_LISTED_IN_TITLE:
            return f"▸ {len(self.folded)} more"
        parts = [*map(self._short_name, self.folded), *(f"after {name}" for name in self.after)]
        return "▸ " + ", ".join(parts) if parts else ""

    def label_of(self, outlet: Outlet) -> str:
        return outlet.output if outlet.instance == self.name else self._short_name(outlet.instance)

    def _short_name(self, part: str) -> str:
        return part.removeprefix(f"{self.name}-")


def key_args(unit: type[Unit] | None, args: Any) -> list[str]:
    """Return up to two short texts that summarise an instance's args on its card.

    The unit's `shows` declaration selects the args. By default, the first args are shown.
    """
    if not isinstance(args, dict):
        return []
    if not (unit and unit.unit_shows):
        return [f"{key}: {_brief(value)}" for key, value in args.items()][:_MAX_DETAILS]

    texts = []
    for path in unit.unit_shows:
        value = _values_at(args, path.split("."))
        if value not in (None, [], {}, False, "false"):
            texts.append(_detail_text(path.rpartition(".")[2], value))
    return texts[:_MAX_DETAILS]


@dataclass(frozen=True)
class ViewOptions:
    """The user's choices of what the canvas shows: unfolded cards, hidden wires and focus."""

    unfolded: frozenset[str] = frozenset()
    """The cards, frames and groups whose folded instances are drawn as separate cards."""
    hidden: frozenset[WireKind] = frozenset()
    focus: str | None = None
    """If set, only this card and the cards wired directly to it are shown."""


def group_card(group: str) -> str:
    """Return the card name for a user-defined group. The brackets keep it unique."""
    return f"[{group}]"


class Diagram:
    """The cards, frames and wires that represent a graph, before they are given positions."""

    def __init__(
        self, outline: Outline, groups: Mapping[str, Collection[str]], view_options: ViewOptions
    ) -> None:
        self.outline = outline
        self._frames = frames_of(outline)
        self.fold_parents = fold_parents(outline, self._frames)
        """Maps each foldable instance to the card, frame or group that can contain it."""
        nodes = dict(outline.nodes)
        for group, members in groups.items():
            nodes |= self._grouped(group_card(group), members)
        self._unfolded = view_options.unfolded

        self.cards = {
            name: Card(node, is_frame(node), self._frames[name])
            for name, node in nodes.items()
            if self.card_of(name) == name
            and not (name in self._unfolded and name not in outline.nodes)
        }
        for name in outline.nodes:
            if (holder := self.card_of(name)) != name:
                self.cards[holder].folded.append(name)
        self.lines: list[Line] = []
        for line in self._all_lines():
            if self._is_folded(line):
                after = self.cards[line.target].after
                after += [line.source] * (line.source not in after)
            elif line.kind not in view_options.hidden:
                self.lines.append(line)
        if view_options.focus in self.cards:
            self._apply_focus(view_options.focus)
        self._add_ports()

    def card_of(self, name: str) -> str:
        """Return the name of the card that shows an instance: its own, or one it is folded into."""
        return next(
            (parent for parent in self.fold_ancestors(name)[::-1] if parent not in self._unfolded),
            name,
        )

    def fold_ancestors(self, name: str) -> list[str]:
        """Return the workload and group that an instance can be folded into, innermost first."""
        parent = self.fold_parents.get(name)
        return [parent, *self.fold_ancestors(parent)] if parent else []

    def enclosing_frames(self, name: str) -> list[str]:
        return enclosing_frames(self._frames, name)

    @cached_property
    def members(self) -> dict[str | None, list[str]]:
        """The names of the cards in each frame. The key None lists the cards outside all frames."""
        members = defaultdict(list)
        for name, card in self.cards.items():
            members[card.frame].append(name)
        return members

    def contents(self, name: str) -> list[str]:
        """Return the card's name and, if the card is a frame, the names of all cards inside it."""
        return [
            name,
            *(nested for member in self.members[name] for nested in self.contents(member)),
        ]

    @cached_property
    def first_lines(self) -> dict[Outlet, Line]:
        """The first line that starts at each wired output."""
        return {line.outlet: line for line in reversed(self.lines)}

    @cached_property
    def dag(self) -> Dag:
        """The dependency graph of the cards. Folding instances together may create cycles."""
        return dag_of(self.cards, ((line.source, line.target) for line in self.lines))

    def _grouped(self, card: str, members: Collection[str]) -> dict[str, OutlinedInstance]:
        nodes = self.outline.nodes
        present = [
            name
            for name in members
            if name in nodes and name not in self.fold_parents and not is_frame(nodes[name])
        ]
        if not present:
            return {}
        self.fold_parents |= dict.fromkeys(present, card)
        first, *others = map(self.enclosing_frames, present)
        self._frames[card] = next(
            (frame for frame in first if all(frame in frames for frames in others)), None
        )
        return {card: OutlinedInstance(card, GROUP, None)}

    def _all_lines(self) -> list[Line]:
        lines: dict[tuple[Outlet | str, str, str], Line] = {}
        for link in self.outline.links():
            source = self.card_of(link.source)
            target = self.card_of(link.target)
            is_in_source_frame = source in self.enclosing_frames(link.target)
            is_in_target_frame = target in self.enclosing_frames(link.source)
            ends = (source, link.source), (target, link.target)
            is_hidden = any(self.cards[card].is_frame and card != name for card, name in ends)
            if source != target and not (is_in_source_frame or is_in_target_frame or is_hidden):
                line = Line(source, target, link, _wire_kind(self.outline, link))
                lines.setdefault((source if line.is_call else line.outlet, target, link.port), line)
        return list(lines.values())

    def _is_folded(self, line: Line) -> bool:
        is_open = self._unfolded & {line.target, *self.fold_ancestors(line.target)}
        return line.kind == "order" and not is_open

    def _apply_focus(self, focus: str) -> None:
        middle = set(self.contents(focus))
        self.lines = [line for line in self.lines if middle & {line.source, line.target}]
        near = middle | {end for line in self.lines for end in (line.source, line.target)}
        near |= {frame for name in near for frame in self.enclosing_frames(name)}
        self.cards = {name: card for name, card in self.cards.items() if name in near}
        del self.members

    def _add_ports(self) -> None:
        for line in self.lines:
            source = self.cards[line.source]
            if line.outlet not in source.outlets:
                source.outlets.append(line.outlet)
            inlet = Inlet(line.link.target, line.link.port, self._label(line), line)
            self.cards[line.target].inlets.append(inlet)
        for card in self.cards.values():
            card.inlets += _missing_inlets(card)
            card.outlets = card.outlets or self._default_outlet(card)

    def _label(self, line: Line) -> str:
        unit = self.outline.nodes[line.link.target].unit
        port = unit.input_ports.get(line.link.port) if unit else None
        if port and port.shape in ("one", "optional"):
            return port.name
        if line.is_call:
            return f"calls {line.source}" if line.kind == "calls" else f"uses {line.link.source}"
        return f"{line.link.port} {line.source}"

    def _default_outlet(self, card: Card) -> list[Outlet]:
        """Return the output from which a new wire is dragged, for a card with no outgoing wire.

        A card with a folded service or database offers the output of that instance.
        """
        folded = card.folded if card.node.unit and not card.is_frame else ()
        parts = (self.outline.nodes[name] for name in folded)
        node = next(filter(is_server, parts), card.node)
        outputs = list(node.unit.output_ports) if node.unit and not card.is_frame else []
        return [Outlet(node.name, output) for output in outputs[:1]]


def _wire_kind(outline: Outline, link: Link) -> WireKind:
    if link.port in (FROM, AFTER.name):
        return "values" if link.port == FROM else "order"
    entity = outline.entity_of(link)
    return next((kind for kind, types in _ENTITIES.items() if is_a(entity, *types)), "other")


def _values_at(value: Any, path: list[str]) -> Any:
    """Return the value at a path. In a list of maps, return the distinct values of all items."""
    if path and isinstance(value, list):
        return list(dict.fromkeys(_brief(_values_at(item, path) or "?") for item in value))
    if path:
        return _values_at(value.get(path[0]), path[1:]) if isinstance(value, dict) else None
    return value


def _detail_text(name: str, value: Any) -> str:
    if value in (True, "true"):
        return name
    if isinstance(value, dict):
        return ", ".join(map(str, value))
    # Omit the image's registry: it is long, and the same for most images.
    return _brief(value).rpartition("/")[2] if name == "image" else _brief(value)


def _brief(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_brief, value))
    return value if isinstance(value, str) else flow_text(value).strip("{}") or "yes"


def _missing_inlets(card: Card) -> list[Inlet]:
    ports = card.node.unit.input_ports if card.node.unit else {}
    wired = {link.port for link in card.node.links}
    missing = [name for name, port in ports.items() if port.required and name not in wired]
    if not (missing or wired) and "cluster" in ports:
        missing = ["cluster"]
    return [Inlet(card.name, port, port) for port in missing]
