"""What instances and wires are to a picture, going by the entities on their ports."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

from stackwire import Entity
from stackwire.graph.neighbours import AFTER
from stackwire_designer.tui.model.links import FROM, Link
from stackwire_designer.tui.model.outline import Outline, OutlinedInstance

WireKind = Literal["calls", "config", "values", "order", "other"]
WIRE_KINDS: dict[WireKind, str] = {
    "calls": "services, connections and endpoints",
    "config": "config maps, secrets, volumes and accounts",
    "values": "what args read with `from`",
    "order": "`after`",
    "other": "all the rest",
}
PLACING_PORTS = ("namespace", "cluster")
"""The more exact one is first."""

_PLACES = ("k8s.cluster", "k8s.namespace")
_CALLED = ("k8s.service", "k8s.connection", "net.l3-endpoint")
_CONFIG = ("k8s.key-values", "k8s.volume", "k8s.service-account")
_WORKLOAD = ("k8s.exposable-workload",)


def is_frame(node: OutlinedInstance) -> bool:
    return _is_a(_main_output(node), _PLACES)


def is_placement(outline: Outline, link: Link) -> bool:
    return link.port in PLACING_PORTS and is_frame(outline.nodes[link.source])


def kind_of(outline: Outline, link: Link) -> WireKind:
    if link.port in (FROM, AFTER.name):
        return "values" if link.port == FROM else "order"
    entity = outline.entity_of(link)
    if _is_a(entity, _CALLED):
        return "calls"
    return "config" if _is_a(entity, _CONFIG) else "other"


def frames_of(outline: Outline) -> dict[str, str | None]:
    """Return the frame that each instance is in.

    One that is not placed itself, such as a service, is where the thing that it stands on is.
    """
    frames: dict[str, str | None] = {}

    def frame_of(name: str) -> str | None:
        if name not in frames:
            frames[name] = None  # A graph with errors may have cycles.
            node = outline.nodes[name]
            placing = [link for link in node.links if is_placement(outline, link)]
            if placing:
                frame: str | None = min(
                    placing, key=lambda link: PLACING_PORTS.index(link.port)
                ).source
            else:
                footing = _footing(node)
                frame = footing and frame_of(footing)
            frames[name] = frame
        return frames[name]

    for name in outline.nodes:
        frame_of(name)
    for name in frames:
        if name in surrounding(frames, name):
            frames[name] = None
    return frames


def surrounding(frames: Mapping[str, str | None], name: str) -> list[str]:
    """Return the frames round a card, from the inside out."""
    found: list[str] = []
    outer = frames[name]
    while outer and outer not in found:
        found.append(outer)
        outer = frames[outer]
    return found


def hosts_of(outline: Outline, frames: dict[str, str | None]) -> dict[str, str]:
    """Return the instances that serve just one workload, each with that workload."""
    readers: dict[str, set[str]] = {name: set() for name in outline.nodes}
    for link in outline.links():
        if link.port != AFTER.name:
            readers[link.source].add(link.target)

    hosts = {}
    for name, node in outline.nodes.items():
        served: set[str] = set()
        if _is_a(_main_output(node), _CONFIG):
            served = readers[name]
        elif is_service(node):
            served = {
                each.source for each in node.links if _is_a(outline.entity_of(each), _WORKLOAD)
            }
        if len(served) == 1 and not node.opens:
            [host] = served
            if _is_a(_main_output(outline.nodes[host]), _WORKLOAD) and frames[host] == frames[name]:
                hosts[name] = host
    return hosts


def is_service(node: OutlinedInstance) -> bool:
    return _is_a(_main_output(node), ("k8s.service",))


def _footing(node: OutlinedInstance) -> str | None:
    ports = node.unit.input_ports if node.unit else {}
    can_be_placed = not ports.keys().isdisjoint(PLACING_PORTS)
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
