"""Where a program's resources may go: to what is wired to it, and in the sandbox nowhere else."""

from collections.abc import Mapping

import pulumi

from stackwire.contract.errors import beyond_the_sandbox
from stackwire.contract.provider import HARMLESS_PROVIDERS, provider_in
from stackwire.contract.steward import Steward, stewards_for
from stackwire.values.tree import Tree
from stackwire_engine.state.checkpoint import Checkpoint, Resource, is_default_provider


class Reach:
    """Decides where the resources of a program with these inputs may go."""

    def __init__(self, inputs: Tree) -> None:
        self.stewards: dict[str, Steward] = stewards_for(inputs)

    @property
    def pulumi_config(self) -> dict[str, str]:
        """For the default providers, which serve the resources that name none."""
        return {
            f"{provider}:{name}": value
            for provider, steward in self.stewards.items()
            for name, value in steward.default_settings().items()
        }

    def rehomed(self, checkpoint: Checkpoint) -> Checkpoint:
        """Point each default provider that went by the environment, as in 0.1.0, at the wires."""

        def pointed(resource: Resource) -> Resource:
            steward = self.stewards.get(provider_in(resource["type"]))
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
        provider = provider_in(args.type_)
        if steward := self.stewards.get(provider):
            steward.confine(args, credentials)
        elif (
            isinstance(args.resource, pulumi.CustomResource) and provider not in HARMLESS_PROVIDERS
        ):
            is_provider = isinstance(args.resource, pulumi.ProviderResource)
            what = f"the provider {provider}" if is_provider else args.type_
            raise beyond_the_sandbox(f"{what} is not in a cluster")
