"""Which instances a command is about."""

from __future__ import annotations

from collections.abc import Collection

import networkx as nx

from stackwire_engine.session import Session


def with_descendants(dag: nx.DiGraph[str], nodes: Collection[str]) -> set[str]:
    return {*nodes, *(each for node in nodes if node in dag for each in nx.descendants(dag, node))}


def to_run(session: Session, only: Collection[str], dependents: bool) -> nx.DiGraph[str]:
    """The named instances and all that they need, or else the whole graph."""
    if not only:
        return session.dag.copy()
    wanted = session.ids(only) & session.instances.keys()
    if dependents:
        wanted = with_descendants(session.dag, wanted)
    return restricted(session.dag, with_descendants(session.dag.reverse(copy=False), wanted))


def as_deployed(session: Session) -> nx.DiGraph[str]:
    """The edges that the state records, which hold whatever has become of the file."""
    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_nodes_from(each for each in (*session.instances, *session.departed()) if each in session.store.checkpoints)
    # A wire that was turned round in a run that did not finish leaves edges both ways. The newer wins.
    for instance_id, record in sorted(session.store.records.items(), key=lambda item: -item[1].intent.serial):
        for source in record.holdings.depends_on:
            if source in dag and not nx.has_path(dag, instance_id, source):
                dag.add_edge(source, instance_id)
    return dag


def restricted(dag: nx.DiGraph[str], nodes: Collection[str]) -> nx.DiGraph[str]:
    """Unlike `subgraph`, this keeps the order of the nodes."""
    smaller = dag.copy()
    smaller.remove_nodes_from([node for node in dag if node not in nodes])
    return smaller
