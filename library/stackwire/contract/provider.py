"""Providers: the plug-ins that make a unit's resources, and the settings that they work with."""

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

HARMLESS_PROVIDERS = ("random", "tls", "time", "null")
"""Their resources exist in the state alone."""
LOGIN = "login"
"""What the credential of a `ProviderSettings` is labelled."""


@dataclass(frozen=True)
class Provider:
    """A provider at one version. A unit names those that it uses, and the engine installs them.

    For example:

        RANDOM = Provider.terraform("hashicorp/random@3.9.0")

        class Password(Unit, type="acme.password", providers=[RANDOM]): ...
    """

    name: str
    """Of its package in Pulumi, with which its resources' types begin."""
    version: str
    address: str = ""
    """Of an OpenTofu or Terraform provider: `REGISTRY/NAMESPACE/NAME`."""
    releases: str = ""
    go_package: str = ""

    def __post_init__(self) -> None:
        # These become parts of paths and URLs, and are also read from the state.
        is_sound = re.fullmatch(f"{_NAME}@{_VERSION}", f"{self.name}@{self.version}")
        if not (is_sound and re.fullmatch(f"({_ADDRESS})?", self.address)):
            raise Invalid(f"{self} names no provider", "Use Provider.terraform or Provider.plugin.")

    @classmethod
    def terraform(cls, address: str) -> Self:
        """An OpenTofu or Terraform provider, like `hashicorp/aws@6.46.0`.

        It comes from OpenTofu's registry, unless the address begins with another's host.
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
        """A native Pulumi provider, like `command@1.1.3`.

        `releases` is the URL of the folder with its archives, unless that is Pulumi's own on
        GitHub. `go_package` is its main package as `PATH@VERSION`, to build where there is none.
        """
        match = re.fullmatch(f"({_NAME})@v?({_VERSION})", name)
        if not match:
            remedy = "Write NAME@VERSION, like command@1.1.3."
            raise Invalid(f"{name!r} is not a plug-in at an exact version", remedy)
        if releases and not re.fullmatch(r"https?://[^\s{}@]+", releases):
            raise Invalid("its releases are not at a plain web address", "Write https://HOST/PATH.")
        if go_package and not re.fullmatch(r"\w[\w./~-]*@[\w.+-]+", go_package):
            raise Invalid(f"{go_package!r} is not a Go package", "Write PATH@VERSION.")
        return cls(match[1], match[2], releases=releases.rstrip("/"), go_package=go_package)

    def __str__(self) -> str:
        return f"{self.address or self.name}@{self.version}"


KUBERNETES = Provider("kubernetes", "4.34.2")
"""Pulumi's Kubernetes provider. A unit that names no providers has this one."""
BRIDGE = Provider("terraform-provider", "1.4.0")
"""Pulumi's plug-in that runs any OpenTofu or Terraform provider."""


def provider_name_of(resource_type: str) -> str:
    """Return the name of the provider that a type of resource belongs to, or stands for."""
    return resource_type.removeprefix("pulumi:providers:").partition(":")[0]


def bridge_parameter(provider: Provider) -> bytes:
    """Return what tells the bridge which provider to run."""
    remote = {"url": provider.address, "version": provider.version}
    return json.dumps({"remote": remote, "providerName": provider.name}).encode()


class ProviderSettings(Entity, type="provider.settings"):
    """Where a provider works, and as whom."""

    provider: str
    """Its name."""
    place: dict[str, str]
    """The settings that say where, as Pulumi takes them."""
    login: Credential
    """The others, which every command reads afresh."""


def login_content(settings: dict[str, str], secrets: list[Secret]) -> str:
    """Return the content of a login: its settings, and the secrets that are in them."""
    return json.dumps({"settings": settings, "secrets": [each.reveal() for each in secrets]})


def login_settings(settings: ProviderSettings) -> dict[str, str]:
    return dict(json.loads(settings.login.read())["settings"])


def secrets_in_login(name: str, content: str) -> list[Secret]:
    """Return the secrets in a credential, if it is a login."""
    try:
        return list(map(Secret, json.loads(content)["secrets"])) if name.endswith(LOGIN) else []
    except (ValueError, LookupError, TypeError):
        return []
