"""Looks at a graph's instances together, for what the run would find only once it got there."""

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
from stackwire.graph.link.linker import Origin
from stackwire.graph.model import Graph, Instance, Review, unresolved_args_of
from stackwire.graph.read.reader import FieldPath, Reader

# MERGED stackwire.graph.empty_files: Finds the files that args name and that are empty, as a failed `>` leaves them.
# MERGED
# MERGED Deploying such a file would delete objects, reset values or blank a secret. The graph still loads,
# MERGED so that `status`, `rollback` and `destroy` work.


LIKELY_CAUSE = "The command that writes it may have failed."


class EmptyFile(Invalid):
    """A file or a folder that lacks the content which a command should have put there."""


@dataclass(frozen=True)
class NotEmpty:
    """Annotates a field of args whose paths must not lead to empty files."""

    refuse_if_empty: Callable[[Path], object]
    """Raises `EmptyFile`."""


def read_secret_file(path: Path) -> str:
    text = read_text(path).text
    if not text.strip():
        remedy = f"{LIKELY_CAUSE} Write the secret into the file, or remove the reference to it."
        raise EmptyFile(f"the secret file {path} is empty", remedy)
    return text


_SECRET_FILE = NotEmpty(read_secret_file)


def empty_files(args: BaseModel, folder: Path) -> Iterator[Invalid]:
    """Yield a fault for each empty file, at the arg that names the file."""
    for at, written, rule in _named_files(args, (), None):
        # A missing or malformed file is left to the run, since CI may write it after `check`.
        with suppress(Invalid, OSError, RuntimeError):
            path = folder / written.expanduser()
            try:
                # Reading a pipe would consume it.
                if path.is_file() or path.is_dir():
                    rule.refuse_if_empty(path)
            except EmptyFile as fault:
                yield Invalid(fault.cause, fault.remedy, at)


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
            rules = (each for each in field.metadata if isinstance(each, NotEmpty)) if field else ()
            key = (field and field.alias) or name
            yield from _named_files(item, (*at, key), next(iter(rules), None))
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _named_files(item, (*at, step), rule)


# MERGED stackwire.graph.review: Looks at a graph's instances together, for what the run would find only once it got there.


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
    for name, remark in [*remarks_on(graph), *_empty_files_of(graph)]:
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


def remarks_on(graph: Graph) -> Iterator[tuple[str, Remark]]:
    """Yield each remark after the name of the instance that it is about."""
    holders: dict[Hashable, dict[Hashable, str]] = defaultdict(dict)
    for name, remark in _unit_remarks(graph):
        if remark.conflict_key is None:
            yield name, remark
            continue
        value = name if remark.conflict_value is None else remark.conflict_value
        earlier = holders[remark.conflict_key]
        if rival := next((holder for held, holder in earlier.items() if held != value), None):
            fault = Invalid(f"'{rival}' {remark.fault.cause}", remark.fault.remedy, remark.fault.at)
            yield name, replace(remark, fault=fault)
        earlier.setdefault(value, name)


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
        samples = {hole[0] for hole in pending.unknown_paths if hole} if pending else set()
        known = {name: UNKNOWN if name in samples else value for name, value in fields.items()}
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
                (name, each) for each in remarks if not _is_about_a_placeholder(each, instance)
            )


def refuse_empty_files_and_conflicts(graph: Graph) -> None:
    """Raise for the mistakes of this environment that a run would deploy without an error."""
    conflicts = [each for each in remarks_on(graph) if each[1].conflict_key is not None]
    problems = [
        Problem(str(graph.path), 0, f"{name}: {remark.fault.cause}", remark.fault.remedy)
        for name, remark in [*_empty_files_of(graph), *conflicts]
    ]
    if problems:
        raise GraphError(problems)


def _empty_files_of(graph: Graph) -> Iterator[tuple[str, Remark]]:
    for name, instance in graph.instances.items():
        if _has_final_structure(instance):
            remarks = map(Remark, empty_files(instance.args, graph.path.parent))
            yield from (
                (name, each) for each in remarks if not _is_about_a_placeholder(each, instance)
            )


def _has_final_structure(instance: Instance) -> bool:
    """Whether its args have the keys and the items that they will have in a run."""
    pending = unresolved_args_of(instance)
    return pending is None or pending.has_placeholders


def _is_about_a_placeholder(remark: Remark, instance: Instance) -> bool:
    pending = unresolved_args_of(instance)
    at = remark.fault.at
    unknown_paths = pending.unknown_paths if pending and at else ()
    if remark.conflict_key is not None and at:
        # Samples of different vars are equal, and a key is made of the field and its siblings.
        group = at[:-2] if isinstance(at[-1], int) else at[:-1]
        return any(hole[: len(group)] == group for hole in unknown_paths)
    return any(hole[: len(at)] == at[: len(hole)] for hole in unknown_paths)


def _missing_output(port: str, wire: Wire) -> Invalid:
    taker = "an expression" if port == VALUE_PORT else f"the input '{port}'"
    return Invalid(
        f"{taker} needs a value, and {wire.instance} has no {wire.output}",
        f"Add `{wire.output}:` to the args of {wire.instance}, or wire another.",
    )
