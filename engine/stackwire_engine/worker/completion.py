"""The record with which an update ends, and whether that may wait for the engine to store it."""

import json
from collections.abc import Collection
from datetime import UTC, datetime

from stackwire import Claim, Credential, Secret
from stackwire.catalogue.references import unit_at
from stackwire.contract.context import ProgramResult
from stackwire.values.tree import leaves
from stackwire_engine.state import codec, leaks
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Completion, Holdings
from stackwire_engine.state.sensitive_args import may_be_sensitive, without_values
from stackwire_engine.worker.job import ProgramJob, UpdateJob
from stackwire_engine.worker.ownership import ObservedState
from stackwire_engine.worker.programs import LATE_FIELDS

_PLAIN_FIELDS = ("identity", "warnings", "due", "warn_from", "looked_up")


def may_be_handed_over(job: ProgramJob, observed: ObservedState, claims: Collection[Claim]) -> bool:
    """Whether Pulumi may end before the program's last waits do.

    It deletes at its end, and nothing old may go before the new is ready. And only a built-in
    unit's waits are known to work in the engine's own process.
    """
    keys = {claim.key for claim in claims}
    resources = {claim.resource for claim in claims}
    deletes_nothing = observed.ours.keys() <= keys and observed.checkpoint.ids().keys() <= resources
    program = unit_at(job.call.unit).program_location
    return deletes_nothing and program.startswith("stackwire_units.")


def completion_of(
    job: ProgramJob, result: ProgramResult, declared: Holdings, holdings: Holdings, moved: set[str]
) -> str:
    intent = job.target.intent
    key = job.target.key
    postponed = job.postponed if isinstance(job, UpdateJob) else ()
    issued = {
        leaf.name: Secret(leaf.read())
        for leaf in leaves(result.outputs)
        if isinstance(leaf, Credential)
        and leaf.issuer == intent.id
        and leaf.is_issued
        and not intent.is_lookup
    }
    sensitive = {each.reveal() for each in result.sensitive}
    spec, sealed_args = without_values(job.call.spec, sensitive, key)
    earlier = job.target.checkpoint or Checkpoint()
    leaked = leaks.values_in_the_clear(earlier, may_be_sensitive(unit_at(job.call.unit)), sensitive)
    return Completion(
        attempt=intent.attempt,
        finished=datetime.now(UTC),
        fingerprint=spec.fingerprint,
        spec=spec,
        sealed_args=sealed_args,
        leaked=key.seal(json.dumps(sorted(leaked))) if leaked else "",
        holdings=holdings,
        postponed=sorted(postponed),
        moved=sorted(moved.intersection(postponed)),
        declared=declared if postponed else None,
        issued=codec.encode(issued, key),
        **{name: codec.encode(getattr(result, name), key) for name in LATE_FIELDS},
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
    ).model_dump_json()
