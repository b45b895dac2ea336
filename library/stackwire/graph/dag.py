"""Operations on dependency graphs: networkx `DiGraph`s with edges from earlier to later nodes.

Only this module imports networkx, and it does so lazily, so `--help` and workers never load it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import networkx as nx

Dag: TypeAlias = "nx.DiGraph[str]"
Edge = tuple[str, str]


def dag_of(nodes: Iterable[str], edges: Iterable[Edge] = ()) -> Dag:
    """Return a directed graph whose nodes keep the order in which they are given."""
    import networkx as nx

    dag: Dag = nx.DiGraph()
    dag.add_nodes_from(nodes)
    dag.add_edges_from(edges)
    return dag


def relabelled(dag: Dag, labels: Mapping[str, str]) -> Dag:
    """Return a copy of the DAG with its nodes renamed according to `labels`."""
    import networkx as nx

    copy: Dag = nx.relabel_nodes(dag, dict(labels))
    return copy


def in_order(dag: Dag) -> list[str]:
    """Return the nodes in topological order, with ties in the order that the nodes were added."""
    import networkx as nx

    position = {node: index for index, node in enumerate(dag)}
    return list(nx.lexicographical_topological_sort(dag, position.__getitem__))


def restricted(dag: Dag, nodes: Iterable[str]) -> Dag:
    """Return a copy of the DAG with only these nodes. Unlike a subgraph, it keeps their order."""
    copy = dag.copy()
    copy.remove_nodes_from(set(dag) - set(nodes))
    return copy


def with_descendants(dag: Dag, nodes: Collection[str]) -> set[str]:
    """Return these nodes, and every node that depends on them directly or indirectly."""
    import networkx as nx

    layers = nx.bfs_layers(dag, [node for node in nodes if node in dag])
    return {*nodes, *(node for layer in layers for node in layer)}


def with_ancestors(dag: Dag, nodes: Collection[str]) -> set[str]:
    """Return these nodes, and every node that they depend on directly or indirectly."""
    return with_descendants(dag.reverse(copy=False), nodes)


def with_edges(dag: Dag, edges: Iterable[Edge]) -> Dag:
    """Return a copy of the DAG with more edges, skipping any with an unknown node or a cycle."""
    import networkx as nx

    copy = dag.copy()
    for first, then in edges:
        if first in copy and then in copy and not nx.has_path(copy, then, first):
            copy.add_edge(first, then)
    return copy


def shortest_path(dag: Dag, start: str, end: str) -> list[str]:
    import networkx as nx

    return list(nx.shortest_path(dag, start, end))


def cycles(graph: Dag) -> Iterator[list[str]]:
    """Yield one cycle for each strongly connected component, starting at its earliest node."""
    import networkx as nx

    position = {node: index for index, node in enumerate(graph)}
    for component in nx.strongly_connected_components(graph):
        first = min(component, key=position.__getitem__)
        if len(component) > 1 or graph.has_edge(first, first):
            yield [edge[0] for edge in nx.find_cycle(graph.subgraph(component), first)]
