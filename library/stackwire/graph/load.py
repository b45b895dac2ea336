"""Finds a graph's file and reads it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import PathLike
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.catalogue.definitions import Definition
from stackwire.contract.errors import GraphError, Invalid, Problem, suggest
from stackwire.contract.model import Model
from stackwire.document.files import TextError, read_text
from stackwire.document.nodes import Scalar, YamlMap, YamlNode, parse
from stackwire.graph.assembly import EnvironmentBuilder, ExternalVars
from stackwire.graph.check.review import review
from stackwire.graph.expand.composites import load_yaml_composites
from stackwire.graph.expand.variables import declared_vars, refuse_secret_vars
from stackwire.graph.link.linker import GraphLoader, Origin
from stackwire.graph.model import (
    DEFAULT_ENVIRONMENT,
    FORMAT,
    Graph,
    catalogue_of,
    graph_metadata_of,
)
from stackwire.graph.read.environments import Environment, Environments, section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import (
    GRAPH_KEYS,
    INSTANCE_KEYS,
    MAX_NESTING,
    TooLarge,
    checked_keys,
)
from stackwire.graph.read.source import GraphSource, load_modules, load_sources

# MERGED stackwire.graph.check: Turns a document into a graph, or into the list of everything that is wrong with it.


_TOP = SourceLocation("the graph")


class GraphFile:
    """A graph's document. What all its environments share is read and checked once."""

    def __init__(
        self,
        reader: Reader,
        document: YamlNode,
        path: Path,
        catalogue: Catalogue,
        open_graph: GraphLoader,
        text: Callable[[], str],
    ) -> None:
        root = reader.mapping(document, _TOP)
        number = _format_of(reader, root)
        checked_keys(reader, root, _TOP, GRAPH_KEYS, number)
        self._reader = reader
        self._open_graph = open_graph
        has_all_units = add_own_units(reader, root, path.parent, catalogue)
        self._source = GraphSource(root, path, number, catalogue, has_all_units, text)
        self._vars = declared_vars(reader, root)
        entries = reader.mapping(root.get("instances"), SourceLocation() / "instances")
        spots = {
            name: SourceLocation.of_instance(name, key.line) for name, key in entries.keys.items()
        }
        self._instances = {
            name: (spot, checked_keys(reader, entries.values[name], spot, INSTANCE_KEYS, number))
            for name, spot in spots.items()
        }
        self._environments = Environments(reader, root, number, self._instances)

    def graph(self, name: str, given: Mapping[str, str], *, checks_all: bool = True) -> Graph:
        """Return one environment's graph. Raises with its problems, and those of the others."""
        self._check_given(given)
        sections = [section(each.own, "vars") for each in self._environments.declared]
        refuse_secret_vars(self._reader, self._source.root, [self._vars, *sections], given)
        wanted = self._environments.find(name)
        known = [self._environments.find(DEFAULT_ENVIRONMENT), *self._environments.declared]
        others = [each for each in known if checks_all and each.key != wanted.key]
        problems = list(self._reader.problems)
        read: dict[str, tuple[Graph, Mapping[str, Origin]]] = {}
        # The default one is first, so that what all share is not said to be any one's.
        for environment in sorted(
            [wanted, *others], key=lambda each: each.key != DEFAULT_ENVIRONMENT
        ):
            if environment.key not in read:
                outside = ExternalVars(given, {}) if environment is wanted else None
                graph, origins, found = self._read(environment, outside, problems)
                read[environment.key] = graph, origins
                problems += found
        if problems:
            raise GraphError(problems)
        graph = read[wanted.key][0]
        if DEFAULT_ENVIRONMENT in read:
            graph = _with_real_overrides(graph, read[DEFAULT_ENVIRONMENT][0])
        again = partial(self._read_again, graph, wanted)
        particulars = replace(
            graph_metadata_of(graph),
            backends={key: each.backend for key, (each, _) in read.items()},
            with_deployed_vars=lambda deployed: again(ExternalVars(given, deployed)),
            with_earlier_vars=lambda earlier: again(ExternalVars({}, earlier, is_replayed=True)),
        )
        reviewed = cache(partial(review, self._reader, read))
        return replace(graph, _metadata=particulars, _review=reviewed)

    def replayed(self, name: str, outside_vars: Mapping[str, str]) -> Graph:
        """Return one environment's graph, with the vars that an earlier run of it was given."""
        outside = ExternalVars({}, outside_vars, is_replayed=True)
        graph, _, problems = self._read(self._environments.find(name), outside, ())
        if problems or self._reader.problems:
            raise GraphError([*self._reader.problems, *problems])
        return graph

    def _read_again(self, earlier: Graph, environment: Environment, outside: ExternalVars) -> Graph:
        graph, _, problems = self._read(environment, outside, ())
        if problems:
            raise GraphError(problems)
        overridden = graph_metadata_of(earlier).overridden
        return replace(graph, _metadata=replace(graph_metadata_of(graph), overridden=overridden))

    def _read(
        self, environment: Environment, outside: ExternalVars | None, known: Iterable[Problem]
    ) -> tuple[Graph, Mapping[str, Origin], list[Problem]]:
        """Return an environment's graph, where its instances are written, and its new problems."""
        reader = self._reader.fork()
        try:
            maker = EnvironmentBuilder(self._source, reader, environment, outside)
            graph = maker.read(self._instances, self._open_graph)
        except TooLarge as limit:
            raise _limit_error(self._reader, limit) from None
        problems = _new_problems(reader.problems, known)
        if self._source.format > 1 and environment.key != DEFAULT_ENVIRONMENT:
            problems = [
                replace(each, cause=f"{each.cause} (in {environment.key})") for each in problems
            ]
        return graph, maker.origins, problems

    def _check_given(self, given: Mapping[str, str]) -> None:
        for name in given.keys() - self._vars.keys.keys():
            remedy = (
                suggest(name, self._vars.keys) if self._vars.keys else "Declare it under `vars:`."
            )
            self._reader.reject(
                Invalid(f"there is no var {name!r}", remedy), SourceLocation(line=self._vars.line)
            )


def add_own_units(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the graph's `modules`, `sources` and `units`. Returns whether all loaded."""
    has_modules = load_modules(reader, root, folder, catalogue)
    has_sources = load_sources(reader, root, folder, catalogue)
    try:
        return load_yaml_composites(reader, root, folder, catalogue) and has_modules and has_sources
    except TooLarge as limit:
        raise _limit_error(reader, limit) from None


def _limit_error(reader: Reader, limit: TooLarge) -> GraphError:
    reader.report(SourceLocation(line=limit.line), limit.cause, limit.remedy)
    return GraphError(reader.problems)


def _new_problems(problems: Iterable[Problem], known: Iterable[Problem]) -> list[Problem]:
    """Return each mistake once, however many environments and members of a loop it shows in."""

    def mistake(problem: Problem) -> object:
        return problem.file, problem.line, problem.instance, problem.path, problem.detail

    seen = set(map(mistake, known))
    firsts = {mistake(each): each for each in reversed(list(problems))}
    return [problem for key, problem in firsts.items() if key not in seen]


def _with_real_overrides(graph: Graph, default: Graph) -> Graph:
    """Count no instance as overridden whose args are those that it has anyway."""
    particulars = graph_metadata_of(graph)

    def is_as_usual(name: str) -> bool:
        own = graph.declared.get(name) or graph.instances.get(name)
        usual = default.declared.get(name) or default.instances.get(name)
        return bool(own and usual and own.args == usual.args)

    overridden = frozenset(name for name in particulars.overridden if not is_as_usual(name))
    return replace(graph, _metadata=replace(particulars, overridden=overridden))


def _format_of(reader: Reader, root: YamlMap) -> int:
    node = root.get("format")
    text = node.text if isinstance(node, Scalar) else ""
    spot = (SourceLocation() / "format").on((node or root).line)
    if re.fullmatch(r"[0-9]{1,9}", text) and int(text) > FORMAT:
        reader.problems.clear()  # By the rules of a newer format, the rest may be right.
        cause = f"format {text} is newer than this Stackwire reads"
        reader.report(spot, cause, "Upgrade Stackwire.")
        raise GraphError(reader.problems)
    if "apiVersion" in root.values:
        cause = "this is a Kubernetes manifest, not a graph"
        reader.report(_TOP.on(root.line), cause, "See `stackwire init`.")
        raise GraphError(reader.problems)
    if text in ("1", "2"):
        return int(text)
    cause = "the format is not known" if node else "the format is not stated"
    reader.report(spot, cause, f"Begin the file with `format: {FORMAT}`.")
    return FORMAT


# MERGED stackwire.graph.load: Finds a graph's file and reads it.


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
    except TextError as error:
        problem = Problem(str(file), error.line, error.cause, error.remedy, detail=error.cause)
        raise GraphError([problem]) from None


def _parsed(text: str, file: Path, exporters: ExporterGraphs) -> GraphFile:
    faults: list[TextError] = []
    documents = parse(text, faults)
    if not documents:
        raise TextError(1, "the file is empty", "Start a graph with `stackwire init DIR`.")
    if len(documents) > 1:
        remedy = "Keep one graph to a file."
        faults.append(TextError(documents[1].line, "a second document starts here", remedy))
    reader = Reader(str(file))
    for fault in faults:
        reader.report(SourceLocation(line=fault.line), fault.cause, fault.remedy)
    return GraphFile(reader, documents[0], file.absolute(), Catalogue(), exporters, lambda: text)


# MERGED stackwire.graph.replay: Reads a graph again as it once was, from a copy of its texts.


class GraphTexts(Model):
    """What a graph is read from, apart from its units' code and definitions."""

    document: str
    composites: dict[str, str]
    """By their paths from the graph's folder."""
    outside_vars: dict[str, str]


def texts_of(graph: Graph) -> GraphTexts:
    folder = graph.path.parent.resolve()
    composites = catalogue_of(graph).composite_texts
    return GraphTexts(
        document=graph_metadata_of(graph).text(),
        composites={os.path.relpath(path, folder): text for path, text in composites.items()},
        outside_vars=dict(graph_metadata_of(graph).outside_vars),
    )


def load_from_texts(texts: GraphTexts, generated: dict[str, Definition], present: Graph) -> Graph:
    """Return the graph that these texts gave. Its Python units are those of the present one."""
    folder = present.path.parent
    composites = {(folder / name).resolve(): text for name, text in texts.composites.items()}
    catalogue = catalogue_of(present).for_revision(generated, composites)
    [root] = parse(texts.document, [])
    assert isinstance(root, YamlMap)
    for in_the_catalogue in ("modules", "sources"):
        root.values.pop(in_the_catalogue, None)
        root.keys.pop(in_the_catalogue, None)
    reader = Reader(f"<{present.path.name}, as it was>")
    exporters = ExporterGraphs((present.path,))
    file = GraphFile(reader, root, present.path, catalogue, exporters, lambda: texts.document)
    return file.replayed(present.environment, texts.outside_vars)
