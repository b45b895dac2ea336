"""Turns a document into a graph, or into the list of everything that is wrong with it."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from stackwire._catalogue import find_unit, load_module, unit_types
from stackwire._composite import Composite
from stackwire._errors import GraphError, Invalid, suggest
from stackwire._graph.expansion import expand
from stackwire._graph.model import (
    DEFAULT_ENVIRONMENT,
    FORMAT,
    SANDBOX_ENVIRONMENT,
    Graph,
    Instance,
    Review,
)
from stackwire._graph.nodes import Mapping, Node, Scalar, Sequence, overlaid
from stackwire._graph.reader import Reader
from stackwire._graph.review import remarks_on
from stackwire._graph.wiring import Units, read_inputs
from stackwire._model import Duration, Model
from stackwire._unit import Unit, program_of, wired

_GRAPH_KEYS = ("format", "name", "backend", "modules", "instances", "environments")
_INSTANCE_KEYS = ("unit", "id", "args", "inputs", "protect", "timeout")
_ENVIRONMENT_KEYS = ("backend", "instances")
_OVERRIDE_KEYS = ("args", "protect", "timeout")


def check_name(name: str, limit: int = 63) -> str:
    """Names become those of stacks, files and objects, so they keep to what all of these allow."""
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
        tidy = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:limit] or "my-name"
        cause = f"{name!r} is not a valid name: use at most {limit} lower-case letters, digits and inner '-'"
        raise Invalid(cause, f"Try '{tidy}'.")
    if len(name) > limit:
        raise Invalid(
            f"the name {name!r} has {len(name)} characters; the limit is {limit}", "Shorten it."
        )
    return name


def _check_backend(url: str) -> str:
    if re.search(r"^[^/]*//[^/@]*:[^/@]*@|[?&]password=", url):
        remedy = "Leave it out, and set it in the environment (PGPASSWORD for PostgreSQL)."
        raise Invalid("the URL holds a password, and secrets are never in this file", remedy)
    if not re.match(r"[a-z0-9]+://", url):
        raise Invalid(
            f"{url!r} is not a backend URL",
            "Write file://FOLDER, s3://BUCKET, postgres://… or the like.",
        )
    return url


_Name = Annotated[str, AfterValidator(check_name)]


class _Header(Model):
    name: _Name
    backend: Annotated[str, AfterValidator(_check_backend)] | None = None


class _Settings(Model):
    id: _Name | None = None
    protect: bool = False
    timeout: Annotated[Duration, Field(gt=0)] = 15 * 60


def check_graph(reader: Reader, document: Node, path: Path, environment: str) -> Graph:
    """Check every environment, and return the one that is asked for."""
    root = reader.mapping(document, "the graph")
    _check_format(reader, root)
    # Keys that start with x- are a place for anchors, as in Compose files.
    reader.mapping(
        root, "the graph", [*_GRAPH_KEYS, *(key for key in root.keys if key.startswith("x-"))]
    )
    has_all_units = load_modules(reader, root, path.parent)
    instances = reader.mapping(root.get("instances"), "instances")
    bodies = {
        name: reader.mapping(node, name, _INSTANCE_KEYS) for name, node in instances.values.items()
    }
    units = {
        name: _read_unit(reader, instances.keys[name], body, has_all_units)
        for name, body in bodies.items()
    }

    environments = _read_environments(reader, root, bodies)
    if environment not in (*environments, DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT):
        line = root.keys["environments"].line if "environments" in root.keys else root.line
        remedy = (
            suggest(environment, environments) if environments else "Add it under `environments:`."
        )
        reader.report(line, f"there is no environment {environment!r}", remedy)

    def report_fault(name: str, fault: Invalid) -> None:
        reader.reject(fault, bodies[name].get("args") or Mapping(), name, instances.keys[name].line)

    base = {
        name: _read_instance(reader, instances.keys[name], bodies[name], units) for name in bodies
    }
    graphs = {}
    for name in {*environments, DEFAULT_ENVIRONMENT, environment}:
        overrides = environments.get(name, Mapping())
        header = reader.model(_Header, _only(overlaid(root, overrides), _Header), "", root.line)
        overridden = {
            each: _read_instance(
                reader, instances.keys[each], overlaid(bodies[each], override), units
            )
            for each, override in reader.mapping(
                overrides.get("instances"), f"{name}.instances"
            ).values.items()
            if each in bodies and isinstance(override, Mapping)
        }
        valid = {each: instance for each, instance in (base | overridden).items() if instance}
        flat, exports = expand(valid, report_fault)
        with_other_args = frozenset(
            each for each in overridden if _args_of(overridden[each]) != _args_of(base[each])
        )
        graph_name, backend = (header.name, header.backend) if header else ("", None)
        graphs[name] = Graph(graph_name, path, name, backend, flat, valid, exports, with_other_args)

    _check_ids(reader, graphs[environment], instances)
    _check_cycles(reader, bodies, instances)
    if reader.problems:
        raise GraphError(reader.problems)
    return replace(
        graphs[environment], _review=partial(_review, reader.file, list(graphs.values()), instances)
    )


def _review(file: str, graphs: list[Graph], instances: Mapping) -> Review:
    errors, warnings = Reader(file), Reader(file)
    for name, remark in (each for graph in graphs for each in remarks_on(graph.instances)):
        declared = name.partition("/")[0]
        args = errors.mapping(instances.values[declared], declared).get("args") or Mapping()
        path = f"{declared}.args" if remark.fault.at else name
        (warnings if remark.is_warning else errors).reject(
            remark.fault, args, path, instances.keys[declared].line
        )
    return Review(sorted(set(errors.problems)), sorted(set(warnings.problems)))


def _args_of(instance: Instance | None) -> object:
    return instance and instance.args


def load_modules(reader: Reader, root: Mapping, folder: Path) -> bool:
    """Whether all of them loaded."""
    given, problems_before = root.get("modules"), len(reader.problems)
    for node in given.items if isinstance(given, Sequence) else filter(None, [given]):
        try:
            load_module((folder / (node.text if isinstance(node, Scalar) else "")).resolve())
        except Invalid as error:
            reader.reject(error, node, "modules", node.line)
    return len(reader.problems) == problems_before


def _check_format(reader: Reader, root: Mapping) -> None:
    node = root.get("format")
    text = node.text if isinstance(node, Scalar) else ""
    if node and re.fullmatch(r"[0-9]{1,9}", text) and int(text) > FORMAT:
        reader.problems.clear()  # By the rules of a newer format, the rest may be right.
        reader.report(
            node.line, f"format {text} is newer than this Stackwire reads", "Upgrade Stackwire."
        )
        raise GraphError(reader.problems)
    if "apiVersion" in root.values:
        reader.report(
            root.line, "this is a Kubernetes manifest, not a graph", "See `stackwire init`."
        )
        raise GraphError(reader.problems)
    if text != str(FORMAT):
        cause = "the format is not known" if node else "the format is not stated"
        reader.report((node or root).line, cause, f"Begin the file with `format: {FORMAT}`.")


def _only(node: Node | None, model: type[Model]) -> Mapping:
    assert isinstance(node, Mapping)
    names = [name for name in node.values if name in model.model_fields]
    return Mapping(
        {name: node.values[name] for name in names}, {name: node.keys[name] for name in names}
    )


def _read_environments(
    reader: Reader, root: Mapping, bodies: dict[str, Mapping]
) -> dict[str, Mapping]:
    declared = reader.mapping(root.get("environments"), "environments")
    environments = {}
    for name, node in declared.values.items():
        try:
            check_name(name, limit=32)
        except Invalid as error:
            reader.reject(error, node, "environments", declared.keys[name].line)
        path = f"environments.{name}"
        environments[name] = environment = reader.mapping(node, path, _ENVIRONMENT_KEYS)
        overrides = reader.mapping(environment.get("instances"), f"{name}.instances", bodies)
        for instance, override in overrides.values.items():
            reader.mapping(override, f"{path}.instances.{instance}", _OVERRIDE_KEYS)
    return environments


def _read_unit(
    reader: Reader, key: Scalar, body: Mapping, has_all_units: bool
) -> type[Unit] | None:
    node = body.get("unit")
    try:
        if not isinstance(node, Scalar):
            raise Invalid("it names no unit", "Add `unit:` with a type from `stackwire units`.")
        if not has_all_units and node.text not in unit_types():
            return None  # It may be in the module that failed, which has been reported.
        unit = find_unit(node.text)
        # A program elsewhere is left unimported: it would bring Pulumi along.
        if unit.program_location.startswith(f"{unit.__module__}:") and not issubclass(
            unit, Composite
        ):
            program_of(unit)
    except Invalid as error:
        reader.reject(error, key, key.text, (node or key).line)
        return None
    return unit


def _read_instance(reader: Reader, key: Scalar, body: Node | None, units: Units) -> Instance | None:
    assert isinstance(body, Mapping)
    name, unit = key.text, units[key.text]
    try:
        check_name(name)
    except Invalid as error:
        reader.reject(error, key, "", key.line)
    settings = reader.model(_Settings, _only(body, _Settings), name, key.line)
    if unit is None:
        return None
    problems_before = len(reader.problems)
    inputs = read_inputs(reader, name, body.get("inputs"), key.line, units)
    is_wired = len(reader.problems) == problems_before
    args_node = body.get("args") or Mapping()
    args = reader.model(unit.Args, args_node, f"{name}.args", body.keys.get("args", key).line)
    if args is None or settings is None:
        return None
    instance = Instance(
        name, settings.id or name, unit, args, inputs, settings.protect, settings.timeout
    )
    # Where a wire is at fault, rules about what is wired would only say so again.
    faults = list(unit.check(instance.id, args, wired(unit, inputs))) if is_wired else []
    for fault in faults:
        reader.reject(fault, args_node, f"{name}.args" if fault.at else name, key.line)
    return instance if is_wired and not faults else None


def _check_ids(reader: Reader, graph: Graph, instances: Mapping) -> None:
    holders: dict[str, str] = {}
    for name, instance in graph.instances.items():
        if (first := holders.setdefault(instance.id, name)) != name:
            cause = f"'{name}' and '{first}' both have the id '{instance.id}'"
            reader.report(
                instances.keys[name.partition("/")[0]].line,
                cause,
                "Give the newer one an `id` of its own.",
            )


def _check_cycles(reader: Reader, bodies: dict[str, Mapping], instances: Mapping) -> None:
    # From the text, not from checked wires, so that other errors do not hide a cycle.
    sources = {
        name: [
            source
            for wire in wire_nodes(body.get("inputs"))
            if (source := wire.text.partition(".")[0]) in bodies
        ]
        for name, body in bodies.items()
    }
    with suppress(CycleError):
        TopologicalSorter(sources).prepare()
        return
    import networkx as nx  # It finds every cycle, but is slow to import.

    wires: nx.DiGraph[str] = nx.DiGraph(sources).reverse()
    for knot in nx.strongly_connected_components(wires):
        first = min(knot, key=lambda name: (instances.keys[name].line, name))
        if len(knot) > 1 or wires.has_edge(first, first):
            cycle = [edge[0] for edge in nx.find_cycle(wires.subgraph(knot), first)]
            cause = f"the wires form a cycle: {' → '.join([*cycle, cycle[0]])}"
            reader.report(instances.keys[cycle[0]].line, cause, "Remove one of these wires.")


def wire_nodes(node: Node | None) -> list[Scalar]:
    """Every wire below an instance's `inputs`."""
    if node is None or isinstance(node, Scalar):
        return [node] if node else []
    children = node.values.values() if isinstance(node, Mapping) else getattr(node, "items", [])
    return [wire for child in children for wire in wire_nodes(child)]
