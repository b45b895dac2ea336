"""Takes a stack's resources along when their provider is pointed at another place."""

from stackwire import StackwireError
from stackwire_engine.worker.channel import Channel
from stackwire_engine.worker.job import ProgramJob
from stackwire_engine.worker.logins import moved, shifts, with_settings
from stackwire_engine.worker.ownership import ObservedState
from stackwire_engine.worker.stacks import refresh, scratch_copy, urns_of


def follow_providers(job: ProgramJob, observed: ObservedState, channel: Channel) -> set[str]:
    """Point the state at where its providers are wired to now, and return the resources affected.

    Pulumi would take them to be there, and leave them behind in the old place. What is there under
    the same id may just as well be someone else's.
    """
    target = job.target
    earlier = {claim.resource: claim.settings for claim in observed.by_id}
    claims = moved(observed.by_id, job.call.inputs)
    resources = {claim.resource for claim in claims}
    observed.checkpoint = with_settings(observed.checkpoint, claims)
    urns = urns_of(resources, observed.checkpoint)
    if not urns:
        return resources
    scratch = scratch_copy(target, observed.checkpoint)
    refresh(scratch.cli, target.stack, urns, channel)
    found = scratch.read(target.stack).ids()
    missing = ", ".join(claim.label for claim in claims if claim.resource not in found)
    if missing and not job.flags.accept_rebuilt:
        raise StackwireError(
            f"its provider has other settings now, and with those it finds no {missing}",
            "Point it back. To deploy afresh, pass --accept-rebuilt: "
            "whatever is left in the old place is forgotten.",
        )
    for claim in claims:
        changed = ", ".join(shifts(earlier[claim.resource], claim.settings))
        if changed and claim.identity and claim.resource in found and not job.flags.adopt:
            raise StackwireError(
                f"its provider has another {changed} now, "
                f"and the {claim.label} that it finds there may be someone else's",
                f"Point it back. If that is the same one, pass `--adopt {target.intent.name}`.",
            )
    return resources
