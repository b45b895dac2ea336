"""Builds a graph in Python. It passes the same checks as a file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stackwire._errors import Invalid
from stackwire._graph.check import check_graph
from stackwire._graph.model import DEFAULT_ENVIRONMENT, FORMAT, Graph
from stackwire._graph.nodes import from_data
from stackwire._graph.reader import Reader
from stackwire._secret import Secret
from stackwire._tree import to_tree
from stackwire._unit import Args, Unit


class GraphBuilder:
    """Collects instances. State and secrets are kept in `folder`, as if `graph.yaml` lay there.

    builder = GraphBuilder("hello", folder="deploy")
    cluster = builder.add("cluster", ExistingClusterUnit)
    builder.add("web", WorkloadUnit, WorkloadUnit.Args(image="nginx"), inputs={"cluster": cluster})
    graph = builder.build()
    """

    def __init__(self, name: str, *, folder: str | PathLike[str] = ".", backend: str | None = None) -> None:
        self._path = Path(folder).absolute() / "graph.yaml"
        self._instances: dict[str, Any] = {}
        self._document = {"format": FORMAT, "name": name, "backend": backend, "instances": self._instances}

    def add(
        self,
        name: str,
        unit: type[Unit],
        args: Args | None = None,
        *,
        inputs: Mapping[str, str | Sequence[str] | Mapping[str, str]] | None = None,
        id: str | None = None,
        protect: bool = False,
        timeout: int | None = None,
    ) -> str:
        """Add an instance, and return its name for use in wires."""
        if name in self._instances:
            raise Invalid(f"the graph already has an instance {name!r}", "Choose another name.")
        self._instances[name] = {
            "unit": unit.unit_type,
            "args": _as_written(args),
            "inputs": inputs and dict(inputs),
            "id": id,
            "protect": protect,
            "timeout": timeout,
        }
        return name

    def build(self, environment: str = DEFAULT_ENVIRONMENT) -> Graph:
        """Check the graph. Raises `GraphError` with every problem."""
        document = from_data(self._document | {"environments": {environment: None}})
        return check_graph(Reader(f"<graph {self._document['name']}>"), document, self._path, environment)


def _as_written(value: object) -> Any:
    """What a graph file would hold for this value."""
    if isinstance(value, BaseModel):
        return {name: _as_written(field) for name, field in value if name in value.model_fields_set}
    if isinstance(value, dict):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item) for item in value]
    if isinstance(value, Secret):
        if value.source is None:
            remedy = "Use Secret.stored(NAME), Secret.from_env(NAME) or Secret.from_file(PATH)."
            raise Invalid("a graph refers to its secrets and never holds them", remedy)
        return {value.source.kind: value.source.name}
    return to_tree(value)
