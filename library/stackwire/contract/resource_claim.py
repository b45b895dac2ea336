"""The default claim for a Pulumi resource, tracked by its provider id."""

import json
from typing import Self

from stackwire.contract.claim import Claim, Ownership
from stackwire.contract.provider import HARMLESS_PROVIDERS, ProviderSettings, provider_in

RESOURCE_CLAIM = "provider.resource"


class ResourceClaim(Claim, type=RESOURCE_CLAIM):
    """Such an object bears no mark and is known by its id alone, so Pulumi's state must vouch."""

    settings: ProviderSettings | None = None
    """Those that its provider was wired."""
    spelling: dict[str, str] = {}
    """For each field that Pulumi has renamed, what the provider's own docs call it."""
    id: str = ""
    """The provider's name for it, once it has been made."""
    identity: str = ""
    """Equal for two claims whose objects have one type, one id and one place."""

    def made_as(self, resource_id: str) -> Self:
        """Return the claim on the object with that id."""
        resource_type = self.resource.partition("::")[0]
        place = self.settings.place if self.settings else {}
        identity = json.dumps([resource_type, resource_id, place], sort_keys=True)
        is_real = resource_id and provider_in(resource_type) not in HARMLESS_PROVIDERS
        return self.model_copy(update={"id": resource_id, "identity": identity if is_real else ""})

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT if self.applied is None else Ownership.OURS

    def remove(self) -> None:
        """Only Pulumi can, and there is no object for this claim unless Pulumi knows of it."""


def resource_claim(
    instance_id: str, resource_type: str, name: str, *, holds_data: bool = True
) -> ResourceClaim:
    """Return an instance's claim on one of its resources."""
    resource = f"{resource_type}::{name}"
    return ResourceClaim(
        key=f"resource/{instance_id}/{resource}",
        label=f"{resource_type.rpartition(':')[2]} {name}",
        resource=resource,
        holds_data=holds_data and provider_in(resource_type) not in HARMLESS_PROVIDERS,
    )
