"""Updates the provider settings and credentials in a stack's Pulumi state.

Pulumi reads and deletes a resource with the settings of its last deployment. Those stop working
when credentials are rotated, or when the provider is pointed at another account or region.
"""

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

_SECRET_MARKER = {SECRET_SIGNATURE: "1b47061264138c4ac30d75fd1eb44270"}
_PULUMI_PROPERTIES = ("version", "pluginDownloadURL", "__internal")
# Provider settings that cannot change which account, region or server the provider uses. Any other
# setting might.
_NON_LOCATION_SETTINGS = re.compile(
    r"timeout|retr(y|ies)|tags|labels|version|ssl|tls|cert|proxy|agent|^(max|min|skip|insecure)",
    re.IGNORECASE,
)


def with_provider_settings(checkpoint: Checkpoint, claims: Iterable[ResourceClaim]) -> Checkpoint:
    """Return the checkpoint with each provider's settings replaced by those in the claims.

    The credentials in the result are not encrypted yet.
    """
    wanted = {claim.resource: claim.settings for claim in claims}
    by_provider = {
        resource["provider"].rpartition("::")[0]: wanted[resource_name(resource["urn"])]
        for resource in checkpoint.objects()
        if resource_name(resource["urn"]) in wanted
    }

    def updated(resource: Resource) -> Resource:
        if resource["urn"] not in by_provider or is_default_provider(resource["urn"]):
            return resource
        settings = by_provider[resource["urn"]]
        if settings and not settings.login.is_issued:
            # The instance that issued the credentials has left the graph, so keep the stored
            # credentials.
            return resource
        return resource | {
            part: _pulumi_properties(resource.get(part, {})) | _checkpoint_properties(settings)
            for part in ("inputs", "outputs")
        }

    return checkpoint.edited(updated)


def repoint_providers(job: ProgramJob, observed: ObservedState, channel: Channel) -> set[str]:
    """Update the state for providers whose settings have changed. Return the affected resources.

    Pulumi would assume that the resources exist at the new location, such as another account, and
    would abandon them at the old location. So this raises if a resource is missing at the new
    location, or if the resource found there under the same id may be someone else's.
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
            f"the provider settings of {target.intent.name} have changed, and with the new "
            f"settings the provider finds no {missing}",
            "Restore the old settings, or pass --accept-rebuilt to create new resources. "
            "Stackwire then stops managing the resources at the old location.",
        )
    for claim in claims:
        changed = ", ".join(_changed_location_settings(earlier[claim.resource], claim.settings))
        if changed and claim.identity and claim.resource in found and not job.flags.adopt:
            raise StackwireError(
                f"the provider's {changed} has changed, so the {claim.label} that the provider "
                "finds under the same id may be someone else's",
                "Restore the old settings. If the resource is the same, pass "
                f"`--adopt {target.intent.name}`.",
            )
    return resources


def _repointed_claims(claims: Iterable[ResourceClaim], inputs: Tree) -> list[ResourceClaim]:
    """Return the claims whose provider is wired to different settings, with the new settings."""
    maps = maps_in(inputs, lambda fields: ProviderSettings.model_fields.keys() <= fields.keys())
    wired = [from_tree(ProviderSettings, fields) for fields in maps]
    found = []
    for claim in claims:
        matching = [
            settings for settings in wired if settings.provider == provider_name_of(claim.resource)
        ]
        old = claim.settings
        same = [settings for settings in matching if old and settings.login == old.login]
        if len(choices := same or matching) > 1:
            continue
        new = next(iter(choices), None)
        if _location_key(new) != _location_key(old):
            found.append(claim.model_copy(update={"settings": new}))
    return found


def _changed_location_settings(
    old: ProviderSettings | None, new: ProviderSettings | None
) -> list[str]:
    """Return the names of changed provider settings that could make an id mean another object."""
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
