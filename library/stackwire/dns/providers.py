"""The lookups for existing DNS zones, one for each built-in DNS provider."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

import stackwire
from stackwire import Invalid, SandboxInfo, Secret, Unit
from stackwire.aws import AwsCredentialArgs
from stackwire.dns.zone import DNS_CATEGORY, Domain, Zone
from stackwire.net import L3Endpoint, L7Endpoint


def _check_server(text: str) -> str:
    if isinstance(L3Endpoint.parse(text), L7Endpoint):
        raise Invalid(f"{text!r} is not a name server address", "Write host or host:port.")
    return text


def _check_zone_id(text: str) -> str:
    zone_id = text.removeprefix("/hostedzone/")
    if not re.fullmatch(r"[0-9A-Z]{8,32}", zone_id):
        raise Invalid(
            f"{text!r} is not a Route 53 hosted zone id", "Use an id like Z0123456789ABCDEF."
        )
    return zone_id


_NameServer = Annotated[str, AfterValidator(_check_server)]


class Rfc2136ZoneUnit(
    Unit,
    type="dns.rfc2136-zone",
    program="stackwire_units.dns.providers.rfc2136:program",
    lookup=True,
    category=DNS_CATEGORY,
    providers=[],
    shows=["name"],
):
    """A DNS zone on a server, such as BIND or Knot, that accepts TSIG-signed dynamic updates."""

    class Args(stackwire.Args):
        name: Domain
        """The zone's name, like `example.com`."""
        server: _NameServer
        """The name server that accepts updates, as `host` or `host:port`. Stackwire uses TCP."""
        key_name: Domain
        """The name of the TSIG key."""
        key: Secret
        """The TSIG key's secret in base64, as `tsig-keygen` prints it."""
        algorithm: Literal["hmac-sha256", "hmac-sha512", "hmac-sha1"] = "hmac-sha256"
        """The algorithm of the TSIG key."""
        view: Domain | None = None
        """A label, like `internal`, that distinguishes two zones of the same name in one graph."""
        name_servers: list[_NameServer] = []
        """The name servers that must serve a record before it counts as deployed. By default, the
        servers in the zone's NS records.
        """

    class Outputs(stackwire.Outputs):
        zone: Zone

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        return {"name": args.name, "view": args.view}


class Route53ZoneUnit(
    Unit,
    type="dns.route53-zone",
    program="stackwire_units.dns.providers.route53:program",
    lookup=True,
    category=DNS_CATEGORY,
    providers=[],
    shows=["name"],
):
    """An existing hosted zone in AWS Route 53."""

    class Args(AwsCredentialArgs):
        name: Domain
        """The zone's name, like `example.com`."""
        zone_id: Annotated[str, AfterValidator(_check_zone_id)] | None = None
        """The hosted zone's id. Required only for a private zone, or if several public zones have
        the same name.
        """

    class Outputs(stackwire.Outputs):
        zone: Zone

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        return {"name": args.name, "view": args.zone_id}


class SandboxZoneStep(
    Unit,
    type="dns.sandbox-zone",
    program="stackwire_units.dns.providers.sandbox:program",
    lookup=True,
    providers=[],
):
    """Replaces every DNS zone in the sandbox with a zone on the sandbox's own DNS server."""

    class Args(stackwire.Args):
        name: Domain
        folder: str
        """The folder in which the sandbox keeps its zone files."""

        def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
            return {"folder": str(sandbox.zones_folder)}

    class Outputs(stackwire.Outputs):
        zone: Zone
