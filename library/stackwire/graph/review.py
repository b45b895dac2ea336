"""Looks at a graph's instances together, for what the run would find only once it got there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from stackwire.contract.errors import GraphError, Invalid, Problem
from stackwire.contract.review import Remark
from stackwire.contract.unit import wired
from stackwire.contract.wire import VALUE_PORT, Wire, wires_in
from stackwire.graph.empty_files import empty_files
from stackwire.graph.linking import Origin
from stackwire.graph.model import Graph, Instance, Review, open_args_of
from stackwire.graph.reader import Reader


def review(reader: Reader, graphs: Mapping[str, tuple[Graph, Mapping[str, Origin]]]) -> Review:
    """Return the remarks on the environments' graphs, each at the line of its instance."""
    reviews = {name: _review_of_one(reader, *read) for name, read in graphs.items()}
    return Review(
        _merged({name: each.errors for name, each in reviews.items()}),
        _merged({name: each.warnings for name, each in reviews.items()}),
    )


def _review_of_one(reader: Reader, graph: Graph, origins: Mapping[str, Origin]) -> Review:
    errors = reader.fork()
    warnings = reader.fork()
    for name, remark in [*remarks_on(graph.instances), *_empty_files_of(graph)]:
        origin = origins[name]
        spot = origin.spot / "args" if remark.fault.at else replace(origin.spot, label=name)
        (warnings if remark.is_warning else errors).reject(remark.fault, spot, origin.args)
    return Review(errors.problems, warnings.problems)


def _merged(by_environment: Mapping[str, list[Problem]]) -> list[Problem]:
    """Return each problem once. One that only some environments have names them."""
    places: dict[Problem, list[str]] = defaultdict(list)
    for environment, problems in by_environment.items():
        for problem in set(problems):
            places[problem].append(environment)
    return sorted(
        problem
        if len(names) == len(by_environment)
        else replace(problem, cause=f"{problem.cause} (in {', '.join(names)})")
        for problem, names in places.items()
    )


def remarks_on(instances: Mapping[str, Instance]) -> Iterator[tuple[str, Remark]]:
    """Yield each remark after the name of the instance that it is about."""

    def foresee(wire: Wire) -> Mapping[str, Any] | None:
        source = instances.get(wire.instance)
        if source is None or not _has_shape(source):
            return {}
        return source.unit.foresee(wire.output, source.args, wired(source.unit, source.inputs))

    for name, instance in instances.items():
        ports = instance.unit.input_ports.values()
        needing_a_value = [port.name for port in ports if port.shape in ("one", "map")]
        for port in (*needing_a_value, VALUE_PORT):
            for wire in wires_in(instance.inputs.get(port)):
                if foresee(wire) is None:
                    yield name, Remark(_missing_output(port, wire))
        if _has_shape(instance):
            remarks = instance.unit.review(
                instance.args, wired(instance.unit, instance.inputs), foresee
            )
            yield from ((name, each) for each in remarks if not _is_about_a_sample(each, instance))


def refuse_empty_files(graph: Graph) -> None:
    """Raise if an arg of this environment names an empty manifest, values or secret file."""
    problems = [
        Problem(str(graph.path), 0, f"{name}: {remark.fault.cause}", remark.fault.remedy)
        for name, remark in _empty_files_of(graph)
    ]
    if problems:
        raise GraphError(problems)


def _empty_files_of(graph: Graph) -> Iterator[tuple[str, Remark]]:
    for name, instance in graph.instances.items():
        if _has_shape(instance):
            remarks = map(Remark, empty_files(instance.args, graph.path.parent))
            yield from ((name, each) for each in remarks if not _is_about_a_sample(each, instance))


def _has_shape(instance: Instance) -> bool:
    """Whether its args have the keys and the items that they will have in a run."""
    pending = open_args_of(instance)
    return pending is None or pending.has_samples


def _is_about_a_sample(remark: Remark, instance: Instance) -> bool:
    pending = open_args_of(instance)
    at = remark.fault.at
    holes = pending.holes if pending and at else ()
    return any(hole[: len(at)] == at[: len(hole)] for hole in holes)


def _missing_output(port: str, wire: Wire) -> Invalid:
    taker = "an expression" if port == VALUE_PORT else f"the input '{port}'"
    return Invalid(
        f"{taker} needs a value, and {wire.instance} has no {wire.output}",
        f"Add `{wire.output}:` to the args of {wire.instance}, or wire another.",
    )
