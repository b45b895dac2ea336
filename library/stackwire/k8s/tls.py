"""stackwire.k8s.tls"""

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
):
    """A self-signed certificate in a Secret. It needs no controller.

    Its key is made once. The first run in the last third of its life renews it.
    """

    class Args(PlacedArgs):
        hosts: Annotated[list[RouteHost | IpAddress], Field(min_length=1)]
        """The names and addresses that it is valid for."""
        days: Annotated[int, Field(gt=0, le=36500)] = 365
        """How long it is valid."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        certificate: Certificate

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"keys": ["tls.crt", "tls.key"]}


class Acme(Model):
    email: str
    """Who is told of problems."""
    server: str = "https://acme-v02.api.letsencrypt.org/directory"
    """The authority's directory."""
    ingress_class: DnsName | None = None
    """Answers HTTP challenges. By default, the cluster's default class."""
    secrets_namespace: DnsLabel | None = None
    """Where cert-manager reads the credentials of wired zones. By default `cert-manager`."""


class TlsIssuerUnit(
    Unit,
    type="k8s.tls-issuer",
    category="Traffic and TLS",
    program="stackwire_units.k8s.tls:tls_issuer",
):
    """A cert-manager ClusterIssuer, which gets routes their certificates. cert-manager must be
    installed.
    """

    class Args(ObjectArgs):
        acme: Acme | None = None
        """Ask an ACME authority, such as Let's Encrypt."""
        ca_secret: DnsName | None = None
        """Or sign with the authority in this Secret, in cert-manager's namespace."""
        self_signed: bool = False
        """Or let each certificate sign itself."""
        existing: bool = False
        """Or use the ClusterIssuer of this name, and make none."""

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        gateway: Gateway | None = None
        """Answers an ACME authority's challenges, in place of an ingress controller."""
        zones: list[Zone] = []
        """Names in these are proved by DNS, which wildcards need, and any other by HTTP."""
        after: list[Entity] = []
        """Anything that must be deployed first, such as cert-manager."""

    class Outputs(stackwire.Outputs):
        issuer: TlsIssuer

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if sum(map(bool, (args.acme, args.ca_secret, args.self_signed, args.existing))) != 1:
            yield Invalid(
                "an issuer is of one kind",
                "Set one of `acme`, `ca_secret`, `self_signed` and `existing`.",
            )
        if inputs.gateway and (not args.acme or args.acme.ingress_class):
            yield Invalid(
                "a gateway is for `acme` without an `ingress_class`", "Remove one of the two."
            )
        if inputs.zones and not args.acme:
            yield Invalid("zones are for `acme`", "Unwire them.")
        if args.acme and args.acme.secrets_namespace and not inputs.zones:
            yield Invalid("no zone is wired", "Remove this.", ("acme", "secrets_namespace"))
