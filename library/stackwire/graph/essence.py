"""What a graph's text comes to, whatever its names and its spelling. Rewrites are checked by it."""

from pathlib import Path
from typing import Any

from stackwire.contract.wire import VALUE_PORT, Wire, map_wires, wires_in
from stackwire.graph.environments import sample_of
from stackwire.graph.load import load_text
from stackwire.graph.model import Graph, particulars_of
from stackwire.values.tree import to_tree


def essence_of(text: str, path: Path) -> dict[str, Any]:
    """Return all that a plan depends on, for each environment. Raises if the text is invalid."""
    keys = particulars_of(load_text(text, path)).backends
    return {key: _of_graph(load_text(text, path, sample_of(key))) for key in keys}


def _of_graph(graph: Graph) -> Any:
    def by_id(wire: Wire) -> Wire:
        return Wire(graph.instances[wire.instance].id, wire.output)

    instances = {}
    for each in graph.instances.values():
        inputs = map_wires(dict(each.inputs), by_id)
        inputs[VALUE_PORT] = set(wires_in(inputs.get(VALUE_PORT)))
        settings = each.protect, each.timeout
        instances[each.id] = each.unit.unit_type, to_tree(each.args), inputs, settings
    particulars = particulars_of(graph)
    exports = map_wires(dict(particulars.exports), by_id)
    return graph.name, graph.backend, particulars.is_disposable, instances, exports
