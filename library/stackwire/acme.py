"""Certificates from an ACME certificate authority (CA), such as Let's Encrypt."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

import stackwire
from stackwire import (
    Composite,
    Duration,
    Entity,
    Invalid,
    Late,
    Model,
    Parts,
    SandboxInfo,
    Secret,
    Unit,
)
from stackwire.dns import Zone
from stackwire.dns.zone import DNS_CATEGORY
from stackwire.k8s.args.locations import location_fields
from stackwire.k8s.args.strings import RouteHost
from stackwire.k8s.entities import Certificate
from stackwire.kit import PlacedArgs, PlacedInputs, PlacedUnit, placement_faults
from stackwire.net import L7Endpoint

__all__ = ["AcmeCertificateUnit"]


def _check_directory(url: str) -> str:
    if L7Endpoint.parse(url).scheme != "https":
        raise Invalid(
            f"{url!r} is not the HTTPS URL of an ACME directory", "Write https://HOST/directory."
        )
    return url


def _check_email(address: str) -> str:
    if not re.fullmatch(r"[^\s@,:?]+@[^\s@,:?]+\.[^\s@,:?]+", address):
        raise Invalid(
            f"{address!r} is not an email address", "Use an address like ops@example.com."
        )
    return address


class ExternalAccount(Model):
    """The External Account Binding credentials that some certificate authorities require."""

    key_id: str
    """The key id that the certificate authority issued."""
    key: Secret
    """The HMAC key, exactly as the certificate authority shows it."""


class OrderArgs(stackwire.Args):
    hosts: Annotated[list[RouteHost], Field(min_length=1, max_length=100)]
    """The host names that the certificate is valid for. A name may start with `*.`."""
    email: Annotated[str, AfterValidator(_check_email)] | None = None
    """The contact email address for the ACME account."""
    server: Annotated[str, AfterValidator(_check_directory)] = (
        "https://acme-v02.api.letsencrypt.org/directory"
    )
    """The URL of the certificate authority's ACME directory. By using it, you agree to the
    authority's terms of service.
    """
    ca_file: Path | None = None
    """A CA certificate file to verify the ACME server with, if the server is not publicly
    trusted.
    """
    external_account: ExternalAccount | None = None
    """The External Account Binding, for a certificate authority that requires one."""
    patience: Duration = 180
    """How long to wait for the challenge records to reach the name servers, and for the certificate
    authority to validate them.
    """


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
    """Orders the certificate. The state stores the certificate, so that losing the Secret or the
    cluster does not cause a new order.
    """

    sandbox_unit = "stackwire.acme:SandboxOrderStep"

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
    """Replaces the ACME order in the sandbox, where the sandbox's own CA signs the certificate."""

    class Args(stackwire.Args):
        hosts: list[str]
        authority: str
        """The path of the CA's certificate and key files, without `.crt` or `.key`."""

        def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
            return {"authority": str(sandbox.authority)}

    class Inputs(OrderStep.Inputs):
        pass

    class Outputs(OrderStep.Outputs):
        pass


class CertificateSecretStep(
    PlacedUnit, type="acme.certificate.secret", program="stackwire_units.acme.certificate:secret"
):
    """Writes the issued certificate and its key to a Kubernetes TLS Secret."""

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
    Composite,
    type="acme.certificate",
    category=DNS_CATEGORY,
    shows=["hosts"],
    role="supporting",
    icon=("§", "teal"),
):
    """A TLS certificate from an ACME certificate authority, such as Let's Encrypt, in a Secret.

    No controller is needed in the cluster. The host names are validated with DNS-01 challenges in
    the wired zones. The first run in the last third of the certificate's lifetime renews it, and
    `status` warns once half of the lifetime has passed.
    """

    class Args(PlacedArgs, OrderArgs):
        pass

    class Inputs(PlacedInputs):
        zones: Annotated[list[Zone], Field(min_length=1)]
        """The DNS zones that contain the `hosts`."""

    class Outputs(stackwire.Outputs):
        certificate: Certificate

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        for host in args.hosts:
            if not host.startswith("*") and f"*.{host.partition('.')[2]}" in args.hosts:
                cause = (
                    f"a wildcard in `hosts` already covers {host}, and certificate authorities "
                    "reject an order with both"
                )
                yield Invalid(cause, f"Remove {host} from `hosts`.", ("hosts",))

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


def _fields_of(model: Model, base: type[Model]) -> dict[str, Any]:
    return {name: getattr(model, name) for name in base.model_fields}
