"""Gives the providers in a stack's state the settings that count now.

Pulumi reaches a resource with the settings that it was last deployed with, which a rotation has
made useless.
"""

import json
import re
from collections.abc import Iterable

from stackwire import ProviderSettings
from stackwire.contract.provider import login_settings, provider_in
from stackwire.contract.resource_claim import ResourceClaim
from stackwire.values.tree import Tree, from_tree, maps_in
from stackwire_engine.state.checkpoint import (
    SECRET_SIGNATURE,
    Checkpoint,
    Resource,
    is_default_provider,
    resource_name,
)

_SECRET_MARK = {SECRET_SIGNATURE: "1b47061264138c4ac30d75fd1eb44270"}
_PULUMIS_OWN = ("version", "pluginDownloadURL", "__internal")
# Any other setting may say where the provider works.
_MANNERS = re.compile(
    r"timeout|retr(y|ies)|tags|labels|version|ssl|tls|cert|proxy|agent|^(max|min|skip|insecure)",
    re.IGNORECASE,
)


def with_settings(checkpoint: Checkpoint, claims: Iterable[ResourceClaim]) -> Checkpoint:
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
            part: _pulumis_own(resource.get(part, {})) | _as_stored(settings)
            for part in ("inputs", "outputs")
        }

    return checkpoint.edited(updated)


def moved(claims: Iterable[ResourceClaim], inputs: Tree) -> list[ResourceClaim]:
    """Return, with the new settings, the claims whose providers are wired to another place now."""
    maps = maps_in(inputs, lambda each: ProviderSettings.model_fields.keys() <= each.keys())
    wired = [from_tree(ProviderSettings, each) for each in maps]
    found = []
    for claim in claims:
        fitting = [each for each in wired if each.provider == provider_in(claim.resource)]
        old = claim.settings
        same = [each for each in fitting if old and each.login == old.login]
        if len(choices := same or fitting) > 1:
            continue
        new = next(iter(choices), None)
        if _whereabouts(new) != _whereabouts(old):
            found.append(claim.model_copy(update={"settings": new}))
    return found


def shifts(old: ProviderSettings | None, new: ProviderSettings | None) -> list[str]:
    """Return the settings that differ, and that may lead to another object of the same id."""
    before = old.place if old else {}
    after = new.place if new else {}
    changed = (name for name in before | after if before.get(name) != after.get(name))
    return [name for name in changed if not _MANNERS.search(name)]


def _whereabouts(settings: ProviderSettings | None) -> object:
    return settings and (settings.place, settings.login.name)


def _pulumis_own(properties: Tree) -> dict[str, Tree]:
    return {name: value for name, value in properties.items() if name in _PULUMIS_OWN}


def _as_stored(settings: ProviderSettings | None) -> dict[str, Tree]:
    if settings is None:
        return {}
    login = login_settings(settings)
    secrets = {name: _SECRET_MARK | {"plaintext": json.dumps(text)} for name, text in login.items()}
    return {**settings.place, **secrets}
