"""Finds mistakes in a valid graph that would otherwise show up only during a run.

These are the units' own remarks, conflicts between instances, and empty files. Deploying an empty
file, as a failed `>` redirect leaves, would delete objects, reset values or blank a secret. None of
these stops the graph from loading, so `status`, `rollback` and `destroy` still work.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stackwire.contract.errors import GraphError, Invalid, Problem
from stackwire.contract.late import UNKNOWN
from stackwire.contract.secret import Secret
from stackwire.contract.unit import OWN_INSTANCE, Remark, wired_inputs
from stackwire.contract.wire import VALUE_PORT, Wire, wires_in
from stackwire.document.files import read_text
from stackwire.graph.link import Origin
from stackwire.graph.model import Graph, Instance, Review, unresolved_args_of
from stackwire.graph.read.reader import FieldPath, Reader

LIKELY_CAUSE = "The command that writes it may have failed."


def review(reader: Reader, graphs: Mapping[str, tuple[Graph, Mapping[str, Origin]]]) -> Review:
    """Return the errors and warnings of all environments' graphs, each at its instance's line."""
    reviews = {name: _review_of_one(reader, *read) for name, read in graphs.items()}
    return Review(
        _merged({name: result.errors for name, result in reviews.items()}),
        _merged({name: result.warnings for name, result in reviews.items()}),
    )


class EmptyFile(Invalid):
    """The error for a file or a folder that args name, and that is unexpectedly empty."""


@dataclass(frozen=True)
class NotEmpty:
    """Marks an arg whose paths must not point at empty files."""

    refuse_if_empty: Callable[[Path], object]
    """A function that raises `EmptyFile` if the file or folder at a path counts as empty."""


def read_secret_file(path: Path) -> str:
    text = read_text(path).text
    if not text.strip():
        remedy = f"{LIKELY_CAUSE} Write the secret into the file, or remove the reference to it."
        raise EmptyFile(f"the secret file {path} is empty", remedy)
    return text


_SECRET_FILE = NotEmpty(read_secret_file)


def remarks_on(graph: Graph) -> Iterator[tuple[str, Remark]]:
    """Yield the units' errors and warnings about a graph, each with its instance's name."""
    holders: dict[Hashable, dict[Hashable, str]] = defaultdict(dict)
    for name, remark in _unit_remarks(graph):
        if remark.conflict_key is None:
            yield name, remark
            continue
        value = name if remark.conflict_value is None else remark.conflict_value
        earlier = holders[remark.conflict_key]
        if rival := next((holder for held, holder in earlier.items() if held != value), None):
            error = Invalid(f"'{rival}' {remark.fault.cause}", remark.fault.remedy, remark.fault.at)
            yield name, replace(remark, fault=error)
        earlier.setdefault(value, name)


def refuse_empty_files_and_conflicts(graph: Graph) -> None:
    """Raise if the graph names an empty file, or has two instances that conflict.

    A run would otherwise deploy these mistakes without any error.
    """
    conflicts = [pair for pair in remarks_on(graph) if pair[1].conflict_key is not None]
    problems = [
        Problem(str(graph.path), 0, f"{name}: {remark.fault.cause}", remark.fault.remedy)
        for name, remark in [*_empty_files_of(graph), *conflicts]
    ]
    if problems:
        raise GraphError(problems)


def _empty_files(args: BaseModel, folder: Path) -> Iterator[Invalid]:
    """Yield an error for each empty file that the args name, with the path of the arg."""
    for at, written, rule in _named_files(args, (), None):
        # A missing or malformed file is left to the run, since CI may write it after `check`.
        with suppress(Invalid, OSError, RuntimeError):
            path = folder / written.expanduser()
            try:
                # Reading a pipe would consume it.
                if path.is_file() or path.is_dir():
                    rule.refuse_if_empty(path)
            except EmptyFile as error:
                yield Invalid(error.cause, error.remedy, at)


def _named_files(
    value: object, at: FieldPath, rule: NotEmpty | None
) -> Iterator[tuple[FieldPath, Path, NotEmpty]]:
    if isinstance(value, Secret) and value.source and value.source.kind == "file":
        yield at, Path(value.source.name), _SECRET_FILE
    elif isinstance(value, Path) and rule:
        yield at, value, rule
    elif isinstance(value, BaseModel):
        fields = type(value).model_fields
        for name, item in value:
            field = fields.get(name)
            markers = field.metadata if field else ()
            rules = (marker for marker in markers if isinstance(marker, NotEmpty))
            key = (field and field.alias) or name
            yield from _named_files(item, (*at, key), next(rules, None))
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _named_files(item, (*at, step), rule)


def _review_of_one(reader: Reader, graph: Graph, origins: Mapping[str, Origin]) -> Review:
    errors = reader.fork()
    warnings = reader.fork()
    for name, remark in [*remarks_on(graph), *_empty_files_of(graph)]:
        origin = origins[name]
        location = (
            origin.location / "args" if remark.fault.at else replace(origin.location, label=name)
        )
        (warnings if remark.is_warning else errors).reject(remark.fault, location, origin.args)
    return Review(errors.problems, warnings.problems)


def _merged(by_environment: Mapping[str, list[Problem]]) -> list[Problem]:
    """Return each problem once. If only some environments have it, add their names to its cause."""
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


def _unit_remarks(graph: Graph) -> Iterator[tuple[str, Remark]]:
    def foresee(reviewed: Instance, wire: Wire) -> Mapping[str, Any] | None:
        source = reviewed if wire == OWN_INSTANCE else graph.instances.get(wire.instance)
        if source is None or not _has_final_structure(source):
            return {}
        fields = source.unit.foresee(
            wire.output, source.args, wired_inputs(source.unit, source.inputs)
        )
        if fields is None:
            return None
        pending = unresolved_args_of(source)
        paths = pending.unknown_paths if pending else ()
        unknown = {path[0] for path in paths if path}
        known = {name: UNKNOWN if name in unknown else value for name, value in fields.items()}
        return {"id": source.id, "folder": graph.path.parent} | known

    for name, instance in graph.instances.items():
        ports = instance.unit.input_ports.values()
        needing_a_value = [port.name for port in ports if port.shape in ("one", "map")]
        for port in (*needing_a_value, VALUE_PORT):
            for wire in wires_in(instance.inputs.get(port)):
                if foresee(instance, wire) is None:
                    yield name, Remark(_missing_output(port, wire))
        if _has_final_structure(instance):
            remarks = instance.unit.review(
                instance.args,
                wired_inputs(instance.unit, instance.inputs),
                partial(foresee, instance),
            )
            yield from (
                (name, remark)
                for remark in remarks
                if not _is_about_a_placeholder(remark, instance)
            )


def _empty_files_of(graph: Graph) -> Iterator[tuple[str, Remark]]:
    for name, instance in graph.instances.items():
        if _has_final_structure(instance):
            remarks = map(Remark, _empty_files(instance.args, graph.path.parent))
            yield from (
                (name, remark)
                for remark in remarks
                if not _is_about_a_placeholder(remark, instance)
            )


def _has_final_structure(instance: Instance) -> bool:
    """Whether the instance's args already have the keys and items that they will have in a run."""
    pending = unresolved_args_of(instance)
    return pending is None or pending.has_placeholders


def _is_about_a_placeholder(remark: Remark, instance: Instance) -> bool:
    pending = unresolved_args_of(instance)
    at = remark.fault.at
    unknown_paths = pending.unknown_paths if pending and at else ()
    if remark.conflict_key is not None and at:
        # Different vars get equal placeholders, and a conflict key also uses sibling fields.
        group = at[:-2] if isinstance(at[-1], int) else at[:-1]
        return any(unknown_path[: len(group)] == group for unknown_path in unknown_paths)
    return any(unknown_path[: len(at)] == at[: len(unknown_path)] for unknown_path in unknown_paths)


def _missing_output(port: str, wire: Wire) -> Invalid:
    taker = "an expression" if port == VALUE_PORT else f"the input '{port}'"
    return Invalid(
        f"{taker} needs a value, and {wire.instance} has no {wire.output}",
        f"Add `{wire.output}:` to the args of {wire.instance}, or wire another instance.",
    )
