"""The entities that instances yield, as their units' `Outputs`."""

from collections.abc import Mapping

from stackwire import Graph, Outputs
from stackwire.contract.imported import ImportUnit
from stackwire.graph.model import catalogue_of
from stackwire.values.tree import Tree, from_tree
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec


def deployed_outputs(session: Session, *, show_secrets: bool) -> dict[str, Outputs]:
    """Return the outputs that the state holds, by name."""
    key = (lambda: session.key) if show_secrets else None
    trees = {}
    for instance in session.instances.values():
        completion = session.completion(instance.id)
        if completion and completion.spec.unit == instance.unit.unit_type:
            trees[instance.name] = codec.decode(completion.outputs, key)
    return typed_outputs(session.graph, trees)


def typed_outputs(graph: Graph, trees: Mapping[str, Tree]) -> dict[str, Outputs]:
    """Return these instances' outputs, and those of each composite whose children they cover."""
    folders = catalogue_of(graph).folders
    typed = {
        name: from_tree(graph.instances[name].unit.Outputs, tree, folders)
        for name, tree in trees.items()
        if graph.instances[name].unit is not ImportUnit
    }
    for name, composite in graph.declared.items():
        ports = {wire.output: to for wire, to in graph.exports.items() if wire.instance == name}
        sources = {port: to for port, to in ports.items() if to}
        if ports and all(to.instance in typed for to in sources.values()):
            values = {port: getattr(typed[to.instance], to.output) for port, to in sources.items()}
            typed[name] = composite.unit.Outputs(**values)
    return typed
