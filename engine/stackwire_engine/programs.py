"""Calls a unit's program, with its entities validated on the way in and on the way out."""

from collections.abc import Callable
from pathlib import Path

from stackwire import Context, StackwireError, Unit
from stackwire._context import Report, Setting
from stackwire._tree import Tree, to_tree, with_entities
from stackwire._unit import program_of
from stackwire_engine.redaction import redact_tree
from stackwire_engine.worker.job import Findings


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
) -> Tree:
    """Returns its outputs and its report as one tree, in which values may still be late."""
    valid_args = unit.Args.model_validate(with_entities(args))
    valid_inputs = unit.Inputs.model_validate(with_entities(inputs))
    setting = Setting(instance_id, valid_args, valid_inputs, folder, owner, previous, on_progress)
    outputs = program_of(unit)(Context(setting, report))
    if outputs is None and not unit.output_ports:
        outputs = unit.Outputs()
    if not isinstance(outputs, unit.Outputs):
        cause = f"the program of {unit.unit_type} returned {type(outputs).__name__}"
        raise StackwireError(cause, f"It must return {unit.__name__}.Outputs.")
    return to_tree({"outputs": outputs, "status": report.status, "terminals": report.terminals, "logs": report.logs})


def findings_of(unit: type[Unit], settled: Tree, report: Report, secrets: Tree) -> Findings:
    return Findings(
        outputs=to_tree(unit.Outputs.model_validate(with_entities(settled["outputs"]))),
        status=redact_tree(settled["status"], secrets),
        terminals=settled["terminals"],
        logs=settled["logs"],
        warnings=redact_tree(report.warnings, secrets),
        identity=report.identity,
        due=report.due,
    )
