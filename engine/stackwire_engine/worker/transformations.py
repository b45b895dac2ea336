"""Sees each resource that a program declares before Pulumi does, so that each gets a claim."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pulumi

from stackwire import Context, StackwireError
from stackwire.contract.claim import ResourceClaim, resource_claim
from stackwire.contract.context import ProgramResult
from stackwire.contract.errors import sandbox_violation
from stackwire.contract.provider import HARMLESS_PROVIDERS, provider_name_of
from stackwire.contract.provider_adapter import ProviderAdapter, adapters_for
from stackwire.values.tree import Tree
from stackwire_engine.state.checkpoint import Checkpoint, Resource, is_default_provider, is_object

# MERGED stackwire_engine.worker.admission: Sees each resource that a program declares before Pulumi does, so that each gets a claim.


_Args = pulumi.ResourceTransformationArgs
_Result = pulumi.ResourceTransformationResult | None


@dataclass
class AdoptionById:
    """The ids that the user has given for resources that exist already."""

    instance: str = ""
    ids: Mapping[str, str] = field(default_factory=dict)
    """By the resource's name. An empty name means the only one that is in question."""
    recorded: Mapping[str, str] = field(default_factory=dict)
    """The ids in the state, by resource."""
    cut_off: tuple[str, ...] = ()
    given: dict[str, str] = field(default_factory=dict)
    """The resources that have taken an id so far."""

    def id_for(self, resource: str) -> str | None:
        """Return the id to import the resource by. None if it is to be made, or is recorded."""
        is_in_question = not self.cut_off or resource in self.cut_off
        named = self.ids.get(resource.partition("::")[2])
        wanted = named or (self.ids.get("") if is_in_question else None)
        if wanted:
            self.given[resource] = wanted
        return None if resource in self.recorded else wanted

    def validate(self) -> None:
        """Raise unless each id has gone to one resource, which has no other."""
        names = [resource.partition("::")[2] for resource in self.given]
        if len(self.given) > len(self.ids):
            remedy = f"Say which: `--adopt {self.instance}:{names[0]}=ID`."
            raise StackwireError(f"the id could be that of {' or '.join(names)}", remedy)
        if len(self.given) < len(self.ids):
            unused = next(name for name in self.ids if name not in names)
            cause = f"it has no resource{f' {unused!r}' * bool(unused)} that is adopted by an id"
            raise StackwireError(cause, f"Check the name, or pass `--adopt {self.instance}` alone.")
        for resource, wanted in self.given.items():
            if (held := self.recorded.get(resource, wanted)) != wanted:
                remedy = f"To let go of that, run `stackwire forget GRAPH {self.instance}` first."
                raise StackwireError(f"it holds '{held}' already, and not '{wanted}'", remedy)


@dataclass
class ResourceTracker:
    """Watches one run of a program."""

    stewards: Mapping[str, ProviderAdapter]
    result: ProgramResult
    adoption: AdoptionById = field(default_factory=AdoptionById)
    resources: dict[str, pulumi.CustomResource] = field(default_factory=dict)
    """Those that go by id, unless the program claims them itself."""

    def begin(self, ctx: Context[Any]) -> None:
        pulumi.runtime.register_stack_transformation(partial(self._hand_to_steward, ctx))
        pulumi.runtime.register_stack_transformation(self._note)

    def claim_unclaimed(self, instance_id: str) -> None:
        """Claim what the program has not. Nobody has said what that holds, so it may be data."""
        claimed = {claim.resource for claim in self.result.claims.values()}
        for resource in self.resources:
            if resource not in claimed:
                claim = resource_claim(instance_id, *resource.split("::", 1))
                self.result.claims[claim.key] = claim
        self.adoption.validate()
        self.identify({**self.adoption.recorded, **self.adoption.given})

    def identify(self, ids: Mapping[str, str]) -> None:
        """Put into the claims the ids of these resources."""
        for key, claim in self.result.claims.items():
            if isinstance(claim, ResourceClaim) and claim.resource in ids:
                self.result.claims[key] = claim.with_resource_id(ids[claim.resource])

    async def ids(self) -> dict[str, str]:
        """Return the ids of the resources, once they have been made."""
        return {name: await each.id.future() or "" for name, each in self.resources.items()}

    def _hand_to_steward(self, ctx: Context[Any], args: _Args) -> _Result:
        steward = self.stewards.get(provider_name_of(args.type_))
        result: _Result = steward.admit(ctx, args) if steward else None
        return result

    def _note(self, args: _Args) -> _Result:
        if not (isinstance(args.resource, pulumi.CustomResource) and is_object(args.type_)):
            return None
        resource = f"{args.type_}::{args.name}"
        claims = reversed(self.result.claims.values())
        claim = next((each for each in claims if each.resource == resource), None)
        is_only_used = args.opts.id or args.opts.urn or args.opts.retain_on_delete
        is_looked_after = claim or is_only_used or provider_name_of(args.type_) in self.stewards
        if is_looked_after and not isinstance(claim, ResourceClaim):
            return None
        self.resources[resource] = args.resource
        if not (wanted := self.adoption.id_for(resource)):
            return None
        options = args.opts.merge(pulumi.ResourceOptions(import_=wanted))
        return pulumi.ResourceTransformationResult(args.props, options)


# MERGED stackwire_engine.worker.reach: Where a program's resources may go: to what is wired to it, and in the sandbox nowhere else.


class ProviderScope:
    """Decides where the resources of a program with these inputs may go."""

    def __init__(self, inputs: Tree) -> None:
        self.stewards: dict[str, ProviderAdapter] = adapters_for(inputs)

    @property
    def pulumi_config(self) -> dict[str, str]:
        """For the default providers, which serve the resources that name none."""
        return {
            f"{provider}:{name}": value
            for provider, steward in self.stewards.items()
            for name, value in steward.default_settings().items()
        }

    def with_wired_defaults(self, checkpoint: Checkpoint) -> Checkpoint:
        """Point each default provider that went by the environment, as in 0.1.0, at the wires."""

        def pointed(resource: Resource) -> Resource:
            steward = self.stewards.get(provider_name_of(resource["type"]))
            settings = steward.default_settings() if steward else {}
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
        """Refuse a resource that would reach beyond the sandbox."""
        provider = provider_name_of(args.type_)
        if steward := self.stewards.get(provider):
            steward.confine(args, credentials)
        elif (
            isinstance(args.resource, pulumi.CustomResource) and provider not in HARMLESS_PROVIDERS
        ):
            is_provider = isinstance(args.resource, pulumi.ProviderResource)
            what = f"the provider {provider}" if is_provider else args.type_
            raise sandbox_violation(f"{what} is not in a cluster")
