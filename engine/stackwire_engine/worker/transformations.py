"""Pulumi stack transformations, which see each resource before Pulumi registers it.

They give each resource a claim, import resources by id, and enforce the sandbox.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pulumi

from stackwire import Context, StackwireError
from stackwire.contract.claim import ResourceClaim, resource_claim
from stackwire.contract.context import ProgramResult
from stackwire.contract.errors import sandbox_violation
from stackwire.contract.provider import is_local_resource, provider_name_of
from stackwire.contract.provider_adapter import ProviderAdapter, adapters_for
from stackwire.values.tree import Tree
from stackwire_engine.state.checkpoint import Checkpoint, Resource, is_default_provider, is_object

_Args = pulumi.ResourceTransformationArgs
_Result = pulumi.ResourceTransformationResult | None


@dataclass
class AdoptionById:
    """The provider ids of existing resources that the user has passed with `--adopt`."""

    instance: str = ""
    ids: Mapping[str, str] = field(default_factory=dict)
    """The ids, by resource name. The empty name stands for the only resource that can be meant."""
    recorded: Mapping[str, str] = field(default_factory=dict)
    """The provider ids that the state already has, by resource."""
    cut_off: tuple[str, ...] = ()
    given: dict[str, str] = field(default_factory=dict)
    """The ids that have been assigned so far, by resource."""

    def id_for(self, resource: str) -> str | None:
        """Return the id to import the resource by, or None if it is new or already in the state."""
        is_candidate = not self.cut_off or resource in self.cut_off
        named = self.ids.get(resource.partition("::")[2])
        wanted = named or (self.ids.get("") if is_candidate else None)
        if wanted:
            self.given[resource] = wanted
        return None if resource in self.recorded else wanted

    def validate(self) -> None:
        """Raise unless each id was assigned to exactly one resource, which has no other id."""
        names = [resource.partition("::")[2] for resource in self.given]
        if len(self.given) > len(self.ids):
            remedy = f"Name the resource, as in `--adopt {self.instance}:{names[0]}=ID`."
            raise StackwireError(
                f"the id given with --adopt could belong to {' or '.join(names)}", remedy
            )
        if len(self.given) < len(self.ids):
            unused = next(name for name in self.ids if name not in names)
            cause = (
                f"{self.instance} has no resource{f' {unused!r}' * bool(unused)} that is adopted "
                "by an id"
            )
            raise StackwireError(
                cause,
                f"Check the resource's name, or pass `--adopt {self.instance}` without an id.",
            )
        for resource, wanted in self.given.items():
            if (recorded_id := self.recorded.get(resource, wanted)) != wanted:
                remedy = (
                    f"To stop managing '{recorded_id}', run "
                    f"`stackwire forget GRAPH {self.instance}` "
                    "first."
                )
                raise StackwireError(
                    f"{self.instance} already manages '{recorded_id}', so it cannot adopt "
                    f"'{wanted}'",
                    remedy,
                )


@dataclass
class ResourceTracker:
    """Sees each resource that one run of a program declares, so that each gets a claim."""

    adapters: Mapping[str, ProviderAdapter]
    result: ProgramResult
    adoption: AdoptionById = field(default_factory=AdoptionById)
    resources: dict[str, pulumi.CustomResource] = field(default_factory=dict)
    """The resources that are tracked by provider id, because they have no more specific claim."""

    def begin(self, ctx: Context[Any]) -> None:
        pulumi.runtime.register_stack_transformation(partial(self._apply_adapter, ctx))
        pulumi.runtime.register_stack_transformation(self._track)

    def claim_unclaimed(self, instance_id: str) -> None:
        """Give a default claim to each resource that the program has not claimed.

        Nothing says what such a resource stores, so the default claim assumes that it holds data.
        """
        claimed = {claim.resource for claim in self.result.claims.values()}
        for resource in self.resources:
            if resource not in claimed:
                claim = resource_claim(instance_id, *resource.split("::", 1))
                self.result.claims[claim.key] = claim
        self.adoption.validate()
        self.identify({**self.adoption.recorded, **self.adoption.given})

    def identify(self, ids: Mapping[str, str]) -> None:
        """Write these provider ids, given by resource, into the resources' claims."""
        for key, claim in self.result.claims.items():
            if isinstance(claim, ResourceClaim) and claim.resource in ids:
                self.result.claims[key] = claim.with_resource_id(ids[claim.resource])

    async def ids(self) -> dict[str, str]:
        """Wait until the tracked resources exist, and return their provider ids."""
        return {name: await resource.id.future() or "" for name, resource in self.resources.items()}

    def _apply_adapter(self, ctx: Context[Any], args: _Args) -> _Result:
        adapter = self.adapters.get(provider_name_of(args.type_))
        result: _Result = adapter.admit(ctx, args) if adapter else None
        return result

    def _track(self, args: _Args) -> _Result:
        if not (isinstance(args.resource, pulumi.CustomResource) and is_object(args.type_)):
            return None
        resource = f"{args.type_}::{args.name}"
        claims = reversed(self.result.claims.values())
        claim = next((claim for claim in claims if claim.resource == resource), None)
        is_unmanaged = args.opts.id or args.opts.urn or args.opts.retain_on_delete
        is_tracked = claim or is_unmanaged or provider_name_of(args.type_) in self.adapters
        if is_tracked and not isinstance(claim, ResourceClaim):
            return None
        self.resources[resource] = args.resource
        if not (wanted := self.adoption.id_for(resource)):
            return None
        options = args.opts.merge(pulumi.ResourceOptions(import_=wanted))
        return pulumi.ResourceTransformationResult(args.props, options)


class ProviderScope:
    """Directs a program's resources to the clusters in its inputs, and enforces the sandbox."""

    def __init__(self, inputs: Tree) -> None:
        self.adapters: dict[str, ProviderAdapter] = adapters_for(inputs)

    @property
    def pulumi_config(self) -> dict[str, str]:
        """The config of Pulumi's default providers, for resources that name no provider."""
        return {
            f"{provider}:{name}": value
            for provider, adapter in self.adapters.items()
            for name, value in adapter.default_settings().items()
        }

    def with_wired_defaults(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the checkpoint with its default providers set to use the wired cluster.

        Release 0.1.0 left default providers to read their settings from environment variables.
        """

        def pointed(resource: Resource) -> Resource:
            adapter = self.adapters.get(provider_name_of(resource["type"]))
            settings = adapter.default_settings() if adapter else {}
            is_pointed = settings.keys() <= resource.get("inputs", {}).keys()
            if is_pointed or not is_default_provider(resource["urn"]):
                return resource
            return resource | {
                part: resource.get(part, {}) | settings for part in ("inputs", "outputs")
            }

        return checkpoint.edited(pointed)

    def confine(
        self, credentials: Mapping[str, str], args: pulumi.ResourceTransformationArgs
    ) -> None:
        """Raise if the resource would be created outside the sandbox."""
        provider = provider_name_of(args.type_)
        if adapter := self.adapters.get(provider):
            adapter.confine(args, credentials)
        elif isinstance(args.resource, pulumi.CustomResource) and not is_local_resource(args.type_):
            is_provider = isinstance(args.resource, pulumi.ProviderResource)
            what = f"the provider {provider}" if is_provider else args.type_
            raise sandbox_violation(f"{what} is not in a cluster")
