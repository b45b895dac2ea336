"""The interface for provider-specific code that the engine runs on each Pulumi resource."""

from collections.abc import Mapping
from typing import Any, Protocol

from stackwire.contract.context import Context
from stackwire.contract.modules import import_location
from stackwire.contract.provider import KUBERNETES, provider_name_of

_ADAPTERS = {KUBERNETES.name: "stackwire_units.kit.k8s.provider:KubernetesAdapter"}
ADAPTER_MODULES = [location.partition(":")[0] for location in _ADAPTERS.values()]


class ProviderAdapter(Protocol):
    """Configures and claims one provider's resources during one run of a program.

    A method's `resource` parameter is the argument that Pulumi passes to a transformation.
    """

    has_own_waits: bool
    """Whether the provider itself waits for a resource that `admit` has seen to become ready."""

    def default_settings(self) -> dict[str, str]:
        """Return the configuration for Pulumi's default provider, for resources that set none."""

    def admit(self, ctx: Context[Any], resource: Any) -> Any:
        """Set where a resource is deployed, and claim it. Returns a transformation's result."""

    def confine(self, resource: Any, credentials: Mapping[str, str]) -> None:
        """Raise if a resource would reach outside the sandbox, or use other credentials."""


def has_adapter(resource_type: str) -> bool:
    return provider_name_of(resource_type) in _ADAPTERS


def adapters_for(inputs: Any) -> dict[str, ProviderAdapter]:
    """Create the provider adapters for a program with these inputs, by provider name."""
    return {name: import_location(location)(inputs) for name, location in _ADAPTERS.items()}
