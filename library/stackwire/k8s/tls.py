"""Units for TLS certificates: a self-signed certificate, and a cert-manager issuer."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire import Entity, Invalid, Model, Unit
from stackwire.dns import Zone
from stackwire.k8s.args.locations import location_fields
from stackwire.k8s.args.strings import RouteHost
from stackwire.k8s.entities import Certificate, Cluster, Gateway, TlsIssuer
from stackwire.kit import (
    DnsLabel,
    DnsName,
    IpAddress,
    ObjectArgs,
    PlacedArgs,
    PlacedInputs,
    PlacedUnit,
)


class CertificateUnit(
    PlacedUnit,
    type="k8s.certificate",
    category="Traffic and TLS",
    program="stackwire_units.k8s.tls:certificate",
    shows=["hosts"],
    role="supporting",
    icon=("§", "teal"),
):
    """A self-signed certificate in a Secret. It needs no controller.

    The private key is generated once. The first run in the last third of the certificate's lifetime
    renews the certificate.
    """

    class Args(PlacedArgs):
        hosts: Annotated[list[RouteHost | IpAddress], Field(min_length=1)]
        """The host names and IP addresses that the certificate is valid for."""
        days: Annotated[int, Field(gt=0, le=36500)] = 365
        """How many days the certificate is valid."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        certificate: Certificate

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"keys": ["tls.crt", "tls.key"]}


class Acme(Model):
    email: str
    """The email address to which the certificate authority sends notices."""
    server: str = "https://acme-v02.api.letsencrypt.org/directory"
    """The URL of the certificate authority's ACME directory."""
    ingress_class: DnsName | None = None
    """The IngressClass that serves HTTP challenges. By default, the cluster's default class."""
    secrets_namespace: DnsLabel | None = None
    """The namespace in which cert-manager reads the credentials of wired DNS zones. By default,
    `cert-manager`.
    """


class TlsIssuerUnit(
    Unit,
    type="k8s.tls-issuer",
    category="Traffic and TLS",
    program="stackwire_units.k8s.tls:tls_issuer",
    role="supporting",
    icon=("§", "teal"),
):
    """A cert-manager ClusterIssuer, which issues certificates for routes. cert-manager must be
    installed.
    """

    class Args(ObjectArgs):
        acme: Acme | None = None
        """Get certificates from an ACME certificate authority, such as Let's Encrypt."""
        ca_secret: DnsName | None = None
        """Sign certificates with the CA in this Secret, which is in cert-manager's namespace."""
        self_signed: bool = False
        """Issue self-signed certificates."""
        existing: bool = False
        """Use the existing ClusterIssuer with this name instead of creating one."""

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        gateway: Gateway | None = None
        """The gateway that serves ACME HTTP challenges, instead of an ingress controller."""
        zones: list[Zone] = []
        """DNS zones for ACME DNS challenges, which wildcard names need. Names outside these zones
        use HTTP challenges.
        """
        after: list[Entity] = []
        """Instances that must be deployed first, such as cert-manager."""

    class Outputs(stackwire.Outputs):
        issuer: TlsIssuer

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if sum(map(bool, (args.acme, args.ca_secret, args.self_signed, args.existing))) != 1:
            yield Invalid(
                "an issuer needs exactly one source of certificates",
                "Set one of `acme`, `ca_secret`, `self_signed` and `existing`.",
            )
        if inputs.gateway and (not args.acme or args.acme.ingress_class):
            yield Invalid(
                "a wired gateway is used only by an `acme` issuer without an `ingress_class`",
                "Unwire the gateway, or set `acme` without `ingress_class`.",
            )
        if inputs.zones and not args.acme:
            yield Invalid(
                "wired DNS zones are used only by an `acme` issuer",
                "Unwire the zones, or set `acme`.",
            )
        if args.acme and args.acme.secrets_namespace and not inputs.zones:
            yield Invalid(
                "`secrets_namespace` applies only to wired DNS zones, and no zone is wired",
                "Remove `secrets_namespace`, or wire `zones`.",
                ("acme", "secrets_namespace"),
            )
