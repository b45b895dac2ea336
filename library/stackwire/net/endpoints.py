"""Network endpoints and their units: a host (L3), a host and port (L4), or a URL (L7)."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

import stackwire
from stackwire import UNKNOWN, Entity, Invalid, Late, Unit, when_known

Protocol = Literal["tcp", "udp"]
Visibility = Literal["public", "external", "internal"]
"""From where an endpoint is reachable: the internet (`public`), a private network outside the
cluster (`external`), or only the cluster (`internal`).
"""

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_LABEL = re.compile(r"[a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9])?")
_ENDPOINT = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://)?"
    r"(?:\[(?P<ipv6>[^]]*)\]|(?P<host>[^:/?#\[\]]*))(?::(?P<port>[^/?#]*))?(?P<path>[/?#]\S*)?"
)


def _parse_ip(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def _check_host(host: str) -> str:
    if address := _parse_ip(host):
        return str(address)
    name = host.lower().removesuffix(".")
    labels = name.split(".")
    if labels[-1].isdigit() or ":" in name:
        raise Invalid(
            f"{host!r} is not a valid IP address", "Use an address like 192.0.2.1 or fd00::1."
        )
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
        remedy = "Use letters, digits and '-', at most 63 between dots and 253 in all."
        raise Invalid(f"{host!r} is not a valid host name", remedy)
    return name


def _check_port(port: int) -> int:
    if not 1 <= port <= 65535:
        raise Invalid(f"the port {port} is out of range", "Use a port from 1 to 65535.")
    return port


Host = Annotated[str, AfterValidator(_check_host)]
PortNumber = Annotated[int, AfterValidator(_check_port)]


def visibility_of(host: str) -> Visibility:
    """Return whether a host outside the cluster is `public`, or `external` (on a private network).

    A host name is public unless it has no dot or has a private suffix such as `.local`.
    """
    if address := _parse_ip(host):
        return "public" if address.is_global else "external"
    private = "." not in host or host.endswith(
        (".localhost", ".local", ".internal", ".test", ".home.arpa")
    )
    return "external" if private else "public"


class L3Endpoint(Entity, type="net.l3-endpoint"):
    """A host: an IPv4 address, an IPv6 address or a DNS name."""

    host: Late[Host]
    visibility: Late[Visibility] = "external"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `host`, `host:port`, `udp://host:port` or a URL into the matching endpoint
        class.
        """
        fields = _parse_fields(text.strip())
        endpoint_class: type[L3Endpoint] = L3Endpoint
        if "scheme" in fields:
            endpoint_class = L7Endpoint
        elif "port" in fields:
            endpoint_class = L4Endpoint
        endpoint = endpoint_class(**fields)
        if not isinstance(endpoint, cls):
            example = "https://example.com" if issubclass(cls, L7Endpoint) else "example.com:5432"
            raise Invalid(f"{text!r} is not a {cls.entity_type}", f"Use a value like {example}.")
        return endpoint

    @model_validator(mode="wrap")
    @classmethod
    def _from_text(cls, value: Any, validate: Any) -> Any:
        return cls.parse(value) if isinstance(value, str) else validate(value)

    @property
    def kind(self) -> Late[Literal["ipv4", "ipv6", "hostname"]]:
        return when_known(_kind, self.host)

    @property
    def text(self) -> Late[str]:
        """The endpoint as a string that `parse` accepts."""
        return self.host

    def __str__(self) -> str:
        return str(self.text if isinstance(self.text, str) else UNKNOWN)


class L4Endpoint(L3Endpoint, type="net.l4-endpoint"):
    """A TCP or UDP port on a host."""

    port: Late[PortNumber]
    protocol: Protocol = "tcp"

    @property
    def address(self) -> Late[str]:
        """The endpoint as `host:port`, with brackets around an IPv6 address."""
        return when_known(lambda host, port: f"{_bracketed(host)}:{port}", self.host, self.port)

    @property
    def text(self) -> Late[str]:
        return (
            self.address if self.protocol == "tcp" else when_known("udp://{}".format, self.address)
        )


class L7Endpoint(L4Endpoint, type="net.l7-endpoint"):
    """A network endpoint with a URL: a scheme, a host, a port and a path."""

    scheme: str
    path: str = ""

    @property
    def text(self) -> Late[str]:
        def url(host: str, port: int) -> str:
            suffix = "" if port == _DEFAULT_PORTS.get(self.scheme) else f":{port}"
            return f"{self.scheme}://{_bracketed(host)}{suffix}{self.path}"

        return when_known(url, self.host, self.port)


def _kind(host: str) -> Literal["ipv4", "ipv6", "hostname"]:
    address = _parse_ip(host)
    if address is None:
        return "hostname"
    return "ipv4" if address.version == 4 else "ipv6"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _parse_fields(text: str) -> dict[str, Any]:
    if "@" in text.split("://")[-1].partition("/")[0]:
        raise Invalid(
            "an endpoint must not contain a user name or a password",
            "Pass the credentials separately, as secrets.",
        )
    match = _ENDPOINT.fullmatch(f"[{text}]" if isinstance(_parse_ip(text), IPv6Address) else text)
    if not match or (
        match["ipv6"] is not None and not isinstance(_parse_ip(match["ipv6"]), IPv6Address)
    ):
        raise Invalid(
            f"{text!r} is not an endpoint", "Write host, host:port, [IPv6]:port or a URL."
        )
    host = _check_host(match["ipv6"] or match["host"])
    scheme = (match["scheme"] or "").lower()
    fields: dict[str, Any] = {"host": host, "visibility": visibility_of(host)}
    if match["port"] is not None:
        if not re.fullmatch(r"[0-9]{1,10}", match["port"]):
            raise Invalid(f"the port in {text!r} is not a number", "Use a port from 1 to 65535.")
        fields["port"] = _check_port(int(match["port"]))
    elif scheme in _DEFAULT_PORTS:
        fields["port"] = _DEFAULT_PORTS[scheme]
    elif scheme:
        raise Invalid(f"{text!r} has no port", f"Add a port: {scheme}://{_bracketed(host)}:PORT.")
    if scheme not in ("", "tcp", "udp"):
        return fields | {"scheme": scheme, "path": match["path"] or ""}
    if match["path"]:
        raise Invalid(
            f"{text!r} has a path, but is not a URL", "Start the URL with http:// or https://."
        )
    return fields | {"protocol": scheme} if scheme else fields


def _check_endpoint(text: str) -> str:
    L3Endpoint.parse(text)
    return text


EndpointText = Annotated[str, AfterValidator(_check_endpoint)]


class EndpointUnit(
    Unit,
    type="net.endpoint",
    program="stackwire_units.net.endpoints:endpoint",
    lookup=True,
    shows=["address"],
):
    """The address of something outside the graph, such as a managed database, to wire to
    workloads.
    """

    class Args(stackwire.Args):
        address: EndpointText
        """The address: a host, `host:port`, `udp://host:port` or a URL."""
        visibility: Visibility | None = None
        """From where the endpoint is reachable. By default, this is inferred from the address."""

    class Outputs(stackwire.Outputs):
        endpoint: L3Endpoint

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        return {"address": L3Endpoint.parse(args.address).host}


class EndpointFilterUnit(
    Unit,
    type="net.endpoint-filter",
    program="stackwire_units.net.endpoints:endpoint_filter",
    lookup=True,
):
    """Selects endpoints from a list. A preview defers the filter while addresses are unknown."""

    class Args(stackwire.Args):
        visibility: list[Visibility] = []
        """Keep only endpoints with these visibilities, sorted in this order."""
        kind: list[Literal["ipv4", "ipv6", "hostname"]] = []
        """Keep only endpoints whose host is of one of these kinds."""
        protocol: Protocol | None = None
        """Keep only endpoints with this protocol."""
        port: PortNumber | None = None
        """Keep only endpoints with this port."""

    class Inputs(stackwire.Inputs):
        endpoints: list[L3Endpoint] = []

    class Outputs(stackwire.Outputs):
        endpoints: list[L3Endpoint]
        best: L3Endpoint | None = None
        """The first of the selected endpoints."""
