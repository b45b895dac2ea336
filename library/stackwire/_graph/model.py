"""A checked graph. If you hold one, its args are valid, its wires fit and it has no cycle."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stackwire._errors import Invalid, suggest
from stackwire._unit import Args, Unit

if TYPE_CHECKING:
    import networkx as nx

FORMAT = 1
DEFAULT_ENVIRONMENT = "default"
SANDBOX_ENVIRONMENT = "sandbox"


class Wire(NamedTuple):
    instance: str
    output: str

    def __str__(self) -> str:
        return f"{self.instance}.{self.output}"


Wiring = Wire | list[Wire] | dict[str, Wire]


@dataclass(frozen=True)
class Instance:
    name: str
    id: str
    unit: type[Unit]
    args: Args
    inputs: Mapping[str, Wiring]
    protect: bool
    timeout: int

    def wires(self) -> Iterator[Wire]:
        for wiring in self.inputs.values():
            if isinstance(wiring, Wire):
                yield wiring
            else:
                yield from wiring.values() if isinstance(wiring, dict) else wiring


@dataclass(frozen=True)
class Graph:
    """The instances of one environment, with its overrides applied."""

    name: str
    path: Path
    """The graph's file. State, secrets and relative paths are found beside it."""
    environment: str
    backend: str | None
    instances: Mapping[str, Instance]

    def instance(self, name: str) -> Instance:
        if name not in self.instances:
            raise Invalid(f"the graph has no instance {name!r}", suggest(name, self.instances))
        return self.instances[name]

    @cached_property
    def dag(self) -> nx.DiGraph[str]:
        """Instance names, with an edge from each instance to those that read it."""
        import networkx as nx  # Slow to import, and `--help` never needs it.

        dag: nx.DiGraph[str] = nx.DiGraph()
        dag.add_nodes_from(self.instances)
        dag.add_edges_from(
            (wire.instance, name) for name, instance in self.instances.items() for wire in instance.wires()
        )
        return dag
