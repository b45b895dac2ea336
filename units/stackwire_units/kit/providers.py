"""Creates resources and calls functions of any Pulumi or Terraform provider, without its SDK."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any

import pulumi
from pulumi.runtime.settings import register_package

from stackwire import Context, Provider, ProviderSettings, Secret, StackwireError
from stackwire.contract.claim import resource_claim
from stackwire.contract.late import refuse_stringified_outputs
from stackwire.contract.provider import BRIDGE, bridge_parameter, login_settings
from stackwire.values.tree import leaves, map_leaves
from stackwire_units.kit.k8s.manifests import refuse_inexact_numbers


class ProviderResources:
    """Creates an instance's resources with one provider, which the unit must declare.

    Without `settings`, the provider reads its settings from environment variables. Types and fields
    are named as in the provider's Pulumi schema. A second `ProviderResources` for the same provider
    needs a `name`.

    For example:

        random = ProviderResources(ctx, RANDOM)
        made = random.make("random:index/pet:Pet", ctx.id, {"length": 2})
    """

    def __init__(
        self,
        ctx: Context[Any],
        provider: Provider,
        settings: ProviderSettings | None = None,
        *,
        name: str = "",
    ) -> None:
        if settings and settings.provider != provider.name:
            cause = (
                f"{ctx.id} uses the provider {provider.name}, but is wired to the settings of "
                f"{settings.provider}"
            )
            raise StackwireError(cause, f"Wire settings for {provider.name}.")
        self._ctx = ctx
        self._is_bridged = bool(provider.address)
        self._settings = settings
        self._package = (
            _register_bridged(provider) if provider.address and not ctx.is_offline else None
        )
        self._provider = pulumi.ProviderResource(
            provider.name,
            name or ctx.id,
            _configuration(settings),
            pulumi.ResourceOptions(parent=ctx.parent, version=provider.version),
            package_ref=self._package,
        )

    def options(
        self, *, holds_data: bool = True, label: str = "", spelling: Mapping[str, str] | None = None
    ) -> pulumi.ResourceOptions:
        """Return options that give a resource this provider and a claim.

        They also work with a typed SDK's resources. Plans show the resource as `label`. `spelling`
        maps Pulumi's field names to the names that plans show.
        """

        def claim(args: pulumi.ResourceTransformationArgs) -> None:
            # Child resources inherit this transformation, and may have other providers or their own
            # claims.
            is_own = claim in (args.opts.transformations or ())
            if is_own and isinstance(args.resource, pulumi.CustomResource) and not args.opts.id:
                plain = resource_claim(self._ctx.id, args.type_, args.name, holds_data=holds_data)
                details = {"settings": self._settings, "spelling": dict(spelling or {})}
                self._ctx.claim(plain.model_copy(update=details | {"label": label or plain.label}))

        return pulumi.ResourceOptions(
            provider=self._provider,
            parent=self._ctx.parent,
            # Terraform providers expect deletion before replacement, and rarely give the new object
            # a different name.
            delete_before_replace=self._is_bridged or None,
            transformations=[claim],
        )

    def make(
        self,
        resource_type: str,
        name: str,
        inputs: Mapping[str, Any],
        *,
        outputs: Iterable[str] = (),
        options: pulumi.ResourceOptions | None = None,
    ) -> pulumi.CustomResource:
        """Create a resource. Its `inputs` and `outputs` become attributes of the result."""
        properties = dict.fromkeys(outputs) | _as_inputs(inputs)
        return pulumi.CustomResource(
            resource_type, name, properties, options or self.options(), package_ref=self._package
        )

    def ask(self, function: str, inputs: Mapping[str, Any]) -> pulumi.Output[dict[str, Any]]:
        """Call a provider function, which Terraform calls a data source, and return its result."""
        options = pulumi.InvokeOptions(provider=self._provider)
        return pulumi.runtime.invoke_output(
            function, _as_inputs(inputs), options, package_ref=self._package
        )


def _register_bridged(provider: Provider) -> Awaitable[str]:
    parameter = b64encode(bridge_parameter(provider)).decode()
    names = BRIDGE.name, BRIDGE.version, "", provider.name, provider.version
    return asyncio.ensure_future(register_package(*names, parameter))


def _configuration(settings: ProviderSettings | None) -> dict[str, Any]:
    if settings is None:
        return {}
    login = login_settings(settings) if settings.login.is_issued else {}
    return settings.place | {name: pulumi.Output.secret(text) for name, text in login.items()}


def as_input(leaf: Any) -> Any:
    """Convert a `Secret` to a Pulumi secret. Any other value is returned unchanged."""
    return pulumi.Output.secret(leaf.reveal()) if isinstance(leaf, Secret) else leaf


def as_sensitive(ctx: Context[Any], leaf: Any) -> Any:
    """Convert a literal value of a sensitive attribute to a Pulumi secret, and have it redacted."""
    if type(leaf) not in (str, int, float):
        return leaf
    ctx.mark_sensitive(leaf)
    return pulumi.Output.secret(leaf)


def _as_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    refuse_inexact_numbers(dict(inputs), "an input of the provider")
    refuse_stringified_outputs(leaves(dict(inputs)))
    return dict(map_leaves(dict(inputs), as_input))
