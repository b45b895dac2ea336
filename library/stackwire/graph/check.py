"""Turns a document into a graph, or into the list of everything that is wrong with it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import GraphError, Invalid, Problem, suggest
from stackwire.document.nodes import Scalar, YamlMap, YamlNode
from stackwire.graph.environment_graph import EnvironmentGraph, Outside
from stackwire.graph.environments import Environment, Environments, section
from stackwire.graph.expressions.secret_vars import refuse_secret_vars
from stackwire.graph.expressions.variables import declared_vars
from stackwire.graph.limits import TooLarge
from stackwire.graph.linking import Origin
from stackwire.graph.model import DEFAULT_ENVIRONMENT, FORMAT, Graph, particulars_of
from stackwire.graph.reader import Reader
from stackwire.graph.review import review
from stackwire.graph.settings import GRAPH_KEYS, INSTANCE_KEYS, checked_keys
from stackwire.graph.sharing import OpenGraph
from stackwire.graph.source import GraphSource, load_modules
from stackwire.graph.spot import Spot
from stackwire.graph.unit_sources import load_sources
from stackwire.graph.yaml_units import load_units

_TOP = Spot("the graph")


class GraphFile:
    """A graph's document. What all its environments share is read and checked once."""

    def __init__(
        self,
        reader: Reader,
        document: YamlNode,
        path: Path,
        catalogue: Catalogue,
        open_graph: OpenGraph,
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
        entries = reader.mapping(root.get("instances"), Spot() / "instances")
        spots = {name: Spot.of_instance(name, key.line) for name, key in entries.keys.items()}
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
                outside = Outside(given, {}) if environment is wanted else None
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
            particulars_of(graph),
            backends={key: each.backend for key, (each, _) in read.items()},
            with_deployed_vars=lambda deployed: again(Outside(given, deployed)),
            with_earlier_vars=lambda earlier: again(Outside({}, earlier, is_replayed=True)),
        )
        reviewed = cache(partial(review, self._reader, read))
        return replace(graph, _particulars=particulars, _review=reviewed)

    def replayed(self, name: str, outside_vars: Mapping[str, str]) -> Graph:
        """Return one environment's graph, with the vars that an earlier run of it was given."""
        outside = Outside({}, outside_vars, is_replayed=True)
        graph, _, problems = self._read(self._environments.find(name), outside, ())
        if problems or self._reader.problems:
            raise GraphError([*self._reader.problems, *problems])
        return graph

    def _read_again(self, earlier: Graph, environment: Environment, outside: Outside) -> Graph:
        graph, _, problems = self._read(environment, outside, ())
        if problems:
            raise GraphError(problems)
        overridden = particulars_of(earlier).overridden
        return replace(graph, _particulars=replace(particulars_of(graph), overridden=overridden))

    def _read(
        self, environment: Environment, outside: Outside | None, known: Iterable[Problem]
    ) -> tuple[Graph, Mapping[str, Origin], list[Problem]]:
        """Return an environment's graph, where its instances are written, and its new problems."""
        reader = self._reader.fork()
        try:
            maker = EnvironmentGraph(self._source, reader, environment, outside)
            graph = maker.read(self._instances, self._open_graph)
        except TooLarge as limit:
            raise _refusal(self._reader, limit) from None
        problems = _new_among(reader.problems, known)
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
                Invalid(f"there is no var {name!r}", remedy), Spot(line=self._vars.line)
            )


def add_own_units(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the graph's `modules`, `sources` and `units`. Returns whether all loaded."""
    has_modules = load_modules(reader, root, folder, catalogue)
    has_sources = load_sources(reader, root, folder, catalogue)
    try:
        return load_units(reader, root, folder, catalogue) and has_modules and has_sources
    except TooLarge as limit:
        raise _refusal(reader, limit) from None


def _refusal(reader: Reader, limit: TooLarge) -> GraphError:
    reader.report(Spot(line=limit.line), limit.cause, limit.remedy)
    return GraphError(reader.problems)


def _new_among(problems: Iterable[Problem], known: Iterable[Problem]) -> list[Problem]:
    """Return each mistake once, however many environments and members of a loop it shows in."""

    def mistake(problem: Problem) -> object:
        return problem.file, problem.line, problem.instance, problem.path, problem.detail

    seen = set(map(mistake, known))
    firsts = {mistake(each): each for each in reversed(list(problems))}
    return [problem for key, problem in firsts.items() if key not in seen]


def _with_real_overrides(graph: Graph, default: Graph) -> Graph:
    """Count no instance as overridden whose args are those that it has anyway."""
    particulars = particulars_of(graph)

    def is_as_usual(name: str) -> bool:
        own = graph.declared.get(name) or graph.instances.get(name)
        usual = default.declared.get(name) or default.instances.get(name)
        return bool(own and usual and own.args == usual.args)

    overridden = frozenset(name for name in particulars.overridden if not is_as_usual(name))
    return replace(graph, _particulars=replace(particulars, overridden=overridden))


def _format_of(reader: Reader, root: YamlMap) -> int:
    node = root.get("format")
    text = node.text if isinstance(node, Scalar) else ""
    spot = (Spot() / "format").on((node or root).line)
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
