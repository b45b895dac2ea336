"""Builds a graph in Python. It passes the same checks as a file."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.shapes import FixedValues, RecordField, RecordOf
from stackwire.contract.composite import A, Declaration, I, O, Part, add_part
from stackwire.contract.errors import Invalid
from stackwire.contract.secret import Secret
from stackwire.contract.wire import map_wires
from stackwire.document.files import write_atomically
from stackwire.document.nodes import from_data
from stackwire.document.writing import document_text
from stackwire.graph.check import check_graph
from stackwire.graph.model import DEFAULT_ENVIRONMENT, FORMAT, Graph
from stackwire.graph.reader import Reader
from stackwire.values.tree import to_tree


class GraphBuilder:
    """Collects instances. State and secrets are kept in `folder`, as if `graph.yaml` lay there.

    builder = GraphBuilder("hello", folder="deploy")
    found = builder.add("cluster", ExistingClusterUnit)
    inputs = WorkloadUnit.Inputs(cluster=found.cluster)
    builder.add("web", WorkloadUnit, WorkloadUnit.Args(image="nginx"), inputs)
    graph = builder.build()
    """

    def __init__(
        self, name: str, *, folder: str | PathLike[str] = ".", backend: str | None = None
    ) -> None:
        self._path = Path(folder).absolute() / "graph.yaml"
        self._header = {"format": FORMAT, "name": name} | ({"backend": backend} if backend else {})
        self._catalogue = Catalogue()
        self._parts: dict[str, Part] = {}
        self._instances: dict[str, Any] = {}

    def add(
        self,
        name: str,
        unit: type[Declaration[A, I, O]],
        args: A | None = None,
        inputs: I | None = None,
        *,
        id: str | None = None,
        protect: bool = False,
        timeout: int | None = None,
    ) -> O:
        """Add an instance.

        Its outputs are references, which a type checker holds to their entities' types.
        """
        written_args = as_written(args)
        outputs = add_part(self._parts, name, unit, args, inputs, id)
        part = self._parts[name]
        if part.unit.unit_type not in self._catalogue.types():
            self._catalogue.add(part.unit)
        body = {"unit": part.unit.unit_type, "id": id, "protect": protect, "timeout": timeout}
        body |= {"inputs": map_wires(part.inputs, str), "args": written_args}
        self._instances[name] = {key: value for key, value in body.items() if value}
        return outputs

    def build(self, environment: str = DEFAULT_ENVIRONMENT) -> Graph:
        """Check the graph. Raises `GraphError` with every problem."""
        document = self._header | {
            "instances": self._instances,
            "environments": {environment: None},
        }
        return check_graph(
            Reader(f"<graph {self._header['name']}>"),
            from_data(document),
            self._path,
            environment,
            self._catalogue,
        )

    def save(self) -> Path:
        """Check the graph, and write it to `graph.yaml` in the folder, in place of any that is
        there.
        """
        self.build()
        write_atomically(
            self._path, document_text(self._header | {"instances": self._instances}).encode()
        )
        return self._path


def as_written(value: object) -> Any:
    """Return what a graph file would hold for this value."""
    if isinstance(value, BaseModel):
        return _fields_as_written(value)
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(item) for item in value]
    if isinstance(value, Secret):
        if value.source is None:
            remedy = "Use Secret.stored(NAME), Secret.from_env(NAME) or Secret.from_file(PATH)."
            raise Invalid("a graph refers to its secrets and never holds them", remedy)
        return {value.source.kind: value.source.name}
    return str(value) if isinstance(value, Path) else to_tree(value)


def _fields_as_written(model: BaseModel) -> Any:
    if model.__pydantic_root_model__:
        return as_written(dict(model)["root"])
    fields = {field.name: field for field in RecordOf(type(model)).fields.values()}
    return {
        fields[name].key if name in fields else name: as_written(value)
        for name, value in model
        if name in model.model_fields_set or (name in fields and _is_tag(fields[name]))
    }


def _is_tag(field: RecordField) -> bool:
    """Whether it has one possible value, which tells its record from others in a union."""
    return isinstance(field.shape, FixedValues) and len(field.shape.values) == 1
