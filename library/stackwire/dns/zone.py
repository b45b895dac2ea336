"""The DNS zone entity, the interface for its drivers, and offline checks of names in zones."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator

from stackwire import Entity, Invalid, Remark, Secret, StackwireError, Wire
from stackwire.net import L3Endpoint

DNS_CATEGORY = "Names and certificates"
"""The heading under which the designer lists the DNS and certificate units."""
_LABEL = r"[a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9])?"
# The name of a record's ownership marker is up to 24 characters longer than the record's name.
_MAX_NAME_LENGTH = 253 - 24
Foresee = Callable[[Wire], Mapping[str, Any] | None]
Location = tuple[str | int, ...]


def check_domain(text: str) -> str:
    """Validate a domain name, and return it in lower case without a trailing dot."""
    name = text.lower().removesuffix(".")
    if not text.isascii():
        raise Invalid(
            f"the domain name {text!r} is not ASCII",
            "Use its Punycode form, which begins with xn--.",
        )
    if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        remedy = "Use a name like example.com, without a scheme, port or path."
        raise Invalid(f"{text!r} is not a domain name", remedy)
    return name


Domain = Annotated[str, AfterValidator(check_domain)]


class Zone(Entity, type="dns.zone"):
    """A DNS zone whose records Stackwire can change."""

    id: str
    """Identifies the zone. It equals `name`, with a suffix where two zones may share that name."""
    name: Domain
    """The zone's name, like `example.com`."""
    driver: str
    """The zone's `ZoneDriver`: a name in the `stackwire.drivers` entry point group, or
    `MODULE:CLASS`. The state stores this value, so it must stay valid.
    """
    place: dict[str, str] = {}
    """The driver's settings that are not secret, such as a server address."""
    secrets: dict[str, Secret] = {}
    """The driver's credentials."""

    sandbox_source = "stackwire.dns.providers:SandboxZoneStep"

    def holds(self, name: str) -> bool:
        """Whether a DNS name is in this zone. `myexample.com` is not in `example.com`."""
        return name == self.name or name.endswith(f".{self.name}")


@dataclass(frozen=True)
class RecordSet:
    """The DNS records that have the same name and type."""

    values: frozenset[str]
    """The values in zone file syntax: names end with a dot, and text is in quotes."""
    ttl: int


@dataclass(frozen=True)
class RecordChange:
    """A change to the DNS records of one name and type. None means that there are no records."""

    name: str
    type: str
    before: RecordSet | None
    after: RecordSet | None


class ZoneDriver(ABC):
    """Reads and changes the records of one kind of `Zone`. Names have no trailing dot.

    If the DNS provider does not respond, raise `StackwireError`; do not report the record as
    missing.
    """

    def __init__(self, zone: Zone) -> None:
        self.zone = zone

    @abstractmethod
    def read(self, name: str, record_type: str) -> RecordSet | None:
        """Return the records of exactly this name and type, ignoring wildcard records."""

    @abstractmethod
    def change(self, changes: Sequence[RecordChange]) -> bool:
        """Apply the changes in order, atomically if the DNS provider allows it.

        Return False and change nothing if a change's `before` differs from the live records.
        """

    @abstractmethod
    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        """Return None if all name servers serve these values, or else a description of the
        delay.
        """

    def cert_manager_solver(self, secret_name: str) -> dict[str, Any]:
        """Return the `dns01` section of a cert-manager solver for this zone.

        `secret_name` is the Kubernetes Secret that holds the zone's `secrets`.
        """
        cause = f"the driver of the DNS zone {self.zone.name} does not support cert-manager"
        raise StackwireError(cause, "Use `acme.certificate` for certificates in this zone.")


def cname_target(hosts: object) -> str | None:
    """Return the CNAME target for these hosts, or None unless all are known host names."""
    if not (isinstance(hosts, list) and hosts and all(isinstance(host, str) for host in hosts)):
        return None
    is_alias = all(L3Endpoint(host=host).kind == "hostname" for host in hosts)
    return str(hosts[0]) if is_alias else None


def zone_key(zone: Any, foresee: Foresee) -> Hashable:
    """Return a key that is equal for all wires that refer to the same DNS zone."""
    fields = foresee(zone) or {}
    name = zone_name(zone, foresee)
    return (name, fields["view"]) if name and "view" in fields else zone


def zone_name(zone: Any, foresee: Foresee) -> str | None:
    name = (foresee(zone) or {}).get("name")
    return name if isinstance(name, str) else None


def review_host(
    host: str, zones: Sequence[Any], alias: str | None, foresee: Foresee, at: Location
) -> Iterator[Remark]:
    """Yield diagnostics for a DNS name that gets records: a wrong zone, or a CNAME conflict.

    `alias` is the target of the name's CNAME, if the name gets one.
    """
    names = {name: zone for zone in zones if (name := zone_name(zone, foresee))}
    containing = [name for name in names if f".{host}".endswith(f".{name}")]
    if containing:
        name = max(containing, key=len)
        if alias and name == host:
            cause = f"{host} is the zone apex, so it cannot be a CNAME of {alias}"
            yield Remark(Invalid(cause, "Use a subdomain, or point the name to IP addresses.", at))
        yield _cname_conflict(host, names[name], alias, foresee, at)
    elif len(names) == len(zones):
        cause = f"{host} is not in any of the wired DNS zones: {', '.join(names)}"
        yield Remark(Invalid(cause, f"Wire the zone that contains {host}.", at))
    elif len(zones) == 1:
        yield _cname_conflict(host, zones[0], alias, foresee, at)


def _cname_conflict(
    name: str, zone: Any, alias: str | None, foresee: Foresee, at: Location
) -> Remark:
    error = Invalid(
        f"also creates DNS records for {name}, but a name with a CNAME cannot have other records",
        "Remove one of the two records, or use different names.",
        at,
    )
    key = "CNAME", zone_key(zone, foresee), name
    return Remark(error, conflict_key=key, conflict_value=(alias or "").lower().rstrip("."))
