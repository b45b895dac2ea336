"""Merges several stacks' checkpoints into one for a shared Pulumi update, and splits the result.

In the merged checkpoint, each member's root resource is a component of a type of its own, which
makes the member's URNs unique. Resource names stay, and providers with equal settings become one.
"""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from stackwire_engine.state.checkpoint import EMPTY_MANIFEST, ROOT_TYPE, Checkpoint, Resource

SHARED_STACK = "shared"
_PROVIDER_PREFIX = "pulumi:providers:"
_MEMBER_PREFIX = "stackwire:member:"
_UNMERGEABLE_FIELDS = (
    "aliases",
    "deletedWith",
    "replaceWith",
    "viewOf",
    "resourceHooks",
    "external",
)


@dataclass(frozen=True)
class StackMember:
    """Translates between the URNs of one stack and the URNs of the merged checkpoint."""

    project: str
    stack: str
    name: str
    """Tells this member from the other members of an update."""

    @property
    def root(self) -> str:
        return root_urn(self.project, self.stack)

    @property
    def root_type(self) -> str:
        return _MEMBER_PREFIX + self.name

    def urn(self, resource_type: str, name: str) -> str:
        """Return the stack's URN of a resource whose parent is the root."""
        return f"{self._own_prefix}{resource_type}::{name}"

    def shared_urn(self, urn: str) -> str:
        if urn == self.root:
            return self._shared_root
        return self._shared_prefix + urn.removeprefix(self._own_prefix)

    def own_urn(self, urn: str) -> str:
        return self.root if urn == self._shared_root else self.with_own_urns(urn, count=1)

    def with_own_urns(self, text: str, count: int = -1) -> str:
        return text.replace(self._shared_prefix, self._own_prefix, count)

    def can_merge(self, checkpoint: Checkpoint) -> bool:
        """Whether merging and splitting would give the checkpoint back without a loss."""
        providers = providers_in(checkpoint)
        return (
            not checkpoint.deployment.get("pending_operations")
            and len(set(map(self.shared_reference, providers))) == len(providers)
            and all(map(self._is_plain_provider, providers))
            and all(
                resource["urn"].startswith(self._own_prefix)
                and (resource["urn"] == self.root or resource.get("parent"))
                and not any(map(resource.get, _UNMERGEABLE_FIELDS))
                for resource in checkpoint.resources
            )
            and not _urns_used_by(checkpoint.resources) & {item["urn"] for item in providers}
        )

    def shared_reference(self, provider: Resource) -> str:
        return reference_to(_shared_provider(self.project, provider))

    def to_shared(self, checkpoint: Checkpoint) -> list[Resource]:
        """Return the checkpoint's resources as the merged checkpoint holds them."""
        providers = providers_in(checkpoint)
        references = {reference_to(item): self.shared_reference(item) for item in providers}
        resources = [_shared_provider(self.project, provider) for provider in providers]
        for resource in checkpoint.resources:
            if not _is_provider(resource):
                resources.append(_translated(resource, self.shared_urn, references))
            if resource["urn"] == self.root:
                parent = root_urn(self.project, SHARED_STACK)
                resources[-1] |= {"type": self.root_type, "parent": parent}
        return resources

    def from_shared(self, part: list[Resource], providers: list[Resource]) -> list[Resource]:
        """Return the stack's resources, given its `part_of` the merged ones and its `providers`."""
        references = {self.shared_reference(item): reference_to(item) for item in providers}
        resources = [_translated(resource, self.own_urn, references) for resource in part]
        root, *others = resources
        del root["parent"]
        return [root | {"type": ROOT_TYPE}, *providers, *others]

    def _is_plain_provider(self, provider: Resource) -> bool:
        """Whether a provider can be registered first, from its stored inputs."""
        inputs = provider.get("inputs", {})
        return (
            provider.get("parent") == self.root
            and not provider.get("dependencies")
            and all(isinstance(inputs[name], str) for name in inputs.keys() - {"__internal"})
        )

    @property
    def _own_prefix(self) -> str:
        return f"urn:pulumi:{self.stack}::{self.project}::"

    @property
    def _shared_prefix(self) -> str:
        return f"urn:pulumi:{SHARED_STACK}::{self.project}::{self.root_type}$"

    @property
    def _shared_root(self) -> str:
        return f"{self._shared_prefix.removesuffix('$')}::{self.project}-{self.stack}"


def merge(project: str, members: Iterable[list[Resource]], secrets_provider: Any) -> Checkpoint:
    """Return one checkpoint with the resources that each member's `to_shared` has returned."""
    resources = [resource for member in members for resource in member]
    providers = {resource["urn"]: resource for resource in resources if _is_provider(resource)}
    root = {"urn": root_urn(project, SHARED_STACK), "custom": False, "type": ROOT_TYPE}
    others = (resource for resource in resources if not _is_provider(resource))
    deployment = {"manifest": EMPTY_MANIFEST, "resources": [root, *providers.values(), *others]}
    encryption = {"secrets_providers": secrets_provider} if secrets_provider else {}
    return Checkpoint(deployment | encryption)


def part_of(merged: Checkpoint, name: str) -> Checkpoint:
    """Return the resources of the member with this name, without providers.

    Pending operations are left out. A member's claims can find the objects of those operations.
    """
    resources = [resource for resource in merged.resources if member_of(resource["urn"]) == name]
    common = {key: item for key, item in merged.deployment.items() if key != "pending_operations"}
    return Checkpoint(common | {"resources": resources})


def member_of(urn: str) -> str | None:
    """Return the name of the member that a URN of the merged checkpoint belongs to."""
    first_type = urn.split("::", 3)[2].partition("$")[0]
    return (
        first_type.removeprefix(_MEMBER_PREFIX) if first_type.startswith(_MEMBER_PREFIX) else None
    )


def root_urn(project: str, stack: str) -> str:
    return f"urn:pulumi:{stack}::{project}::{ROOT_TYPE}::{project}-{stack}"


def providers_in(checkpoint: Checkpoint) -> list[Resource]:
    return list(filter(_is_provider, checkpoint.resources))


def reference_to(provider: Resource) -> str:
    return f"{provider['urn']}::{provider['id']}"


def _is_provider(resource: Resource) -> bool:
    return bool(resource["type"].startswith(_PROVIDER_PREFIX))


def _shared_provider(project: str, provider: Resource) -> Resource:
    settings = {
        name: value for name, value in provider.get("inputs", {}).items() if name != "__internal"
    }
    name = sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
    return {
        "urn": f"urn:pulumi:{SHARED_STACK}::{project}::{provider['type']}::{name}",
        "custom": True,
        "id": name,
        "type": provider["type"],
        "inputs": settings,
        "outputs": settings,
        "parent": root_urn(project, SHARED_STACK),
    }


def _urns_used_by(resources: Collection[Resource]) -> set[str]:
    """Return the URNs that the resources name as a parent or a dependency."""
    used: set[str] = set()
    for resource in resources:
        by_property = (resource.get("propertyDependencies") or {}).values()
        used.update([resource.get("parent", "")], resource.get("dependencies") or ())
        used.update(urn for urns in by_property for urn in urns or ())
    return used


def _translated(
    resource: Resource, translate: Callable[[str], str], references: dict[str, str]
) -> Resource:
    result = resource | {"urn": translate(resource["urn"])}
    if resource.get("parent"):
        result["parent"] = translate(resource["parent"])
    if resource.get("provider"):
        result["provider"] = references[resource["provider"]]
    if resource.get("dependencies"):
        result["dependencies"] = list(map(translate, resource["dependencies"]))
    if by_property := resource.get("propertyDependencies"):
        result["propertyDependencies"] = {
            name: urns and list(map(translate, urns)) for name, urns in by_property.items()
        }
    return result
