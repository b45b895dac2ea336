"""Finds a graph's file and reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import GraphError, Invalid, Problem
from stackwire.document.files import BadText, read_text
from stackwire.document.nodes import parse
from stackwire.graph.check import GraphFile
from stackwire.graph.limits import MAX_NESTING
from stackwire.graph.model import DEFAULT_ENVIRONMENT, Graph
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot

_FILE_NAMES = ("graph.yaml", "graph.yml", "graph.json")


def load(
    path: str | PathLike[str] = ".",
    environment: str = DEFAULT_ENVIRONMENT,
    *,
    vars: Mapping[str, str] | None = None,
) -> Graph:
    """Read and check a graph file, or the `graph.yaml` in a folder.

    `vars` are as `--var` gives them. Raises `GraphError` with every problem.
    """
    file = locate(Path(path))
    return _opened(file, ExporterGraphs((file,))).graph(environment, vars or {})


def locate(path: Path) -> Path:
    candidates = [path / name for name in _FILE_NAMES] if path.is_dir() else [path]
    for candidate in candidates:
        if candidate.exists():
            return candidate
    remedy = "Name a graph file or its folder, or start one with `stackwire init DIR`."
    raise GraphError([Problem(str(candidates[0]), 0, "there is no such file", remedy)])


def load_text(
    text: str,
    file: Path,
    environment: str = DEFAULT_ENVIRONMENT,
    vars: Mapping[str, str] | None = None,
) -> Graph:
    return _parsed(text, file, ExporterGraphs((file,))).graph(environment, vars or {})


@dataclass(frozen=True)
class ExporterGraphs:
    """Reads the graphs that one imports from, each once for an environment."""

    readers: tuple[Path, ...]
    """The files that have led here. The last is the one that imports."""
    _graphs: dict[tuple[Path, str], Graph] = field(default_factory=dict)

    def __call__(self, path: str, environment: str) -> Graph:
        file = locate(self.readers[-1].parent / Path(path).expanduser()).resolve()
        chain = [*(each.resolve() for each in self.readers), file]
        if file in chain[:-1]:
            cycle = " → ".join(each.parent.name for each in chain[chain.index(file) :])
            raise Invalid(f"the imports form a cycle: {cycle}", "Remove one of them.")
        if len(chain) > MAX_NESTING:
            raise Invalid(f"imports lead through more than {MAX_NESTING} graphs", "Use fewer.")
        if (file, environment) not in self._graphs:
            opened = _opened(file, replace(self, readers=(*self.readers, file)))
            self._graphs[file, environment] = opened.graph(environment, {}, checks_all=False)
        return self._graphs[file, environment]


def _opened(file: Path, exporters: ExporterGraphs) -> GraphFile:
    try:
        return _parsed(read_text(file).text, file, exporters)
    except BadText as error:
        problem = Problem(str(file), error.line, error.cause, error.remedy, detail=error.cause)
        raise GraphError([problem]) from None


def _parsed(text: str, file: Path, exporters: ExporterGraphs) -> GraphFile:
    faults: list[BadText] = []
    documents = parse(text, faults)
    if not documents:
        raise BadText(1, "the file is empty", "Start a graph with `stackwire init DIR`.")
    if len(documents) > 1:
        remedy = "Keep one graph to a file."
        faults.append(BadText(documents[1].line, "a second document starts here", remedy))
    reader = Reader(str(file))
    for fault in faults:
        reader.report(Spot(line=fault.line), fault.cause, fault.remedy)
    return GraphFile(reader, documents[0], file.absolute(), Catalogue(), exporters, lambda: text)
