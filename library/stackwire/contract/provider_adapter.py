"""What the engine asks of the code that knows one provider's objects better than Pulumi does."""

from collections.abc import Mapping
from typing import Any, Protocol

from stackwire.contract.context import Context
from stackwire.contract.modules import import_location
from stackwire.contract.provider import KUBERNETES, provider_name_of

_ADAPTERS = {KUBERNETES.name: "stackwire_units.kit.k8s.provider:KubernetesAdapter"}
ADAPTER_MODULES = [location.partition(":")[0] for location in _ADAPTERS.values()]


class ProviderAdapter(Protocol):
    """Looks after one provider's resources in one run of a program.

    `resource` is what Pulumi gives a transformation.
    """

    def default_settings(self) -> dict[str, str]:
        """Return the settings for whatever is left to Pulumi's default provider."""

    def admit(self, ctx: Context[Any], resource: Any) -> Any:
        """Place and claim a resource. Returns what a transformation does."""

    def confine(self, resource: Any, credentials: Mapping[str, str]) -> None:
        """Refuse a resource that would reach beyond the sandbox, and these credentials."""


def has_adapter(resource_type: str) -> bool:
    return provider_name_of(resource_type) in _ADAPTERS


def adapters_for(inputs: Any) -> dict[str, ProviderAdapter]:
    """Return the stewards of a program with this tree of inputs, by their providers' names."""
    return {name: import_location(location)(inputs) for name, location in _ADAPTERS.items()}
