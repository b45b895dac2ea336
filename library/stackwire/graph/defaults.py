"""Gives the `defaults` to the instances that do not say otherwise."""

from collections.abc import Sequence

from stackwire.contract.errors import Invalid, suggest
from stackwire.document.nodes import YamlMap
from stackwire.graph.dag import Dag, with_ancestors
from stackwire.graph.entries import Entry
from stackwire.graph.neighbours import Neighbours
from stackwire.graph.reader import Reader
from stackwire.graph.settings import InstanceSettings, settings_in
from stackwire.graph.spot import Spot
from stackwire.graph.wiring import Given, ports_of, source_names

# Any one of these inputs says where an instance's objects go. The first is the most exact.
_PLACING = ("existing", "namespace", "cluster")


def apply_defaults(
    reader: Reader, defaults: YamlMap, entries: Sequence[Entry], neighbours: Neighbours, dag: Dag
) -> None:
    """Add the defaults to the entries, and their wires to the DAG.

    A wire's source and all that comes before it get no such wire, which would close a cycle.
    """
    settings = settings_in(defaults, InstanceSettings)
    for entry in entries if settings.values else ():
        own = entry.settings
        entry.settings = YamlMap(settings.values | own.values, settings.keys | own.keys)
    inputs = reader.mapping(defaults.get("inputs"), Spot() / "defaults" / "inputs")
    _check_ports(reader, inputs, entries)
    for port in sorted(inputs.values, key=_rank):
        node = inputs.values[port]
        sources = neighbours.meant_by(source_names(node))
        earlier = with_ancestors(dag, sources)
        for entry in entries:
            if entry.name not in earlier and _lacks(entry, port):
                entry.inputs[port] = Given(node, neighbours, is_default=True)
                dag.add_edges_from((source, entry.name) for source in sources if entry.name)


def _rank(port: str) -> int:
    return _PLACING.index(port) if port in _PLACING else len(_PLACING)


def _lacks(entry: Entry, port: str) -> bool:
    if entry.unit is None or port not in ports_of(entry.unit) or port in entry.inputs:
        return False
    if port not in _PLACING or entry.unit.input_ports[port].required:
        return True
    given = (entry.inputs.get(each) for each in _PLACING)
    is_wired = any(isinstance(each, Given) and not each.node.is_null for each in given)
    is_named = port == "namespace" and isinstance(entry.args, YamlMap) and entry.args.get(port)
    return not (is_wired or is_named)


def _check_ports(reader: Reader, inputs: YamlMap, entries: Sequence[Entry]) -> None:
    """Report a default that no instance could take."""
    ports = {port for each in entries if each.unit for port in ports_of(each.unit)}
    for port, key in inputs.keys.items():
        if port not in ports and port not in _PLACING and all(each.unit for each in entries):
            fault = Invalid(f"no instance has the input {port!r}", suggest(port, ports))
            reader.reject(fault, (Spot() / "defaults" / "inputs").on(key.line))
