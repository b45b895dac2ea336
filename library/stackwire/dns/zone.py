"""A zone, and the driver that reads and changes it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator

from stackwire import Entity, Invalid, Remark, Secret, StackwireError, Wire
from stackwire.net import L3Endpoint

# MERGED stackwire.dns.zone: A zone, and the driver that reads and changes it.


DNS_CATEGORY = "Names and certificates"
"""The heading of these units in the designer."""
_LABEL = r"[a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9])?"
# The name of a record's mark is up to this much longer than its own.
_MAX_NAME_LENGTH = 253 - 24


def check_domain(text: str) -> str:
    """Return a domain name in lower case and without its last dot, or raise."""
    name = text.lower().removesuffix(".")
    if not text.isascii():
        raise Invalid(f"{text!r} is not in ASCII", "Write its form that begins with xn--.")
    if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        remedy = "Write one like example.com: no scheme, port or path."
        raise Invalid(f"{text!r} is not a domain name", remedy)
    return name


Domain = Annotated[str, AfterValidator(check_domain)]


class Zone(Entity, type="dns.zone"):
    """A DNS zone whose records can be changed."""

    id: str
    """Its name, unless two zones have that name."""
    name: Domain
    """Like `example.com`."""
    driver: str
    """Its `ZoneDriver`, as `MODULE:CLASS`. The state holds this, so the class must not move."""
    place: dict[str, str] = {}
    """What the driver needs to know, such as a server."""
    secrets: dict[str, Secret] = {}
    """What the driver signs in with."""

    def holds(self, name: str) -> bool:
        """Whether that name lies in it. `myexample.com` does not lie in `example.com`."""
        return name == self.name or name.endswith(f".{self.name}")


@dataclass(frozen=True)
class RecordSet:
    """The records of one name and one type."""

    values: frozenset[str]
    """As a zone file has them: names end with a dot, and texts are in quotes."""
    ttl: int


@dataclass(frozen=True)
class RecordChange:
    """What a name has of one type, and what it is to have. None means no records."""

    name: str
    type: str
    before: RecordSet | None
    after: RecordSet | None


class ZoneDriver(ABC):
    """Reads and changes the records of one kind of `Zone`. Names have no last dot.

    Raise `StackwireError` when the host does not answer: that is not the same as no record.
    """

    def __init__(self, zone: Zone) -> None:
        self.zone = zone

    @abstractmethod
    def read(self, name: str, record_type: str) -> RecordSet | None:
        """Return what that very name has. A wildcard that covers it does not count."""

    @abstractmethod
    def change(self, changes: Sequence[RecordChange]) -> bool:
        """Make these changes in their order, all at once if the host can.

        Return False, with nothing changed, if a `before` no longer holds.
        """

    @abstractmethod
    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        """Return None once all its name servers give these values, and else what was seen."""

    def cert_manager_solver(self, secret_name: str) -> dict[str, Any]:
        """Return the `dns01` of a cert-manager solver. That Secret has the zone's `secrets`."""
        cause = f"cert-manager cannot be told how to change the zone {self.zone.name}"
        raise StackwireError(cause, "Use `acme.certificate` for it.")


# MERGED stackwire.dns.review: What `check` finds in the names that instances give records.


Foresee = Callable[[Wire], Mapping[str, Any] | None]
Location = tuple[str | int, ...]


def cname_target(hosts: object) -> str | None:
    """Return the target of the CNAME that would lead to these hosts, if they are known names."""
    if not (isinstance(hosts, list) and hosts and all(isinstance(host, str) for host in hosts)):
        return None
    is_alias = all(L3Endpoint(host=host).kind == "hostname" for host in hosts)
    return str(hosts[0]) if is_alias else None


def zone_key(zone: Any, foresee: Foresee) -> Hashable:
    """Return a value that is equal for wires that lead to one zone."""
    fields = foresee(zone) or {}
    name = zone_name(zone, foresee)
    return (name, fields["view"]) if name and "view" in fields else zone


def zone_name(zone: Any, foresee: Foresee) -> str | None:
    name = (foresee(zone) or {}).get("name")
    return name if isinstance(name, str) else None


def review_host(
    host: str, zones: Sequence[Any], alias: str | None, foresee: Foresee, at: Location
) -> Iterator[Remark]:
    """Yield the remarks on a full name that gets records. `alias` is the target of its CNAME."""
    names = {name: zone for zone in zones if (name := zone_name(zone, foresee))}
    holding = [name for name in names if f".{host}".endswith(f".{name}")]
    if holding:
        name = max(holding, key=len)
        if alias and name == host:
            cause = f"{host} is its zone's own name, and so cannot be a CNAME of {alias}"
            yield Remark(Invalid(cause, "Use a name below it, or lead it to IP addresses.", at))
        yield _cname_conflict(host, names[name], alias, foresee, at)
    elif len(names) == len(zones):
        cause = f"{host} lies in none of the wired zones: {', '.join(names)}"
        yield Remark(Invalid(cause, "Wire its zone.", at))
    elif len(zones) == 1:
        yield _cname_conflict(host, zones[0], alias, foresee, at)


def _cname_conflict(
    name: str, zone: Any, alias: str | None, foresee: Foresee, at: Location
) -> Remark:
    fault = Invalid(
        f"also gives {name} records, and a name with a CNAME can have no other record",
        "Remove one of the two, or give it another name.",
        at,
    )
    key = "CNAME", zone_key(zone, foresee), name
    return Remark(fault, conflict_key=key, conflict_value=(alias or "").lower().rstrip("."))
