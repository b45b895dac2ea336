"""Builds a graph in Python code. The graph passes the same validation as a graph file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, cast

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.shapes import as_written
from stackwire.contract.errors import Invalid
from stackwire.contract.secret import Secret
from stackwire.contract.unit import A, Declaration, I, O, Part, add_part
from stackwire.contract.wire import Wire, map_wires
from stackwire.document.files import write_atomically
from stackwire.document.nodes import from_data
from stackwire.document.writing import document_text
from stackwire.graph.load import ExporterGraphs, GraphFile
from stackwire.graph.model import DEFAULT_ENVIRONMENT, Graph
from stackwire.graph.read.reader import Reader
from stackwire.values.tree import leaves


class GraphBuilder:
    """Builds a graph in Python code instead of YAML.

    State and secrets are kept in `folder`, as if it had a `graph.yaml`. For example:

        builder = GraphBuilder("hello", folder="deploy")
        found = builder.add("cluster", ExistingClusterUnit)
        inputs = WorkloadUnit.Inputs(cluster=found.cluster)
        builder.add("web", WorkloadUnit, WorkloadUnit.Args(image="nginx"), inputs)
        graph = builder.build()

    With `format=2`, strings may contain `${{ }}` expressions, and reading a field of an output
    gives such an expression: `f"http://{api.service.name}"`.
    """

    def __init__(
        self,
        name: str,
        *,
        folder: str | PathLike[str] = ".",
        backend: str | None = None,
        format: Literal[1, 2] = 1,
    ) -> None:
        self._path = Path(folder).absolute() / "graph.yaml"
        self._document: dict[str, Any] = {"format": format, "name": name}
        if backend:
            self._document["backend"] = backend
        self._catalogue = Catalogue()
        self._parts: dict[str, Part] = {}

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
        """Add an instance, and return wires to its outputs for use as other instances' inputs.

        A type checker sees each wire as the entity that it will carry.
        """
        written_args = _without_secrets(as_written(args))
        outputs = add_part(self._parts, name, unit, args, inputs, id)
        part = self._parts[name]
        if part.unit.unit_type not in self._catalogue.types():
            self._catalogue.add(part.unit)
        body = {"unit": part.unit.unit_type, "id": id, "protect": protect, "timeout": timeout}
        body |= {"inputs": map_wires(part.inputs, str), "args": written_args}
        self._document.setdefault("instances", {})[name] = {
            key: value for key, value in body.items() if value
        }
        if self._document["format"] == 1:
            return outputs
        readable: dict[str, Any] = {port: _ReadableWire(name, port) for port, _ in outputs}
        return cast(O, part.unit.Outputs.model_construct(None, **readable))

    def extend(self, **sections: Any) -> None:
        """Merge top-level sections into the graph, each written as it would be in a graph file.

        An output that `add` returned can be used wherever the file takes a wire. For example:

            builder.extend(vars={"size": 2}, exports={"api": api.service})
            builder.extend(instances={"api": {"args": {"replicas": "${{ vars.size }}"}}})
        """
        written = map_wires(sections, lambda leaf: str(leaf) if isinstance(leaf, Wire) else leaf)
        self._document = _merged(self._document, _without_secrets(as_written(written)))

    def build(
        self, environment: str = DEFAULT_ENVIRONMENT, *, vars: Mapping[str, str] | None = None
    ) -> Graph:
        """Validate and return the graph. Raises `GraphError` with every problem."""
        data = {"environments": {environment: None}} | self._document
        document = from_data(data)
        text = partial(document_text, data)
        reader = Reader(f"<graph {self._document['name']}>")
        catalogue = self._catalogue.copy()
        exporters = ExporterGraphs((self._path,))
        file = GraphFile(reader, document, self._path, catalogue, exporters, text)
        return file.graph(environment, vars or {})

    def save(self) -> Path:
        """Validate the graph, and write or overwrite `graph.yaml` in the builder's folder."""
        self.build()
        write_atomically(self._path, document_text(self._document).encode())
        return self._path


class _Field(str):
    """A `${{ from.… }}` expression. Reading an attribute or an index gives a longer expression."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return super().__getitem__(key)
        step = f".{key}" if str(key).isidentifier() else f"[{key!r}]"
        return _Field(f"{self.removesuffix('}}')}{step}}}}}")


@dataclass(frozen=True)
class _ReadableWire(Wire):
    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole(), name)

    def __getitem__(self, key: str | int) -> Any:
        return self._whole()[key]

    def _whole(self) -> _Field:
        return _Field(f"${{{{from.{self}}}}}")


def _merged(base: Any, more: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(more, dict)):
        return more
    return base | {key: _merged(base.get(key), value) for key, value in more.items()}


def _without_secrets(written: Any) -> Any:
    if any(isinstance(leaf, Secret) for leaf in leaves(written)):
        remedy = "Use Secret.stored(NAME), Secret.from_env(NAME) or Secret.from_file(PATH)."
        raise Invalid("a graph can hold only references to secrets, not their values", remedy)
    return written
