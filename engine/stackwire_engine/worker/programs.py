"""Calls a unit's program, with its entities validated on the way in and on the way out."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from stackwire import Context, Credential, Secret, StackwireError, Unit, Wire
from stackwire.contract.context import Occasion, Report, Setting
from stackwire.contract.late import refuse_printed_outputs
from stackwire.contract.unit import program_of
from stackwire.contract.wire import Wiring
from stackwire.values.redaction import redact_tree
from stackwire.values.tree import Tree, from_tree, leaves, map_leaves, to_tree
from stackwire_engine.worker.replies import Findings


def call_program(
    unit: type[Unit],
    instance_id: str,
    args: Tree,
    inputs: Tree,
    *,
    folder: Path,
    owner: str,
    previous: Report,
    report: Report,
    on_progress: Callable[[str], None],
    is_offline: bool = False,
    occasion: Occasion | None = None,
    earlier_outputs: Callable[[], Tree] = dict,
    module_folders: Collection[Path] = (),
    on_long_wait: Callable[[], None] = lambda: None,
    prepare: Callable[[Context[Any]], None] = lambda _: None,
) -> Tree:
    """Call a unit's program.

    Return its outputs and its report as one tree, in which values may still be late.
    """
    valid_args = from_tree(unit.Args, args, module_folders)
    valid_inputs = from_tree(unit.Inputs, inputs, module_folders)
    setting = Setting(
        instance_id,
        valid_args,
        valid_inputs,
        folder,
        owner,
        previous,
        on_progress,
        is_offline,
        occasion=occasion or Occasion(),
        earlier_outputs=earlier_outputs,
        on_long_wait=on_long_wait,
    )
    ctx: Context[Any] = Context(setting, report)
    prepare(ctx)
    outputs = program_of(unit)(ctx)
    if outputs is None and not unit.output_ports:
        outputs = unit.Outputs()
    if not isinstance(outputs, unit.Outputs):
        cause = f"the program of {unit.unit_type} returned {type(outputs).__name__}"
        raise StackwireError(cause, f"It must return {unit.__name__}.Outputs.")
    reported = {
        part: getattr(report, part)
        for part in ("status", "terminals", "logs", "live", "credentials")
    }
    tree = to_tree({"outputs": outputs, **reported})
    refuse_printed_outputs(leaves(tree))
    return tree


def findings_of(
    unit: type[Unit],
    settled: Tree,
    report: Report,
    secrets: Tree,
    module_folders: Collection[Path] = (),
) -> Findings:
    """Return what a program came to, once its late values have settled."""

    def issued(leaf: Any) -> Any:
        content = settled["credentials"].get(leaf.name) if isinstance(leaf, Credential) else None
        content = content.reveal() if isinstance(content, Secret) else content
        return Credential(leaf.name, content) if isinstance(content, str) else leaf

    return Findings(
        outputs=to_tree(
            from_tree(unit.Outputs, map_leaves(settled["outputs"], issued), module_folders)
        ),
        status=redact_tree(settled["status"], secrets),
        terminals=settled["terminals"],
        logs=settled["logs"],
        live=settled["live"],
        rotatable=report.rotatable,
        warnings=redact_tree(report.warnings, secrets),
        identity=report.identity,
        due=report.due,
        warn_from=report.warn_from,
        looked_up=report.looked_up,
    )


def wired_inputs(
    unit: type[Unit],
    wires: Mapping[str, Wiring],
    outputs_of: Callable[[str], Tree],
    name_of: Callable[[str], str],
) -> Tree:
    """Return what arrives at each port."""

    def value(wire: Wire) -> Tree:
        return outputs_of(wire.instance).get(wire.output)

    def required(port: str, wire: Wire) -> Tree:
        if found := value(wire):
            return found
        cause = (
            f"the input '{port}' needs a value, and {name_of(wire.instance)} has no {wire.output}"
        )
        raise StackwireError(cause, "Set up that instance so that it makes one, or wire another.")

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
    return inputs


def _entities(value: Tree) -> list[Tree]:
    """Return what one wire brings to a list: an entity, nothing, or a list or map of entities."""
    if isinstance(value, dict):
        return [value] if "$type" in value else list(value.values())
    return value or []
