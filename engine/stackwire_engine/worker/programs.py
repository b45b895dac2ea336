"""Calls a unit's program, and validates its args, inputs and outputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from stackwire import Context, Credential, Secret, StackwireError, Unit, Wire
from stackwire.contract.context import ProgramResult
from stackwire.contract.late import refuse_stringified_outputs
from stackwire.contract.model import ENTITIES, TYPE_KEY, Entity
from stackwire.contract.unit import ports_from_args, program_of
from stackwire.contract.wire import VALUE_PORT, Wiring, wires_in
from stackwire.values.redaction import redact_tree
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, to_tree

LATE_FIELDS = ("outputs", "status", "terminals", "logs", "live")
"""The fields of a `ProgramResult` that may contain secrets, or values known only after deploy."""


def call_program(
    unit: type[Unit],
    instance_id: str,
    args: Tree,
    inputs: Tree,
    *,
    result: ProgramResult,
    module_folders: Collection[Path] = (),
    prepare: Callable[[Context[Any]], None] = lambda _: None,
    **settings: Any,
) -> Tree:
    """Call a unit's program. `settings` are passed to its `Context`.

    Returns one tree with the result's fields that may still contain unresolved Pulumi outputs.
    """
    valid_args = from_tree(unit.Args, args, module_folders)
    valid_inputs = from_tree(unit.Inputs, inputs, module_folders)
    ctx: Context[Any] = Context(instance_id, valid_args, valid_inputs, result, **settings)
    prepare(ctx)
    outputs = program_of(unit)(ctx)
    if outputs is None and not unit.output_ports:
        outputs = unit.Outputs()
    if not isinstance(outputs, unit.Outputs):
        cause = f"the program of {unit.unit_type} returned {type(outputs).__name__}"
        raise StackwireError(cause, f"The program must return {unit.__name__}.Outputs.")
    result.outputs = outputs
    tree = to_tree({name: getattr(result, name) for name in (*LATE_FIELDS, "credentials")})
    refuse_stringified_outputs(leaves(tree))
    return tree


def resolved_result(
    unit: type[Unit],
    resolved: Tree,
    result: ProgramResult,
    secrets: Tree,
    module_folders: Collection[Path] = (),
) -> ProgramResult:
    """Return the program's result for the engine, given the resolved values of its outputs."""

    def issued(leaf: Any) -> Any:
        content = resolved["credentials"].get(leaf.name) if isinstance(leaf, Credential) else None
        content = content.reveal() if isinstance(content, Secret) else content
        return Credential(leaf.name, content) if isinstance(content, str) else leaf

    outputs = from_tree(unit.Outputs, map_leaves(resolved["outputs"], issued), module_folders)
    fields = {name: resolved[name] for name in LATE_FIELDS} | {
        "outputs": to_tree(outputs),
        "status": redact_tree(resolved["status"], secrets),
        "warnings": redact_tree(result.warnings, secrets),
    }
    return replace(result, **fields, claims={}, generated={}, credentials={}, waits=[])


def wired_inputs(
    unit: type[Unit],
    wires: Mapping[str, Wiring],
    outputs_of: Callable[[str], Tree],
    name_of: Callable[[str], str],
) -> Tree:
    """Return the value of each of the unit's inputs, read from the outputs that are wired to it."""

    def value(wire: Wire) -> Tree:
        return outputs_of(wire.instance).get(wire.output)

    def required(port: str, wire: Wire) -> Tree:
        if found := value(wire):
            return found
        cause = (
            f"the input '{port}' needs a value, but {name_of(wire.instance)} has no "
            f"{wire.output} output"
        )
        raise StackwireError(
            cause,
            f"Configure {name_of(wire.instance)} to produce that output, or wire another instance.",
        )

    inputs: dict[str, Tree] = {}
    for port in unit.input_ports.values():
        wiring = wires.get(port.name)
        if port.shape == "list":
            listed = wiring if isinstance(wiring, list) else []
            inputs[port.name] = [entity for wire in listed for entity in _entities(value(wire))]
        elif port.shape == "map":
            named = wiring if isinstance(wiring, dict) else {}
            inputs[port.name] = {name: required(port.name, wire) for name, wire in named.items()}
        else:
            read = partial(required, port.name) if port.shape == "one" else value
            inputs[port.name] = read(wiring) if isinstance(wiring, Wire) else None
    referenced = dict.fromkeys(wires_in(wires.get(VALUE_PORT)))
    entities = [entity for wire in referenced for entity in _entities(value(wire))]
    for port in ports_from_args(unit).values():
        if fitting := [entity for entity in entities if _is_a(entity, port.entity)]:
            inputs[port.name] = fitting
    return inputs


def _is_a(entity: Tree, kind: type[Entity]) -> bool:
    tag = entity.get(TYPE_KEY, "") if isinstance(entity, dict) else ""
    return issubclass(ENTITIES.find(tag) or Entity, kind)


def _entities(value: Tree) -> list[Tree]:
    """Return an output as a list of entities. It may be None, one entity, a list or a map."""
    if isinstance(value, dict):
        return [value] if "$type" in value else list(value.values())
    return value or []
