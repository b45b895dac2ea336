"""Runs a lookup's program. That takes no Pulumi, so it happens in the engine's own process."""

from pathlib import Path

from stackwire import Instance, StackwireError
from stackwire.contract.context import Report
from stackwire.graph.model import catalogue_of
from stackwire.values.tree import Tree
from stackwire_engine.reporting.events import Progress
from stackwire_engine.reporting.failures import explain
from stackwire_engine.reporting.redaction import redact
from stackwire_engine.session.session import Session
from stackwire_engine.worker.programs import call_program, findings_of
from stackwire_engine.worker.replies import Findings


def run_lookup(
    session: Session,
    instance: Instance,
    args: Tree,
    inputs: Tree,
    *,
    folder: Path,
    known: dict[str, str],
) -> Findings:
    """Return what it finds. `known` is the identity of what it has found before."""
    module_folders = catalogue_of(session.graph).folders
    secrets = [args, inputs]
    report = Report()
    try:
        tree = call_program(
            instance.unit,
            instance.id,
            args,
            inputs,
            folder=folder,
            owner=session.owner,
            previous=Report(identity=known),
            report=report,
            module_folders=module_folders,
            on_progress=lambda text: session.emit(Progress(instance.name, redact(text, secrets))),
        )
        return findings_of(instance.unit, tree, report, secrets, module_folders)
    except Exception as error:
        kind = type(error) if isinstance(error, StackwireError) else StackwireError
        raise kind(redact(explain(error), secrets)) from None


def in_words(identity: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in identity.items() if name != "id")
