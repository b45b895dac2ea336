"""Turns a document into a graph, or into the list of everything that is wrong with it."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.errors import GraphError, Invalid, suggest
from stackwire.document.nodes import Scalar, YamlList, YamlMap, YamlNode, overlaid
from stackwire.graph.dag import cycles, dag_of
from stackwire.graph.expansion import expand
from stackwire.graph.instances import InstanceReader, settings_in
from stackwire.graph.model import (
    DEFAULT_ENVIRONMENT,
    FORMAT,
    SANDBOX_ENVIRONMENT,
    Graph,
    Instance,
    Review,
)
from stackwire.graph.reader import Reader
from stackwire.graph.review import remarks_on
from stackwire.graph.settings import (
    ENVIRONMENT_KEYS,
    GRAPH_KEYS,
    OVERRIDE_KEYS,
    GraphSettings,
    check_name,
)
from stackwire.graph.spot import Spot
from stackwire.graph.wiring import wire_nodes

_TOP = Spot("the graph")


def check_graph(
    reader: Reader, document: YamlNode, path: Path, environment: str, catalogue: Catalogue
) -> Graph:
    """Check every environment, and return the one that is asked for."""
    root = reader.mapping(document, _TOP)
    _check_format(reader, root)
    # Keys that start with x- are a place for anchors, as in Compose files.
    reader.mapping(root, _TOP, [*GRAPH_KEYS, *(key for key in root.keys if key.startswith("x-"))])
    has_all_units = load_modules(reader, root, path.parent, catalogue)
    instances = InstanceReader(reader, root, catalogue, has_all_units=has_all_units)
    environments = _read_environments(reader, root, instances)
    _check_environment_exists(reader, root, environment, environments)

    base = {name: instances.read(name) for name in instances.bodies}
    graphs = {}
    for name in {*environments, DEFAULT_ENVIRONMENT, environment}:
        overrides = environments.get(name, YamlMap())
        empty = Graph("", path, name, None, {}, _catalogue=catalogue)
        named = _with_settings(reader, empty, overlaid(root, overrides))
        graphs[name] = _with_instances(named, instances, base, overrides.get("instances"))

    _check_ids(reader, graphs[environment], instances)
    _check_cycles(reader, instances)
    if reader.problems:
        raise GraphError(reader.problems)
    review = partial(_review, reader.file, list(graphs.values()), instances)
    return replace(graphs[environment], _review=review)


def load_modules(reader: Reader, root: YamlMap, folder: Path, catalogue: Catalogue) -> bool:
    """Add the units of the graph's `modules` to the catalogue. Returns whether all loaded."""
    given = root.get("modules")
    has_all = True
    for node in given.items if isinstance(given, YamlList) else filter(None, [given]):
        name = node.text if isinstance(node, Scalar) else ""
        try:
            catalogue.add_module((folder / name).resolve())
        except Invalid as error:
            reader.reject(error, (Spot() / "modules").on(node.line))
            has_all = False
    return has_all


def _with_settings(reader: Reader, graph: Graph, root: YamlNode | None) -> Graph:
    spot = Spot(line=root.line if root else 0)
    settings = reader.model(GraphSettings, settings_in(root, GraphSettings), spot)
    return replace(graph, name=settings.name, backend=settings.backend) if settings else graph


def _with_instances(
    graph: Graph,
    instances: InstanceReader,
    base: dict[str, Instance | None],
    overrides: YamlNode | None,
) -> Graph:
    """Return the graph with its valid instances, as its environment overrides them."""
    overridden = {
        name: instances.read(name, override)
        for name, override in (overrides.values if isinstance(overrides, YamlMap) else {}).items()
        if name in base and isinstance(override, YamlMap)
    }
    declared = {name: instance for name, instance in (base | overridden).items() if instance}
    flat, exports = expand(declared, instances.reject_composite)
    with_other_args = frozenset(
        name for name, each in overridden.items() if _args_of(each) != _args_of(base[name])
    )
    return replace(
        graph, instances=flat, declared=declared, exports=exports, _overridden=with_other_args
    )


def _args_of(instance: Instance | None) -> object:
    return instance and instance.args


def _review(file: str, graphs: list[Graph], instances: InstanceReader) -> Review:
    errors = Reader(file)
    warnings = Reader(file)
    for graph in graphs:
        for name, remark in remarks_on(graph.instances):
            declared = name.partition("/")[0]
            spot = instances.spot(declared)
            spot = spot / "args" if remark.fault.at else replace(spot, label=name)
            reader = warnings if remark.is_warning else errors
            reader.reject(remark.fault, spot, instances.bodies[declared].get("args"))
    return Review(sorted(set(errors.problems)), sorted(set(warnings.problems)))


def _check_format(reader: Reader, root: YamlMap) -> None:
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
    if text != str(FORMAT):
        cause = "the format is not known" if node else "the format is not stated"
        reader.report(spot, cause, f"Begin the file with `format: {FORMAT}`.")


def _read_environments(
    reader: Reader, root: YamlMap, instances: InstanceReader
) -> dict[str, YamlMap]:
    spot = Spot() / "environments"
    declared = reader.mapping(root.get("environments"), spot)
    environments = {}
    for name, node in declared.values.items():
        try:
            check_name(name, limit=32)
        except Invalid as error:
            reader.reject(error, spot.on(declared.keys[name].line))
        environments[name] = reader.mapping(node, spot / name, ENVIRONMENT_KEYS)
        within = spot / name / "instances"
        overrides = reader.mapping(
            environments[name].get("instances"),
            replace(within, label=f"{name}.instances"),
            instances.bodies,
        )
        for instance, override in overrides.values.items():
            reader.mapping(override, within / instance, OVERRIDE_KEYS)
    return environments


def _check_environment_exists(
    reader: Reader, root: YamlMap, environment: str, declared: dict[str, YamlMap]
) -> None:
    if environment not in (*declared, DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT):
        spot = (Spot() / "environments").on(root.keys.get("environments", root).line)
        remedy = suggest(environment, declared) if declared else "Add it under `environments:`."
        reader.report(spot, f"there is no environment {environment!r}", remedy)


def _check_ids(reader: Reader, graph: Graph, instances: InstanceReader) -> None:
    holders: dict[str, str] = {}
    for name, instance in graph.instances.items():
        first = holders.setdefault(instance.id, name)
        if first != name:
            cause = f"'{name}' and '{first}' both have the id '{instance.id}'"
            spot = instances.spot(name.partition("/")[0])
            reader.report(spot, cause, "Give the newer one an `id` of its own.")


def _check_cycles(reader: Reader, instances: InstanceReader) -> None:
    # From the text, not from checked wires, so that other errors do not hide a cycle.
    edges = [
        (source, name)
        for name, body in instances.bodies.items()
        for wire in wire_nodes(body.get("inputs"))
        if (source := wire.text.partition(".")[0]) in instances.bodies
    ]
    for cycle in cycles(dag_of(instances.bodies, edges)):
        cause = f"the wires form a cycle: {' → '.join([*cycle, cycle[0]])}"
        reader.report(instances.spot(cycle[0]), cause, "Remove one of these wires.")
