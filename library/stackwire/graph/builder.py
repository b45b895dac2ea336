"""Builds a graph in Python. It passes the same checks as a file."""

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
    """Collects instances. State and secrets are kept in `folder`, as if `graph.yaml` lay there.

    For example:

        builder = GraphBuilder("hello", folder="deploy")
        found = builder.add("cluster", ExistingClusterUnit)
        inputs = WorkloadUnit.Inputs(cluster=found.cluster)
        builder.add("web", WorkloadUnit, WorkloadUnit.Args(image="nginx"), inputs)
        graph = builder.build()

    With `format=2`, texts may hold expressions, and a field of an output is one:
    `f"http://{api.service.name}"`.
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
        """Add an instance.

        Its outputs are references, which a type checker holds to their entities' types.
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
        """Merge these into the graph, each as the file has that key. Outputs stand for wires.

        For example:

            builder.extend(vars={"size": 2}, exports={"api": api.service})
            builder.extend(instances={"api": {"args": {"replicas": "${{ vars.size }}"}}})
        """
        written = map_wires(sections, lambda each: str(each) if isinstance(each, Wire) else each)
        self._document = _merged(self._document, _without_secrets(as_written(written)))

    def build(
        self, environment: str = DEFAULT_ENVIRONMENT, *, vars: Mapping[str, str] | None = None
    ) -> Graph:
        """Check the graph. Raises `GraphError` with every problem."""
        data = {"environments": {environment: None}} | self._document
        document = from_data(data)
        text = partial(document_text, data)
        reader = Reader(f"<graph {self._document['name']}>")
        catalogue = self._catalogue.copy()
        exporters = ExporterGraphs((self._path,))
        file = GraphFile(reader, document, self._path, catalogue, exporters, text)
        return file.graph(environment, vars or {})

    def save(self) -> Path:
        """Check the graph, and write it to `graph.yaml` in the folder, over any that is there."""
        self.build()
        write_atomically(self._path, document_text(self._document).encode())
        return self._path


class _Field(str):
    """A `from` expression, whose own fields, keys and indexes are such expressions too."""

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
        raise Invalid("a graph refers to its secrets and never holds them", remedy)
    return written
