"""Runs a lookup's program: in the engine's process, or in a worker if it calls providers."""

from dataclasses import replace
from pathlib import Path

from stackwire import Credential, Deferred, Instance, RunFlags, StackwireError
from stackwire.catalogue.definitions import reference_to
from stackwire.contract.context import ProgramResult
from stackwire.contract.errors import sandbox_violation
from stackwire.contract.unit import lookup_providers
from stackwire.graph.model import catalogue_of
from stackwire.values.redaction import redact
from stackwire.values.tree import Tree, leaves
from stackwire_engine.reporting.events import Progress
from stackwire_engine.reporting.failures import describe_error
from stackwire_engine.session.session import Session, base_target
from stackwire_engine.worker.programs import call_program, resolved_result
from stackwire_engine.worker.protocol import LookupJob


def run_lookup(
    session: Session,
    instance: Instance,
    args: Tree,
    inputs: Tree,
    *,
    folder: Path,
    known: dict[str, str],
) -> ProgramResult:
    """Run a lookup, and return its result. `known` is the identity that its last run found."""
    if lookup_providers(instance.unit):
        return _ask_providers(session, instance, args, inputs, known)
    module_folders = catalogue_of(session.graph).folders
    secrets = [args, inputs]
    result = ProgramResult()
    try:
        tree = call_program(
            instance.unit,
            instance.id,
            args,
            inputs,
            folder=folder,
            owner=session.owner,
            previous=ProgramResult(identity=known),
            result=result,
            module_folders=module_folders,
            flags=RunFlags(is_confined=instance.id in session.confined),
            on_progress=lambda text: session.emit(Progress(instance.name, redact(text, secrets))),
        )
        return resolved_result(instance.unit, tree, result, secrets, module_folders)
    except Exception as error:
        kind = type(error) if isinstance(error, StackwireError) else StackwireError
        raise kind(redact(describe_error(error), secrets)) from None


def _ask_providers(
    session: Session, instance: Instance, args: Tree, inputs: Tree, known: dict[str, str]
) -> ProgramResult:
    providers = tuple(lookup_providers(instance.unit))
    for provider in providers if instance.id in session.confined else ():
        if not provider.is_local:
            raise sandbox_violation(f"the provider {provider.name} works outside the cluster")
    wired = [leaf for leaf in leaves(inputs) if isinstance(leaf, Credential) and leaf.is_issued]
    target = base_target(
        session, instance.id, {credential.name: credential.read() for credential in wired}
    )
    unit = reference_to(instance.unit)
    reply = session.perform(
        LookupJob(replace(target, providers=providers), unit, args, inputs, known)
    )
    if reply.failure is not None and reply.failure_type is StackwireError:
        # Providers do not say whether an earlier instance is still going to create what is missing.
        raise Deferred(reply.failure)
    return reply.raise_if_failed().result


def describe_identity(identity: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in identity.items() if name != "id")
