"""What comes before what. A DAG is networkx's `DiGraph`, with edges from earlier to later.

Only this module imports networkx, and only when first asked: `--help` and workers never do.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import networkx as nx

Dag: TypeAlias = "nx.DiGraph[str]"
Edge = tuple[str, str]


def dag_of(nodes: Iterable[str], edges: Iterable[Edge] = ()) -> Dag:
    """Return a graph whose nodes keep the order in which they are given."""
    import networkx as nx

    dag: Dag = nx.DiGraph()
    dag.add_nodes_from(nodes)
    dag.add_edges_from(edges)
    return dag


def relabelled(dag: Dag, labels: Mapping[str, str]) -> Dag:
    """Return a copy whose nodes have other names."""
    import networkx as nx

    copy: Dag = nx.relabel_nodes(dag, dict(labels))
    return copy


def frozen(dag: Dag) -> Dag:
    """Return a copy that cannot be changed."""
    import networkx as nx

    return nx.freeze(dag.copy())  # type: ignore[no-any-return]


def in_order(dag: Dag) -> list[str]:
    """Return the nodes, earlier before later, and otherwise in the order that they were given."""
    import networkx as nx

    position = {node: index for index, node in enumerate(dag)}
    return list(nx.lexicographical_topological_sort(dag, position.__getitem__))


def restricted(dag: Dag, nodes: Iterable[str]) -> Dag:
    """Return a copy with only these nodes. Unlike a subgraph, it keeps their order."""
    copy = dag.copy()
    copy.remove_nodes_from(set(dag) - set(nodes))
    return copy


def with_descendants(dag: Dag, nodes: Collection[str]) -> set[str]:
    """Return these nodes, and all that come after them."""
    import networkx as nx

    layers = nx.bfs_layers(dag, [node for node in nodes if node in dag])
    return {*nodes, *(node for layer in layers for node in layer)}


def with_ancestors(dag: Dag, nodes: Collection[str]) -> set[str]:
    """Return these nodes, and all that come before them."""
    return with_descendants(dag.reverse(copy=False), nodes)


def with_edges(dag: Dag, edges: Iterable[Edge]) -> Dag:
    """Return a copy with more edges. One that would close a cycle, or lacks an end, is left out."""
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
    """Yield a cycle for each tangle of a graph that may not be a DAG, from its first node."""
    import networkx as nx

    position = {node: index for index, node in enumerate(graph)}
    for tangle in nx.strongly_connected_components(graph):
        first = min(tangle, key=position.__getitem__)
        if len(tangle) > 1 or graph.has_edge(first, first):
            yield [edge[0] for edge in nx.find_cycle(graph.subgraph(tangle), first)]
