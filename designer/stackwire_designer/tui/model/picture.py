"""What is drawn of an outline: frames for placement, cards with parts folded in, and lines."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from stackwire.graph.dag import Dag, dag_of
from stackwire_designer.tui.model import roles
from stackwire_designer.tui.model.cards import Card, Inlet, Line, Outlet
from stackwire_designer.tui.model.outline import Outline, OutlinedInstance

GROUP = "group"


@dataclass(frozen=True)
class Viewpoint:
    """What the user has chosen to see."""

    unfolded: frozenset[str] = frozenset()
    """The workloads and groups whose parts have cards of their own."""
    hidden: frozenset[roles.WireKind] = frozenset()
    focus: str | None = None
    """If set, only this card and its neighbours."""


def group_card(group: str) -> str:
    """Return the name of a group's card, which no instance can have."""
    return f"[{group}]"


class Picture:
    def __init__(
        self, outline: Outline, groups: Mapping[str, Collection[str]], viewpoint: Viewpoint
    ) -> None:
        self.outline = outline
        self._frames = roles.frames_of(outline)
        self.wholes = roles.hosts_of(outline, self._frames)
        """For each instance that can fold, the workload or the group that it folds into."""
        nodes = dict(outline.nodes)
        for group, members in groups.items():
            nodes |= self._grouped(group_card(group), members)
        self._unfolded = viewpoint.unfolded

        self.cards = {
            name: Card(node, roles.is_frame(node), self._frames[name])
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
        return roles.surrounding(self._frames, name)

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
            if name in nodes and name not in self.wholes and not roles.is_frame(nodes[name])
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
                line = Line(source, target, link, roles.kind_of(self.outline, link))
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
        node = next(filter(roles.is_service, parts), card.node)
        outputs = list(node.unit.output_ports) if node.unit and not card.is_frame else []
        return [Outlet(node.name, output) for output in outputs[:1]]


def _missing_inlets(card: Card) -> list[Inlet]:
    ports = card.node.unit.input_ports if card.node.unit else {}
    wired = {link.port for link in card.node.links}
    missing = [name for name, port in ports.items() if port.required and name not in wired]
    if not (missing or wired) and "cluster" in ports:
        missing = ["cluster"]
    return [Inlet(card.name, port, port) for port in missing]
