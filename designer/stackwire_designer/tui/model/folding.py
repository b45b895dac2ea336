"""Decides which frame each instance is drawn in, and which card it is folded into.

Workloads, data stores and routes get cards. A supporting instance, such as a Service, a role or a
config map, is folded into the card that it serves, or into the frame if it serves several.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from stackwire import Entity
from stackwire.graph.outline import FROM, Link, Outline, OutlinedInstance
from stackwire.graph.read.wiring import AFTER

PLACEMENT_PORTS = ("namespace", "cluster")
"""The inputs that decide where an instance is deployed, most specific first."""

Frames = Mapping[str, str | None]
"""The cluster or namespace that each instance is drawn in."""

_MAX_UNFOLDED_CARDS = 16
"""With more cards than this, supporting instances that serve no card are folded too."""


@cache
def is_a(entity: type[Entity] | None, *types: str) -> bool:
    return bool(
        entity and any(getattr(base, "entity_type", "") in types for base in entity.__mro__)
    )


def is_frame(node: OutlinedInstance) -> bool:
    return is_a(_main_output(node), "k8s.cluster", "k8s.namespace")


def is_server(node: OutlinedInstance) -> bool:
    """Whether other instances call this instance, which is a Service, a database or the like."""
    return is_a(_main_output(node), "k8s.service", "k8s.connection")


def frames_of(outline: Outline) -> dict[str, str | None]:
    """Map each instance to the cluster or namespace whose frame it is drawn in, or to None.

    An instance with no such input, such as a service, goes in the frame of its main dependency.
    """
    frames: dict[str, str | None] = {}

    def frame_of(name: str) -> str | None:
        if name not in frames:
            frames[name] = None  # Stops the recursion if an invalid graph has a cycle.
            node = outline.nodes[name]
            if placing := [link for link in node.links if _is_placement(outline, link)]:
                innermost = min(placing, key=lambda link: PLACEMENT_PORTS.index(link.port))
                frames[name] = innermost.source
            elif dependency := _main_dependency(node):
                frames[name] = frame_of(dependency)
        return frames[name]

    for name in outline.nodes:
        frame_of(name)
    for name in frames:
        if name in enclosing_frames(frames, name):
            frames[name] = None
    return frames


def enclosing_frames(frames: Frames, name: str) -> list[str]:
    """Return the cluster and namespace frames that enclose a card, innermost first."""
    found: list[str] = []
    outer = frames[name]
    while outer and outer not in found:
        found.append(outer)
        outer = frames[outer]
    return found


def fold_parents(outline: Outline, frames: Frames) -> dict[str, str]:
    """Map each instance that can be folded to the card or frame that it is folded into."""
    nodes = outline.nodes
    links = [link for link in outline.links() if not is_frame(nodes[link.source])]
    wires = [link for link in links if link.port not in (AFTER.name, FROM)]
    supporting = {name for name, node in nodes.items() if _role(node) == "supporting"}
    parents = _owners_of_servers(nodes, wires)
    supporting -= parents.keys()
    cards = {name: parents.get(name, name) for name in nodes.keys() - supporting}
    _fold_into_neighbours(supporting, cards, wires)
    has_architecture = any(_role(node) in ("workload", "store") for node in nodes.values())
    if has_architecture and len({*cards.values(), *supporting}) > _MAX_UNFOLDED_CARDS:
        _fold_into_neighbours(supporting, cards, links)
        cards |= {name: frames[name] or name for name in supporting}
    for link in wires:  # What is left of these serves several cards.
        if link.source in supporting and _role(nodes[link.target]) == "workload":
            cards[link.source] = frames[link.source] or frames[link.target] or link.source
    return {name: cards[name] for name in nodes if cards.get(name, name) != name}


def _owners_of_servers(nodes: Mapping[str, OutlinedInstance], wires: list[Link]) -> dict[str, str]:
    """Map each Service to its workload, and each database or bucket to its server."""
    owners: dict[str, str] = {}
    for link in reversed(wires):
        node = nodes[link.target]
        roles = _role(nodes[link.source]), _role(node)
        is_owned = roles in (("workload", "supporting"), ("store", "store"))
        if is_owned and is_server(node) and not node.is_expandable:
            owners[link.target] = link.source
    return {name: owner for name, owner in owners.items() if owner not in owners}


def _fold_into_neighbours(loose: set[str], cards: dict[str, str], links: Iterable[Link]) -> None:
    """Fold each loose instance into the only card that uses it, or else into a source's card."""
    users = defaultdict(list)
    sources = defaultdict(list)
    for link in links:
        users[link.source].append(link.target)
        sources[link.target].append(link.source)

    def card_for(name: str) -> str | None:
        if served := {cards[user] for user in users[name] if user in cards}:
            return served.pop() if len(served) == 1 else None
        return next((cards[source] for source in sources[name] if source in cards), None)

    while found := {name: card for name in loose if (card := card_for(name))}:
        cards |= found
        loose.difference_update(found)


def _role(node: OutlinedInstance) -> str:
    return node.unit.unit_role if node.unit else "infrastructure"


def _is_placement(outline: Outline, link: Link) -> bool:
    return link.port in PLACEMENT_PORTS and is_frame(outline.nodes[link.source])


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
