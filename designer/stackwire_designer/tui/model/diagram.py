"""Turns a graph's instances and wires into the cards, frames and lines of the canvas.

Clusters and namespaces become frames around their contents. A service, config or volume that serves
one workload is folded into that workload's card, which lists it instead of drawing it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from stackwire import Entity, Unit
from stackwire.document.writing import flow_text
from stackwire.graph.dag import Dag, dag_of
from stackwire.graph.outline import FROM, Link, Outline, OutlinedInstance
from stackwire.graph.read.wiring import AFTER

WireKind = Literal["calls", "config", "values", "order", "other"]
WIRE_KINDS: dict[WireKind, str] = {
    "calls": "services, connections and endpoints",
    "config": "config maps, secrets, volumes and accounts",
    "values": "`from` expressions in args",
    "order": "ordering with `after`",
    "other": "all other wires",
}
PLACEMENT_PORTS = ("namespace", "cluster")
"""The inputs that decide where an instance is deployed, most specific first."""

_FRAME_ENTITIES = ("k8s.cluster", "k8s.namespace")
_CALL_ENTITIES = ("k8s.service", "k8s.connection", "net.l3-endpoint")
_CONFIG_ENTITIES = ("k8s.key-values", "k8s.volume", "k8s.service-account")
_WORKLOAD_ENTITIES = ("k8s.exposable-workload",)


_MAX_DETAILS = 2


GROUP = "group"


def is_frame(node: OutlinedInstance) -> bool:
    return _is_a(_main_output(node), _FRAME_ENTITIES)


def is_service(node: OutlinedInstance) -> bool:
    return _is_a(_main_output(node), ("k8s.service",))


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
    inlets: list[Inlet] = field(default_factory=list)
    outlets: list[Outlet] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def kind(self) -> str:
        return self.node.unit_type + " ▣" * self.node.is_expandable

    @property
    def short_kind(self) -> str:
        return self.kind.removeprefix("k8s.")

    @property
    def details(self) -> list[str]:
        return key_args(self.node.unit, self.node.body.get("args"))

    @property
    def fold_summary(self) -> str:
        return "▸ " + ", ".join(map(self._short_name, self.folded)) if self.folded else ""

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
        value: Any = args
        for step in path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        if value not in (None, [], {}, False, "false"):
            texts.append(_detail_text(path.rpartition(".")[2], value))
    return texts[:_MAX_DETAILS]


@dataclass(frozen=True)
class ViewOptions:
    """The user's choices of what the canvas shows: unfolded cards, hidden wires and focus."""

    unfolded: frozenset[str] = frozenset()
    """The workloads and groups whose members are drawn as separate cards."""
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
        self._frames = _frames_of(outline)
        self.fold_parents = _fold_parents(outline, self._frames)
        """Maps each foldable instance to the workload or group whose card can contain it."""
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
        self.lines = [line for line in self._all_lines() if line.kind not in view_options.hidden]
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
        return _enclosing_frames(self._frames, name)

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
        lines: dict[tuple[Outlet, str, str], Line] = {}
        for link in self.outline.links():
            source = self.card_of(link.source)
            target = self.card_of(link.target)
            is_in_source_frame = source in self.enclosing_frames(link.target)
            is_in_target_frame = target in self.enclosing_frames(link.source)
            if source != target and not (is_in_source_frame or is_in_target_frame):
                line = Line(source, target, link, _wire_kind(self.outline, link))
                lines.setdefault((line.outlet, target, link.port), line)
        return list(lines.values())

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
        if line.kind == "calls":
            return f"calls {line.source}"
        return f"{line.link.port} {line.source}"

    def _default_outlet(self, card: Card) -> list[Outlet]:
        """Return the output from which a new wire is dragged, for a card with no outgoing wire.

        A workload with a folded service offers the service's output.
        """
        parts = (self.outline.nodes[name] for name in card.folded if card.node.unit)
        node = next(filter(is_service, parts), card.node)
        outputs = list(node.unit.output_ports) if node.unit and not card.is_frame else []
        return [Outlet(node.name, output) for output in outputs[:1]]


def _is_placement(outline: Outline, link: Link) -> bool:
    return link.port in PLACEMENT_PORTS and is_frame(outline.nodes[link.source])


def _wire_kind(outline: Outline, link: Link) -> WireKind:
    if link.port in (FROM, AFTER.name):
        return "values" if link.port == FROM else "order"
    entity = outline.entity_of(link)
    if _is_a(entity, _CALL_ENTITIES):
        return "calls"
    return "config" if _is_a(entity, _CONFIG_ENTITIES) else "other"


def _frames_of(outline: Outline) -> dict[str, str | None]:
    """Map each instance to the cluster or namespace whose frame it is drawn in, or to None.

    An instance with no such input, such as a service, goes in the frame of its main dependency.
    """
    frames: dict[str, str | None] = {}

    def frame_of(name: str) -> str | None:
        if name not in frames:
            frames[name] = None  # Stops the recursion if an invalid graph has a cycle.
            node = outline.nodes[name]
            placing = [link for link in node.links if _is_placement(outline, link)]
            if placing:
                frame: str | None = min(
                    placing, key=lambda link: PLACEMENT_PORTS.index(link.port)
                ).source
            else:
                dependency = _main_dependency(node)
                frame = dependency and frame_of(dependency)
            frames[name] = frame
        return frames[name]

    for name in outline.nodes:
        frame_of(name)
    for name in frames:
        if name in _enclosing_frames(frames, name):
            frames[name] = None
    return frames


def _enclosing_frames(frames: Mapping[str, str | None], name: str) -> list[str]:
    """Return the cluster and namespace frames that enclose a card, innermost first."""
    found: list[str] = []
    outer = frames[name]
    while outer and outer not in found:
        found.append(outer)
        outer = frames[outer]
    return found


def _fold_parents(outline: Outline, frames: dict[str, str | None]) -> dict[str, str]:
    """Map each service, config or volume that serves exactly one workload to that workload."""
    dependents: dict[str, set[str]] = {name: set() for name in outline.nodes}
    for link in outline.links():
        if link.port != AFTER.name:
            dependents[link.source].add(link.target)

    hosts = {}
    for name, node in outline.nodes.items():
        served: set[str] = set()
        if _is_a(_main_output(node), _CONFIG_ENTITIES):
            served = dependents[name]
        elif is_service(node):
            served = {
                link.source
                for link in node.links
                if _is_a(outline.entity_of(link), _WORKLOAD_ENTITIES)
            }
        if len(served) == 1 and not node.is_expandable:
            [host] = served
            if (
                _is_a(_main_output(outline.nodes[host]), _WORKLOAD_ENTITIES)
                and frames[host] == frames[name]
            ):
                hosts[name] = host
    return hosts


def _main_dependency(node: OutlinedInstance) -> str | None:
    ports = node.unit.input_ports if node.unit else {}
    can_be_placed = not ports.keys().isdisjoint(PLACEMENT_PORTS)
    for link in node.links:
        port = ports.get(link.port) if link.port != AFTER.name else None
        if port and (port.required or port.name == "existing" or not can_be_placed):
            return link.source
    return None


def _main_output(node: OutlinedInstance) -> type[Entity] | None:
    ports = node.unit.output_ports.values() if node.unit else ()
    return next((port.entity for port in ports), None)


@cache
def _is_a(entity: type[Entity] | None, types: tuple[str, ...]) -> bool:
    return bool(
        entity and any(getattr(base, "entity_type", "") in types for base in entity.__mro__)
    )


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
