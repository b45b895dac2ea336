"""Loads a graph from a file, from text, or from the texts that a revision has stored."""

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
from stackwire.graph.link import GraphLoader, Origin
from stackwire.graph.model import (
    DEFAULT_ENVIRONMENT,
    FORMAT,
    Graph,
    catalogue_of,
    graph_metadata_of,
)
from stackwire.graph.read.environments import Environment, Environments, section
from stackwire.graph.read.reader import Reader, SourceLocation
from stackwire.graph.read.settings import GRAPH_KEYS, INSTANCE_KEYS, MAX_NESTING, TooLarge
from stackwire.graph.read.source import GraphSource, load_modules, load_sources
from stackwire.migrations import graph_file

_TOP = SourceLocation("the graph")

_FILE_NAMES = ("graph.yaml", "graph.yml", "graph.json")


def load(
    path: str | PathLike[str] = ".",
    environment: str = DEFAULT_ENVIRONMENT,
    *,
    vars: Mapping[str, str] | None = None,
) -> Graph:
    """Load and validate a graph file, or the `graph.yaml` in a folder.

    `vars` sets the graph's vars, as `--var` does. Raises `GraphError` with every problem.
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


class GraphFile:
    """A parsed graph file, from which the `Graph` of each environment can be built.

    The parts that all environments share are read and validated once.
    """

    def __init__(
        self,
        reader: Reader,
        document: YamlNode,
        path: Path,
        catalogue: Catalogue,
        load_graph: GraphLoader,
        text: Callable[[], str],
    ) -> None:
        root = reader.mapping(document, _TOP)
        _check_format(reader, root)
        if graph_file.is_format_1(root):
            reader.problems += graph_file.format_2_only_keys(root, reader.files[0])
            root = graph_file.converted(root)
        # Keys that start with x- are a place for anchors, as in Compose files.
        anchors = [key for key in root.keys if key.startswith("x-")]
        reader.mapping(root, _TOP, [*GRAPH_KEYS, *anchors])
        self._reader = reader
        self._load_graph = load_graph
        has_all_units = add_own_units(reader, root, path.parent, catalogue)
        self._source = GraphSource(root, path, catalogue, has_all_units, text)
        self._vars = declared_vars(reader, root)
        entries = reader.mapping(root.get("instances"), SourceLocation() / "instances")
        locations = {
            name: SourceLocation.of_instance(name, key.line) for name, key in entries.keys.items()
        }
        self._instances = {
            name: (location, reader.mapping(entries.values[name], location, INSTANCE_KEYS))
            for name, location in locations.items()
        }
        self._environments = Environments(reader, root, self._instances)

    def graph(self, name: str, given: Mapping[str, str], *, checks_all: bool = True) -> Graph:
        """Return one environment's graph. `given` has the values from `--var`.

        Raises `GraphError` with the problems of all environments, or only of this environment if
        `checks_all` is False.
        """
        self._check_given(given)
        sections = [section(environment.own, "vars") for environment in self._environments.declared]
        refuse_secret_vars(self._reader, self._source.root, [self._vars, *sections], given)
        wanted = self._environments.find(name)
        known = [self._environments.find(DEFAULT_ENVIRONMENT), *self._environments.declared]
        others = [other for other in known if checks_all and other.key != wanted.key]
        problems = list(self._reader.problems)
        read: dict[str, tuple[Graph, Mapping[str, Origin]]] = {}
        # Read the default environment first, so shared problems are not blamed on another one.
        for environment in sorted(
            [wanted, *others], key=lambda other: other.key != DEFAULT_ENVIRONMENT
        ):
            if environment.key not in read:
                external = ExternalVars(given, {}) if environment is wanted else None
                graph, origins, found = self._read(environment, external, problems)
                read[environment.key] = graph, origins
                problems += found
        if problems:
            raise GraphError(problems)
        graph = read[wanted.key][0]
        if DEFAULT_ENVIRONMENT in read:
            graph = _with_real_overrides(graph, read[DEFAULT_ENVIRONMENT][0])
        again = partial(self._read_again, graph, wanted)
        metadata = replace(
            graph_metadata_of(graph),
            backends={key: other.backend for key, (other, _) in read.items()},
            with_deployed_vars=lambda deployed: again(ExternalVars(given, deployed)),
            with_earlier_vars=lambda earlier: again(ExternalVars({}, earlier, is_replayed=True)),
        )
        reviewed = cache(partial(review, self._reader, read))
        return replace(graph, _metadata=metadata, _review=reviewed)

    def replayed(self, name: str, outside_vars: Mapping[str, str]) -> Graph:
        """Return one environment's graph, with exactly the var values that an earlier run had."""
        external = ExternalVars({}, outside_vars, is_replayed=True)
        graph, _, problems = self._read(self._environments.find(name), external, ())
        if problems or self._reader.problems:
            raise GraphError([*self._reader.problems, *problems])
        return graph

    def _read_again(
        self, earlier: Graph, environment: Environment, external: ExternalVars
    ) -> Graph:
        graph, _, problems = self._read(environment, external, ())
        if problems:
            raise GraphError(problems)
        overridden = graph_metadata_of(earlier).overridden
        return replace(graph, _metadata=replace(graph_metadata_of(graph), overridden=overridden))

    def _read(
        self, environment: Environment, external: ExternalVars | None, known: Iterable[Problem]
    ) -> tuple[Graph, Mapping[str, Origin], list[Problem]]:
        """Build an environment's graph. Also return its instances' origins, and new problems."""
        reader = self._reader.fork()
        try:
            builder = EnvironmentBuilder(self._source, reader, environment, external)
            graph = builder.read(self._instances, self._load_graph)
        except TooLarge as limit:
            raise _limit_error(self._reader, limit) from None
        problems = _new_problems(reader.problems, known)
        if environment.key != DEFAULT_ENVIRONMENT:
            problems = [
                replace(problem, cause=f"{problem.cause} (in {environment.key})")
                for problem in problems
            ]
        return graph, builder.origins, problems

    def _check_given(self, given: Mapping[str, str]) -> None:
        for name in given.keys() - self._vars.keys.keys():
            remedy = (
                suggest(name, self._vars.keys)
                if self._vars.keys
                else "Declare the var under `vars:`."
            )
            self._reader.reject(
                Invalid(f"there is no var {name!r}", remedy), SourceLocation(line=self._vars.line)
            )


def add_own_units(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the graph's `modules`, `sources` and `units` to the catalogue. True if all loaded."""
    has_modules = load_modules(reader, root, folder, catalogue)
    has_sources = load_sources(reader, root, folder, catalogue)
    try:
        return load_yaml_composites(reader, root, folder, catalogue) and has_modules and has_sources
    except TooLarge as limit:
        raise _limit_error(reader, limit) from None


@dataclass(frozen=True)
class ExporterGraphs:
    """Loads the graphs that a graph imports from, and caches each by file and environment."""

    readers: tuple[Path, ...]
    """The chain of graph files whose imports have led here. The last file is the importer."""
    _graphs: dict[tuple[Path, str], Graph] = field(default_factory=dict)

    def __call__(self, path: str, environment: str) -> Graph:
        file = locate(self.readers[-1].parent / Path(path).expanduser()).resolve()
        chain = [*(reader.resolve() for reader in self.readers), file]
        if file in chain[:-1]:
            cycle = " → ".join(link.parent.name for link in chain[chain.index(file) :])
            raise Invalid(f"the imports form a cycle: {cycle}", "Remove one of these imports.")
        if len(chain) > MAX_NESTING:
            raise Invalid(
                f"imports lead through more than {MAX_NESTING} graphs",
                "Shorten the chain of imports.",
            )
        if (file, environment) not in self._graphs:
            opened = _opened(file, replace(self, readers=(*self.readers, file)))
            self._graphs[file, environment] = opened.graph(environment, {}, checks_all=False)
        return self._graphs[file, environment]


class GraphTexts(Model):
    """The texts and var values that are needed to load a graph again, apart from its units."""

    document: str
    composites: dict[str, str]
    """The text of each YAML composite's file, by path relative to the graph's folder."""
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
    """Load an earlier version of a graph from its stored texts, with today's Python units."""
    folder = present.path.parent
    composites = {(folder / name).resolve(): text for name, text in texts.composites.items()}
    catalogue = catalogue_of(present).for_revision(generated, composites)
    [root] = parse(texts.document, [])
    assert isinstance(root, YamlMap)
    for in_the_catalogue in ("modules", "sources"):
        root.values.pop(in_the_catalogue, None)
        root.keys.pop(in_the_catalogue, None)
    reader = Reader(f"<{present.path.name}, earlier revision>")
    exporters = ExporterGraphs((present.path,))
    file = GraphFile(reader, root, present.path, catalogue, exporters, lambda: texts.document)
    return file.replayed(present.environment, texts.outside_vars)


def _limit_error(reader: Reader, limit: TooLarge) -> GraphError:
    reader.report(SourceLocation(line=limit.line), limit.cause, limit.remedy)
    return GraphError(reader.problems)


def _new_problems(problems: Iterable[Problem], known: Iterable[Problem]) -> list[Problem]:
    """Return the problems that are not in `known`, without repeats from members of a loop."""

    def mistake(problem: Problem) -> object:
        return problem.file, problem.line, problem.instance, problem.path, problem.detail

    seen = set(map(mistake, known))
    firsts = {mistake(problem): problem for problem in reversed(list(problems))}
    return [problem for key, problem in firsts.items() if key not in seen]


def _with_real_overrides(graph: Graph, default: Graph) -> Graph:
    """Return the graph with an instance marked as overridden only if its args really differ."""
    metadata = graph_metadata_of(graph)

    def is_as_usual(name: str) -> bool:
        own = graph.declared.get(name) or graph.instances.get(name)
        usual = default.declared.get(name) or default.instances.get(name)
        return bool(own and usual and own.args == usual.args)

    overridden = frozenset(name for name in metadata.overridden if not is_as_usual(name))
    return replace(graph, _metadata=replace(metadata, overridden=overridden))


def _check_format(reader: Reader, root: YamlMap) -> None:
    node = root.get("format")
    text = node.text if isinstance(node, Scalar) else ""
    location = (SourceLocation() / "format").on((node or root).line)
    if re.fullmatch(r"[0-9]{1,9}", text) and int(text) > FORMAT:
        reader.problems.clear()  # The other problems may be valid syntax in the newer format.
        cause = f"graph format {text} needs a newer version of Stackwire"
        reader.report(location, cause, "Upgrade Stackwire.")
        raise GraphError(reader.problems)
    if "apiVersion" in root.values:
        cause = "this is a Kubernetes manifest, not a graph"
        reader.report(_TOP.on(root.line), cause, "Create a graph with `stackwire init`.")
        raise GraphError(reader.problems)
    if text not in ("1", str(FORMAT)):
        cause = "the graph's `format` is not known" if node else "the graph has no `format`"
        reader.report(location, cause, f"Begin the file with `format: {FORMAT}`.")


def _opened(file: Path, exporters: ExporterGraphs) -> GraphFile:
    try:
        return _parsed(read_text(file).text, file, exporters)
    except TextError as error:
        problem = Problem(str(file), error.line, error.cause, error.remedy, detail=error.cause)
        raise GraphError([problem]) from None


def _parsed(text: str, file: Path, exporters: ExporterGraphs) -> GraphFile:
    errors: list[TextError] = []
    documents = parse(text, errors)
    if not documents:
        raise TextError(1, "the file is empty", "Start a graph with `stackwire init DIR`.")
    if len(documents) > 1:
        remedy = "Keep only one graph in each file."
        errors.append(TextError(documents[1].line, "a second document starts here", remedy))
    reader = Reader(str(file))
    for error in errors:
        reader.report(SourceLocation(line=error.line), error.cause, error.remedy)
    return GraphFile(reader, documents[0], file.absolute(), Catalogue(), exporters, lambda: text)
