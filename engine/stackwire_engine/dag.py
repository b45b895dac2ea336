"""What comes before what.

Questions of reach go to networkx. It takes as long to import as a run with nothing to do takes in all, so what every
run needs is answered without it.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import networkx as nx


class Dag(Collection[str]):
    """Its nodes keep the order in which they were given."""

    def __init__(self, before: Mapping[str, Iterable[str]]) -> None:
        self.before = {node: list(dict.fromkeys(others)) for node, others in before.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self.before)

    def __len__(self) -> int:
        return len(self.before)

    def __contains__(self, node: object) -> bool:
        return node in self.before

    @cached_property
    def after(self) -> dict[str, list[str]]:
        after: dict[str, list[str]] = {node: [] for node in self}
        for node, others in self.before.items():
            for other in others:
                after[other].append(node)
        return after

    @cached_property
    def in_order(self) -> list[str]:
        """As near to the given order as the edges allow."""
        position = {node: at for at, node in enumerate(self)}
        waiting_for = {node: len(others) for node, others in self.before.items()}
        ready = [(position[node], node) for node, count in waiting_for.items() if not count]
        order = []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for node in self.after[order[-1]]:
                waiting_for[node] -= 1
                if not waiting_for[node]:
                    heapq.heappush(ready, (position[node], node))
        return order

    def reversed(self) -> Dag:
        return Dag(self.after)

    def restricted(self, nodes: Iterable[str]) -> Dag:
        kept = set(nodes)
        return Dag(
            {
                node: filter(kept.__contains__, others)
                for node, others in self.before.items()
                if node in kept
            }
        )

    def with_descendants(self, nodes: Collection[str]) -> set[str]:
        import networkx as nx

        layers = nx.bfs_layers(self._as_networkx(), [node for node in nodes if node in self])
        return {*nodes, *(node for layer in layers for node in layer)}

    def with_edges(self, edges: Iterable[tuple[str, str]]) -> Dag:
        """Each edge leads from the earlier node to the later. One that would close a cycle is left out."""
        import networkx as nx

        graph = self._as_networkx()
        for first, then in edges:
            if first in graph and then in graph and not nx.has_path(graph, then, first):
                graph.add_edge(first, then)
        return Dag(graph.pred)

    def _as_networkx(self) -> nx.DiGraph[str]:
        import networkx as nx

        return nx.DiGraph(self.after)
