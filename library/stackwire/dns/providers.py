import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

import stackwire
from stackwire import Invalid, Secret, Unit
from stackwire.aws import AwsCredentialArgs
from stackwire.dns.zone import DNS_CATEGORY, Domain, Zone
from stackwire.net import L3Endpoint, L7Endpoint


def _check_server(text: str) -> str:
    if isinstance(L3Endpoint.parse(text), L7Endpoint):
        raise Invalid(f"{text!r} is not where a name server listens", "Write host or host:port.")
    return text


def _check_zone_id(text: str) -> str:
    zone_id = text.removeprefix("/hostedzone/")
    if not re.fullmatch(r"[0-9A-Z]{8,32}", zone_id):
        raise Invalid(f"{text!r} is not a hosted zone's id", "Write one like Z0123456789ABCDEF.")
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
    """A zone on a server that takes dynamic updates with a TSIG key, such as BIND or Knot."""

    class Args(stackwire.Args):
        name: Domain
        """Like `example.com`."""
        server: _NameServer
        """The one that takes updates, as `host` or `host:port`. It is spoken to over TCP."""
        key_name: Domain
        """Of the TSIG key."""
        key: Secret
        """Its secret, in base64, as `tsig-keygen` prints it."""
        algorithm: Literal["hmac-sha256", "hmac-sha512", "hmac-sha1"] = "hmac-sha256"
        """Of the key."""
        view: Domain | None = None
        """Tells it from another zone of the same name in the graph, like `internal`."""
        name_servers: list[_NameServer] = []
        """Those that must give a record before it counts as there. By default, the zone's own NS.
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
    """A hosted zone that exists in Route 53."""

    class Args(AwsCredentialArgs):
        name: Domain
        """Like `example.com`."""
        zone_id: Annotated[str, AfterValidator(_check_zone_id)] | None = None
        """Needed only for a private zone, or where several public ones have that name."""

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
    """A zone of the sandbox's own DNS. The engine puts this in the place of every zone."""

    class Args(stackwire.Args):
        name: Domain
        folder: str
        """Where the sandbox keeps its zones' files."""

    class Outputs(stackwire.Outputs):
        zone: Zone
