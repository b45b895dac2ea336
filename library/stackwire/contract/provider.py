"""Pulumi and Terraform providers that create a unit's resources, and their settings."""

import json
import re
from dataclasses import dataclass
from typing import Self

from stackwire.contract.errors import Invalid
from stackwire.contract.model import Entity
from stackwire.contract.secret import Credential, Secret

_NAME = r"[a-z0-9][a-z0-9-]{0,62}"
_VERSION = r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}(?:-[0-9A-Za-z.-]{1,60})?"
_HOST = r"[a-z0-9][a-z0-9.-]{0,200}(?::[0-9]{1,5})?"
_ADDRESS = rf"(?:({_HOST})/)?({_NAME})/({_NAME})"
_DEFAULT_REGISTRY = "registry.opentofu.org"

_LOCAL_PROVIDERS = ("random", "tls", "time", "null")
"""The providers whose resources exist only in the state. They hold no data and contact nothing."""
LOGIN = "login"
"""The label of the credential in `ProviderSettings.login`."""


@dataclass(frozen=True)
class Provider:
    """A provider at an exact version. Units list their providers, and the engine installs them.

    For example:

        RANDOM = Provider.terraform("hashicorp/random@3.9.0")

        class Password(Unit, type="acme.password", providers=[RANDOM]): ...
    """

    name: str
    """The provider's Pulumi package name, which is the prefix of its resource types."""
    version: str
    address: str = ""
    """The `REGISTRY/NAMESPACE/NAME` of an OpenTofu or Terraform provider. Otherwise empty."""
    releases: str = ""
    go_package: str = ""

    def __post_init__(self) -> None:
        # Validate strictly: the fields go into paths and URLs, and may come from the state.
        is_valid = re.fullmatch(f"{_NAME}@{_VERSION}", f"{self.name}@{self.version}")
        if not (is_valid and re.fullmatch(f"({_ADDRESS})?", self.address)):
            raise Invalid(
                f"{self} is not a valid provider name and version",
                "Create the provider with `Provider.terraform` or `Provider.plugin`.",
            )

    @property
    def is_local(self) -> bool:
        """Whether the provider's resources hold no data and contact nothing, as `random`'s do."""
        return self.name in _LOCAL_PROVIDERS

    @classmethod
    def terraform(cls, address: str) -> Self:
        """Return the OpenTofu or Terraform provider at an address like `hashicorp/aws@6.46.0`.

        The provider comes from OpenTofu's registry, unless the address begins with another host.
        """
        written, _, version = address.partition("@")
        match = re.fullmatch(_ADDRESS, written.lower())
        if not match or not re.fullmatch(f"v?{_VERSION}", version):
            remedy = "Write NAMESPACE/NAME@VERSION, like hashicorp/aws@6.46.0."
            raise Invalid(f"{address!r} is not a provider at an exact version", remedy)
        registry, namespace, name = match.groups(_DEFAULT_REGISTRY)
        package = f"{name}-tf" if name == KUBERNETES.name else name
        return cls(package, version.removeprefix("v"), f"{registry}/{namespace}/{name}")

    @classmethod
    def plugin(cls, name: str, *, releases: str = "", go_package: str = "") -> Self:
        """Return the native Pulumi provider with a name and version like `command@1.1.3`.

        `releases` is the URL of the folder with the provider's archives, if they are not in
        Pulumi's GitHub releases. `go_package` is the provider's main Go package as `PATH@VERSION`,
        which is built from source if there is no archive.
        """
        match = re.fullmatch(f"({_NAME})@v?({_VERSION})", name)
        if not match:
            remedy = "Write NAME@VERSION, like command@1.1.3."
            raise Invalid(f"{name!r} is not a plug-in at an exact version", remedy)
        if releases and not re.fullmatch(r"https?://[^\s{}@]+", releases):
            raise Invalid(
                "the provider's `releases` is not a plain HTTP or HTTPS URL",
                "Write https://HOST/PATH, without credentials or spaces.",
            )
        if go_package and not re.fullmatch(r"\w[\w./~-]*@[\w.+-]+", go_package):
            raise Invalid(f"{go_package!r} is not a Go package", "Write PATH@VERSION.")
        return cls(match[1], match[2], releases=releases.rstrip("/"), go_package=go_package)

    def __str__(self) -> str:
        return f"{self.address or self.name}@{self.version}"


KUBERNETES = Provider("kubernetes", "4.34.2")
"""Pulumi's Kubernetes provider, which is the default for a unit that lists no providers."""
BRIDGE = Provider("terraform-provider", "1.4.0")
"""Pulumi's plug-in that runs any OpenTofu or Terraform provider."""


def provider_name_of(resource_type: str) -> str:
    """Return the provider name in a Pulumi type, like `aws` for `aws:s3:Bucket`.

    A provider's own type, like `pulumi:providers:aws`, gives the same name.
    """
    return resource_type.removeprefix("pulumi:providers:").partition(":")[0]


def is_local_resource(resource: str) -> bool:
    """Whether a Pulumi resource exists only in the state, like a `random` password.

    `resource` is a resource type, or a claim's `TYPE::NAME`.
    """
    return provider_name_of(resource) in _LOCAL_PROVIDERS


def bridge_parameter(provider: Provider) -> bytes:
    """Return the parameter that tells Pulumi's Terraform bridge which provider to run."""
    remote = {"url": provider.address, "version": provider.version}
    return json.dumps({"remote": remote, "providerName": provider.name}).encode()


class ProviderSettings(Entity, type="provider.settings"):
    """A provider's configuration: where it creates resources, and with which credentials."""

    provider: str
    """The name of the provider that these settings configure."""
    place: dict[str, str]
    """The settings that say where resources go, such as a region, in the form that Pulumi takes."""
    login: Credential
    """The remaining settings, such as access keys. Every command reads them again."""


def login_content(settings: dict[str, str], secrets: list[Secret]) -> str:
    """Serialize provider settings, and the secrets among them, for `ProviderSettings.login`."""
    return json.dumps({"settings": settings, "secrets": [secret.reveal() for secret in secrets]})


def login_settings(settings: ProviderSettings) -> dict[str, str]:
    return dict(json.loads(settings.login.read())["settings"])


def secrets_in_login(name: str, content: str) -> list[Secret]:
    """Return the secrets in a `ProviderSettings.login` credential. Empty for other credentials."""
    try:
        return list(map(Secret, json.loads(content)["secrets"])) if name.endswith(LOGIN) else []
    except (ValueError, LookupError, TypeError):
        return []
