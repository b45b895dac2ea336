"""The record with which an update ends, and whether that may wait for the engine to store it."""

from collections.abc import Collection
from datetime import UTC, datetime

from stackwire import Credential, Secret
from stackwire.catalogue.references import unit_at
from stackwire.contract.context import Report
from stackwire.values.tree import leaves
from stackwire_engine.state import codec
from stackwire_engine.state.record import Completion, Holdings
from stackwire_engine.worker.job import ProgramJob
from stackwire_engine.worker.ownership import Reconciled
from stackwire_engine.worker.replies import Findings


def may_be_handed_over(job: ProgramJob, reconciled: Reconciled, report: Report) -> bool:
    """Whether Pulumi may end before the program's last waits do.

    It deletes at its end, and nothing old may go before the new is ready. And only a built-in
    unit's waits are known to work in the engine's own process.
    """
    keys = {claim.key for claim in report.claims}
    resources = {claim.resource for claim in report.claims}
    deletes_nothing = (
        reconciled.ours.keys() <= keys and reconciled.checkpoint.ids().keys() <= resources
    )
    program = unit_at(job.program.call.unit).program_location
    return deletes_nothing and program.startswith("stackwire_units.")


def completion_of(
    job: ProgramJob, findings: Findings, holdings: Holdings, postponed: Collection[str]
) -> str:
    intent = job.target.intent
    key = job.target.key
    issued = {
        leaf.name: Secret(leaf.read())
        for leaf in leaves(findings.outputs)
        if isinstance(leaf, Credential)
        and leaf.issuer == intent.id
        and leaf.is_issued
        and not intent.is_lookup
    }
    return Completion(
        attempt=intent.attempt,
        finished=datetime.now(UTC),
        fingerprint=job.program.call.spec.fingerprint,
        spec=job.program.call.spec,
        holdings=holdings,
        postponed=sorted(postponed),
        outputs=codec.encode(findings.outputs, key),
        issued=codec.encode(issued, key),
        identity=findings.identity,
        status=codec.encode(findings.status, key),
        terminals=codec.encode(findings.terminals, key),
        logs=codec.encode(findings.logs, key),
        live=codec.encode(findings.live, key),
        warnings=findings.warnings,
        due=findings.due,
        warn_from=findings.warn_from,
        looked_up=findings.looked_up,
    ).model_dump_json()
