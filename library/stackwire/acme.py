"""stackwire.acme"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

import stackwire
from stackwire import Composite, Duration, Entity, Invalid, Late, Model, Parts, Secret, Unit
from stackwire.dns import Zone
from stackwire.dns.zone import DNS_CATEGORY
from stackwire.k8s.args.locations import location_fields
from stackwire.k8s.args.strings import RouteHost
from stackwire.k8s.entities import Certificate
from stackwire.kit import PlacedArgs, PlacedInputs, PlacedUnit, placement_faults
from stackwire.net import L7Endpoint


def _check_directory(url: str) -> str:
    if L7Endpoint.parse(url).scheme != "https":
        raise Invalid(f"{url!r} is not the URL of a directory", "Write https://HOST/directory.")
    return url


def _check_email(address: str) -> str:
    if not re.fullmatch(r"[^\s@,:?]+@[^\s@,:?]+\.[^\s@,:?]+", address):
        raise Invalid(f"{address!r} is not an email address", "Write one like ops@example.com.")
    return address


class ExternalAccount(Model):
    """What an authority gives its customers to bind their ACME accounts with."""

    key_id: str
    """Its name for the key."""
    key: Secret
    """The key, as the authority shows it."""


class OrderArgs(stackwire.Args):
    hosts: Annotated[list[RouteHost], Field(min_length=1, max_length=100)]
    """The names that it is valid for. One may start with `*.`."""
    email: Annotated[str, AfterValidator(_check_email)] | None = None
    """Whom the authority may write to."""
    server: Annotated[str, AfterValidator(_check_directory)] = (
        "https://acme-v02.api.letsencrypt.org/directory"
    )
    """The authority's directory. To use it is to agree to its terms."""
    ca_file: Path | None = None
    """What to verify that server by, if it is not publicly trusted."""
    external_account: ExternalAccount | None = None
    """For an authority that wants one."""
    patience: Duration = 180
    """How long the name servers may take to give a challenge, and the authority to answer."""


class IssuedCertificate(Entity, type="acme.certificate.issued"):
    hosts: list[str]
    server: str
    chain: Late[str]
    key: Secret


class OrderStep(
    Unit,
    type="acme.certificate.order",
    program="stackwire_units.acme.certificate:order",
    providers=[],
):
    """Gets the certificate. The state keeps it, so that nothing in a cluster costs another."""

    class Args(OrderArgs):
        pass

    class Inputs(stackwire.Inputs):
        zones: list[Zone]

    class Outputs(stackwire.Outputs):
        issued: IssuedCertificate


class SandboxOrderStep(
    Unit,
    type="acme.certificate.sandbox",
    program="stackwire_units.acme.certificate:sandbox_order",
    providers=[],
):
    """Has the sandbox's own authority sign. The engine puts this in the place of every order."""

    class Args(stackwire.Args):
        hosts: list[str]
        authority: str
        """Its files, without their endings."""

    class Inputs(OrderStep.Inputs):
        pass

    class Outputs(OrderStep.Outputs):
        pass


class CertificateSecretStep(
    PlacedUnit, type="acme.certificate.secret", program="stackwire_units.acme.certificate:secret"
):
    """The Secret that holds it."""

    class Args(PlacedArgs):
        pass

    class Inputs(PlacedInputs):
        issued: IssuedCertificate

    class Outputs(stackwire.Outputs):
        certificate: Certificate

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"keys": ["tls.crt", "tls.key"]}


class AcmeCertificateUnit(
    Composite, type="acme.certificate", category=DNS_CATEGORY, shows=["hosts"]
):
    """A certificate from an ACME authority, in a Secret. It needs no controller in the cluster.

    The names are proved by DNS, in the wired zones. The first run in the last third of its life
    renews it, and `status` warns from half-way.
    """

    class Args(PlacedArgs, OrderArgs):
        pass

    class Inputs(PlacedInputs):
        zones: Annotated[list[Zone], Field(min_length=1)]
        """Those that its hosts lie in."""

    class Outputs(stackwire.Outputs):
        certificate: Certificate

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        for host in args.hosts:
            if not host.startswith("*") and f"*.{host.partition('.')[2]}" in args.hosts:
                cause = f"the wildcard covers {host}, and authorities refuse the two together"
                yield Invalid(cause, "Leave that name out.", ("hosts",))

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        order = parts.add(
            "order",
            OrderStep,
            OrderStep.Args(**_fields_of(args, OrderArgs)),
            OrderStep.Inputs(zones=inputs.zones),
        )
        secret = parts.add(
            "secret",
            CertificateSecretStep,
            CertificateSecretStep.Args.model_validate(
                _fields_of(args, PlacedArgs) | {"name": args.name or parts.id}
            ),
            CertificateSecretStep.Inputs(**_fields_of(inputs, PlacedInputs), issued=order.issued),
        )
        return cls.Outputs(certificate=secret.certificate)


def _fields_of(whole: Model, part: type[Model]) -> dict[str, Any]:
    return {name: getattr(whole, name) for name in part.model_fields}


# MERGED stackwire.acme: Certificates from an ACME authority, such as Let's Encrypt.


__all__ = ["AcmeCertificateUnit"]
