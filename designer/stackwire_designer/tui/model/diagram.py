"""What instances and wires are to a picture, going by the entities on their ports."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from stackwire import Entity, Unit
from stackwire.document.writing import flow_text
from stackwire.graph.dag import Dag, dag_of
from stackwire.graph.link.wiring import AFTER
from stackwire.graph.outline import FROM, Link, Outline, OutlinedInstance

# MERGED stackwire_designer.tui.model.roles: What instances and wires are to a picture, going by the entities on their ports.


WireKind = Literal["calls", "config", "values", "order", "other"]
WIRE_KINDS: dict[WireKind, str] = {
    "calls": "services, connections and endpoints",
    "config": "config maps, secrets, volumes and accounts",
    "values": "what args read with `from`",
    "order": "`after`",
    "other": "all the rest",
}
PLACEMENT_PORTS = ("namespace", "cluster")
"""The more exact one is first."""

_FRAME_ENTITIES = ("k8s.cluster", "k8s.namespace")
_CALL_ENTITIES = ("k8s.service", "k8s.connection", "net.l3-endpoint")
_CONFIG_ENTITIES = ("k8s.key-values", "k8s.volume", "k8s.service-account")
_WORKLOAD_ENTITIES = ("k8s.exposable-workload",)


def is_frame(node: OutlinedInstance) -> bool:
    return _is_a(_main_output(node), _FRAME_ENTITIES)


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
    """Return the frame that each instance is in.

    One that is not placed itself, such as a service, is where the thing that it stands on is.
    """
    frames: dict[str, str | None] = {}

    def frame_of(name: str) -> str | None:
        if name not in frames:
            frames[name] = None  # A graph with errors may have cycles.
            node = outline.nodes[name]
            placing = [link for link in node.links if _is_placement(outline, link)]
            if placing:
                frame: str | None = min(
                    placing, key=lambda link: PLACEMENT_PORTS.index(link.port)
                ).source
            else:
                footing = _main_dependency(node)
                frame = footing and frame_of(footing)
            frames[name] = frame
        return frames[name]

    for name in outline.nodes:
        frame_of(name)
    for name in frames:
        if name in _enclosing_frames(frames, name):
            frames[name] = None
    return frames


def _enclosing_frames(frames: Mapping[str, str | None], name: str) -> list[str]:
    """Return the frames round a card, from the inside out."""
    found: list[str] = []
    outer = frames[name]
    while outer and outer not in found:
        found.append(outer)
        outer = frames[outer]
    return found


def _fold_parents(outline: Outline, frames: dict[str, str | None]) -> dict[str, str]:
    """Return the instances that serve just one workload, each with that workload."""
    readers: dict[str, set[str]] = {name: set() for name in outline.nodes}
    for link in outline.links():
        if link.port != AFTER.name:
            readers[link.source].add(link.target)

    hosts = {}
    for name, node in outline.nodes.items():
        served: set[str] = set()
        if _is_a(_main_output(node), _CONFIG_ENTITIES):
            served = readers[name]
        elif is_service(node):
            served = {
                each.source
                for each in node.links
                if _is_a(outline.entity_of(each), _WORKLOAD_ENTITIES)
            }
        if len(served) == 1 and not node.opens:
            [host] = served
            if (
                _is_a(_main_output(outline.nodes[host]), _WORKLOAD_ENTITIES)
                and frames[host] == frames[name]
            ):
                hosts[name] = host
    return hosts


def is_service(node: OutlinedInstance) -> bool:
    return _is_a(_main_output(node), ("k8s.service",))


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


# MERGED stackwire_designer.tui.model.cards: A card: an instance with what is folded into it, its ports, and its lines of text.


_MAX_DETAILS = 2


@dataclass(frozen=True)
class PortRef:
    """A port of an instance."""

    name: str
    port: str | None
    """None where the zoom, or the place, does not tell which."""
    is_output: bool


class Outlet(NamedTuple):
    """An output on a card: its own, or that of an instance which is folded into it."""

    instance: str
    output: str


class Line(NamedTuple):
    """A wire as it is drawn, between two cards."""

    source: str
    target: str
    link: Link
    kind: WireKind

    @property
    def outlet(self) -> Outlet:
        """Lines from one outlet run together. No others do."""
        return Outlet(self.link.source, self.link.output)


class Inlet(NamedTuple):
    """A row on a card's left edge, where one line ends or is missing."""

    instance: str
    port: str
    label: str
    line: Line | None = None


@dataclass
class Card:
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
        return self.node.unit_type + " ▣" * self.node.opens

    @property
    def short_kind(self) -> str:
        return self.kind.removeprefix("k8s.")

    @property
    def details(self) -> list[str]:
        return key_args(self.node.unit, self.node.body.get("args"))

    @property
    def fold_summary(self) -> str:
        return "▸ " + ", ".join(map(self._within, self.folded)) if self.folded else ""

    def label_of(self, outlet: Outlet) -> str:
        return outlet.output if outlet.instance == self.name else self._within(outlet.instance)

    def _within(self, part: str) -> str:
        return part.removeprefix(f"{self.name}-")


def key_args(unit: type[Unit] | None, args: Any) -> list[str]:
    """Return the args that the unit declares to matter, or else the first that are written."""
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


def _detail_text(name: str, value: Any) -> str:
    if value in (True, "true"):
        return name
    if isinstance(value, dict):
        return ", ".join(map(str, value))
    # An image's registry is the same for most, and the longest part.
    return _brief(value).rpartition("/")[2] if name == "image" else _brief(value)


def _brief(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_brief, value))
    return value if isinstance(value, str) else flow_text(value).strip("{}") or "yes"


# MERGED stackwire_designer.tui.model.picture: What is drawn of an outline: frames for placement, cards with parts folded in, and lines.


GROUP = "group"


@dataclass(frozen=True)
class ViewOptions:
    """What the user has chosen to see."""

    unfolded: frozenset[str] = frozenset()
    """The workloads and groups whose parts have cards of their own."""
    hidden: frozenset[WireKind] = frozenset()
    focus: str | None = None
    """If set, only this card and its neighbours."""


def group_card(group: str) -> str:
    """Return the name of a group's card, which no instance can have."""
    return f"[{group}]"


class Diagram:
    def __init__(
        self, outline: Outline, groups: Mapping[str, Collection[str]], viewpoint: ViewOptions
    ) -> None:
        self.outline = outline
        self._frames = _frames_of(outline)
        self.wholes = _fold_parents(outline, self._frames)
        """For each instance that can fold, the workload or the group that it folds into."""
        nodes = dict(outline.nodes)
        for group, members in groups.items():
            nodes |= self._grouped(group_card(group), members)
        self._unfolded = viewpoint.unfolded

        self.cards = {
            name: Card(node, is_frame(node), self._frames[name])
            for name, node in nodes.items()
            if self.card_of(name) == name
            and not (name in self._unfolded and name not in outline.nodes)
        }
        for name in outline.nodes:
            if (holder := self.card_of(name)) != name:
                self.cards[holder].folded.append(name)
        self.lines = [each for each in self._all_lines() if each.kind not in viewpoint.hidden]
        if viewpoint.focus in self.cards:
            self._narrow_to(viewpoint.focus)
        self._add_ports()

    def card_of(self, name: str) -> str:
        """Return the card that shows an instance."""
        return next(
            (each for each in self.wholes_round(name)[::-1] if each not in self._unfolded), name
        )

    def wholes_round(self, name: str) -> list[str]:
        """Return what an instance folds into, from the inside out."""
        whole = self.wholes.get(name)
        return [whole, *self.wholes_round(whole)] if whole else []

    def frames_round(self, name: str) -> list[str]:
        return _enclosing_frames(self._frames, name)

    @cached_property
    def members(self) -> dict[str | None, list[str]]:
        """The cards in each frame. None has those outside all frames."""
        members = defaultdict(list)
        for name, card in self.cards.items():
            members[card.frame].append(name)
        return members

    def contents(self, name: str) -> list[str]:
        """Return a card, and all that it is a frame round."""
        return [name, *(each for member in self.members[name] for each in self.contents(member))]

    @cached_property
    def dag(self) -> Dag:
        """The cards and their lines. Folding may give it cycles."""
        return dag_of(self.cards, ((line.source, line.target) for line in self.lines))

    def _grouped(self, card: str, members: Collection[str]) -> dict[str, OutlinedInstance]:
        nodes = self.outline.nodes
        present = [
            name
            for name in members
            if name in nodes and name not in self.wholes and not is_frame(nodes[name])
        ]
        if not present:
            return {}
        self.wholes |= dict.fromkeys(present, card)
        first, *others = map(self.frames_round, present)
        self._frames[card] = next((each for each in first if all(each in o for o in others)), None)
        return {card: OutlinedInstance(card, GROUP, None)}

    def _all_lines(self) -> list[Line]:
        lines: dict[tuple[Outlet, str, str], Line] = {}
        for link in self.outline.links():
            source = self.card_of(link.source)
            target = self.card_of(link.target)
            is_placed_so = source in self.frames_round(link.target) or target in self.frames_round(
                link.source
            )
            if source != target and not is_placed_so:
                line = Line(source, target, link, _wire_kind(self.outline, link))
                lines.setdefault((line.outlet, target, link.port), line)
        return list(lines.values())

    def _narrow_to(self, focus: str) -> None:
        middle = set(self.contents(focus))
        self.lines = [each for each in self.lines if middle & {each.source, each.target}]
        near = middle | {end for each in self.lines for end in (each.source, each.target)}
        near |= {frame for name in near for frame in self.frames_round(name)}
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
            card.outlets = card.outlets or self._usual_outlet(card)

    def _label(self, line: Line) -> str:
        unit = self.outline.nodes[line.link.target].unit
        port = unit.input_ports.get(line.link.port) if unit else None
        if port and port.shape in ("one", "optional"):
            return port.name
        if line.kind == "calls":
            return f"calls {line.source}"
        return f"{line.link.port} {line.source}"

    def _usual_outlet(self, card: Card) -> list[Outlet]:
        """Return where a new wire starts. A workload is called through its service."""
        parts = (self.outline.nodes[name] for name in card.folded if card.node.unit)
        node = next(filter(is_service, parts), card.node)
        outputs = list(node.unit.output_ports) if node.unit and not card.is_frame else []
        return [Outlet(node.name, output) for output in outputs[:1]]


def _missing_inlets(card: Card) -> list[Inlet]:
    ports = card.node.unit.input_ports if card.node.unit else {}
    wired = {link.port for link in card.node.links}
    missing = [name for name, port in ports.items() if port.required and name not in wired]
    if not (missing or wired) and "cluster" in ports:
        missing = ["cluster"]
    return [Inlet(card.name, port, port) for port in missing]
