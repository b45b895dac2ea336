"""Gives the providers in a stack's state the settings that count now."""

import json
import re
from collections.abc import Iterable

from stackwire import ProviderSettings, StackwireError
from stackwire.contract.claim import ResourceClaim
from stackwire.contract.provider import login_settings, provider_name_of
from stackwire.values.tree import Tree, from_tree, maps_in
from stackwire_engine.state.checkpoint import (
    SECRET_SIGNATURE,
    Checkpoint,
    Resource,
    is_default_provider,
    resource_name,
)
from stackwire_engine.worker.ownership import ObservedState
from stackwire_engine.worker.protocol import Channel, ProgramJob
from stackwire_engine.worker.pulumi_run import refresh, scratch_copy, urns_of

# MERGED stackwire_engine.worker.logins: Gives the providers in a stack's state the settings that count now.
# MERGED
# MERGED Pulumi reaches a resource with the settings that it was last deployed with, which a rotation has
# MERGED made useless.


_SECRET_MARKER = {SECRET_SIGNATURE: "1b47061264138c4ac30d75fd1eb44270"}
_PULUMI_PROPERTIES = ("version", "pluginDownloadURL", "__internal")
# Any other setting may say where the provider works.
_NON_LOCATION_SETTINGS = re.compile(
    r"timeout|retr(y|ies)|tags|labels|version|ssl|tls|cert|proxy|agent|^(max|min|skip|insecure)",
    re.IGNORECASE,
)


def with_provider_settings(checkpoint: Checkpoint, claims: Iterable[ResourceClaim]) -> Checkpoint:
    """Return the state with the settings of these claims. Its logins are yet to be encrypted."""
    wanted = {claim.resource: claim.settings for claim in claims}
    by_provider = {
        each["provider"].rpartition("::")[0]: wanted[resource_name(each["urn"])]
        for each in checkpoint.objects()
        if resource_name(each["urn"]) in wanted
    }

    def updated(resource: Resource) -> Resource:
        if resource["urn"] not in by_provider or is_default_provider(resource["urn"]):
            return resource
        settings = by_provider[resource["urn"]]
        if settings and not settings.login.is_issued:
            return resource  # Its instance has left the graph, so the last login must do.
        return resource | {
            part: _pulumi_properties(resource.get(part, {})) | _checkpoint_properties(settings)
            for part in ("inputs", "outputs")
        }

    return checkpoint.edited(updated)


def _repointed_claims(claims: Iterable[ResourceClaim], inputs: Tree) -> list[ResourceClaim]:
    """Return, with the new settings, the claims whose providers are wired to another place now."""
    maps = maps_in(inputs, lambda each: ProviderSettings.model_fields.keys() <= each.keys())
    wired = [from_tree(ProviderSettings, each) for each in maps]
    found = []
    for claim in claims:
        fitting = [each for each in wired if each.provider == provider_name_of(claim.resource)]
        old = claim.settings
        same = [each for each in fitting if old and each.login == old.login]
        if len(choices := same or fitting) > 1:
            continue
        new = next(iter(choices), None)
        if _location_key(new) != _location_key(old):
            found.append(claim.model_copy(update={"settings": new}))
    return found


def _changed_location_settings(
    old: ProviderSettings | None, new: ProviderSettings | None
) -> list[str]:
    """Return the settings that differ, and that may lead to another object of the same id."""
    before = old.place if old else {}
    after = new.place if new else {}
    changed = (name for name in before | after if before.get(name) != after.get(name))
    return [name for name in changed if not _NON_LOCATION_SETTINGS.search(name)]


def _location_key(settings: ProviderSettings | None) -> object:
    return settings and (settings.place, settings.login.name)


def _pulumi_properties(properties: Tree) -> dict[str, Tree]:
    return {name: value for name, value in properties.items() if name in _PULUMI_PROPERTIES}


def _checkpoint_properties(settings: ProviderSettings | None) -> dict[str, Tree]:
    if settings is None:
        return {}
    login = login_settings(settings)
    secrets = {
        name: _SECRET_MARKER | {"plaintext": json.dumps(text)} for name, text in login.items()
    }
    return {**settings.place, **secrets}


# MERGED stackwire_engine.worker.moves: Takes a stack's resources along when their provider is pointed at another place.


def repoint_providers(job: ProgramJob, observed: ObservedState, channel: Channel) -> set[str]:
    """Point the state at where its providers are wired to now, and return the resources affected.

    Pulumi would take them to be there, and leave them behind in the old place. What is there under
    the same id may just as well be someone else's.
    """
    target = job.target
    earlier = {claim.resource: claim.settings for claim in observed.by_id}
    claims = _repointed_claims(observed.by_id, job.call.inputs)
    resources = {claim.resource for claim in claims}
    observed.checkpoint = with_provider_settings(observed.checkpoint, claims)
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
        changed = ", ".join(_changed_location_settings(earlier[claim.resource], claim.settings))
        if changed and claim.identity and claim.resource in found and not job.flags.adopt:
            raise StackwireError(
                f"its provider has another {changed} now, "
                f"and the {claim.label} that it finds there may be someone else's",
                f"Point it back. If that is the same one, pass `--adopt {target.intent.name}`.",
            )
    return resources
