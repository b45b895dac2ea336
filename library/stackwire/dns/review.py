"""What `check` finds in the names that instances give records."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from stackwire import Invalid, Remark, Wire
from stackwire.net import L3Endpoint

Foresee = Callable[[Wire], Mapping[str, Any] | None]
Location = tuple[str | int, ...]


def alias_among(hosts: object) -> str | None:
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


def host_remarks(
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
        yield alias_conflict(host, names[name], alias, foresee, at)
    elif len(names) == len(zones):
        cause = f"{host} lies in none of the wired zones: {', '.join(names)}"
        yield Remark(Invalid(cause, "Wire its zone.", at))
    elif len(zones) == 1:
        yield alias_conflict(host, zones[0], alias, foresee, at)


def alias_conflict(
    name: str, zone: Any, alias: str | None, foresee: Foresee, at: Location
) -> Remark:
    fault = Invalid(
        f"also gives {name} records, and a name with a CNAME can have no other record",
        "Remove one of the two, or give it another name.",
        at,
    )
    key = "CNAME", zone_key(zone, foresee), name
    return Remark(fault, conflict_key=key, conflict_value=(alias or "").lower().rstrip("."))
