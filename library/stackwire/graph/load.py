"""Finds a graph's file and reads it."""

from os import PathLike
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import GraphError, Problem
from stackwire.document.files import BadText, read_text
from stackwire.document.nodes import parse
from stackwire.graph.check import check_graph
from stackwire.graph.model import DEFAULT_ENVIRONMENT, Graph
from stackwire.graph.reader import Reader
from stackwire.graph.spot import Spot

_FILE_NAMES = ("graph.yaml", "graph.yml", "graph.json")


def load(path: str | PathLike[str] = ".", environment: str = DEFAULT_ENVIRONMENT) -> Graph:
    """Read and check a graph file, or the `graph.yaml` in a folder.

    Raises `GraphError` with every problem.
    """
    file = locate(Path(path))
    try:
        return load_text(read_text(file).text, file, environment)
    except BadText as error:
        problem = Problem(str(file), error.line, error.cause, error.remedy, detail=error.cause)
        raise GraphError([problem]) from None


def locate(path: Path) -> Path:
    candidates = [path / name for name in _FILE_NAMES] if path.is_dir() else [path]
    for candidate in candidates:
        if candidate.exists():
            return candidate
    remedy = "Name a graph file or its folder, or start one with `stackwire init DIR`."
    raise GraphError([Problem(str(candidates[0]), 0, "there is no such file", remedy)])


def load_text(text: str, file: Path, environment: str = DEFAULT_ENVIRONMENT) -> Graph:
    faults: list[BadText] = []
    documents = parse(text, faults)
    if not documents:
        raise BadText(1, "the file is empty", "Start a graph with `stackwire init DIR`.")
    if len(documents) > 1:
        faults.append(
            BadText(documents[1].line, "a second document starts here", "Keep one graph to a file.")
        )
    reader = Reader(str(file))
    for fault in faults:
        reader.report(Spot(line=fault.line), fault.cause, fault.remedy)
    return check_graph(reader, documents[0], file.absolute(), environment, Catalogue())
