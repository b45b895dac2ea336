"""Adds a DNS provider to Stackwire: a zone unit and a driver for PowerDNS's HTTP API."""

from collections.abc import Sequence
from typing import Any

import urllib3

import stackwire
from stackwire import Context, Secret, StackwireError, Unit
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver


class PowerDnsZone(Unit, type="powerdns.zone", lookup=True, providers=[]):
    """A zone that exists on a PowerDNS server."""

    class Args(stackwire.Args):
        name: str
        """The zone's name, like `example.com`. The sandbox substitutes a zone of the same name."""
        api: str
        """The URL of the PowerDNS API, like `https://dns.example.com:8081`."""
        key: Secret
        """The PowerDNS API key."""

    class Outputs(stackwire.Outputs):
        zone: Zone


def program(ctx: Context[PowerDnsZone]) -> PowerDnsZone.Outputs:
    args = ctx.args
    zone = Zone(
        id=args.name,
        name=args.name,
        driver="powerdns:Driver",
        place={"url": f"{args.api}/api/v1/servers/localhost/zones/{args.name}."},
        secrets={"key": args.key},
    )
    return PowerDnsZone.Outputs(zone=zone)


class Driver(ZoneDriver):
    def read(self, name: str, record_type: str) -> RecordSet | None:
        for each in self._call("GET").json()["rrsets"]:
            if (each["name"], each["type"]) == (f"{name}.", record_type):
                values = frozenset(record["content"] for record in each["records"])
                return RecordSet(values, each["ttl"])
        return None

    def change(self, changes: Sequence[RecordChange]) -> bool:
        # PowerDNS has no conditional updates, so check that the records are unchanged first.
        if any(self.read(each.name, each.type) != each.before for each in changes):
            return False
        self._call("PATCH", json={"rrsets": list(map(_as_rrset, changes))})
        return True

    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        return None  # No lag: PowerDNS serves records from the database that the API writes to.

    def _call(self, method: str, **body: Any) -> urllib3.BaseHTTPResponse:
        headers = {"X-API-Key": self.zone.secrets["key"].reveal()}
        answer = urllib3.request(method, self.zone.place["url"], headers=headers, **body)
        if answer.status >= 300:
            raise StackwireError(f"PowerDNS answers {answer.status}: {answer.data.decode()}")
        return answer


def _as_rrset(change: RecordChange) -> dict[str, Any]:
    rrset = {"name": f"{change.name}.", "type": change.type}
    if change.after is None:
        return rrset | {"changetype": "DELETE"}
    records = [{"content": value} for value in change.after.values]
    return rrset | {"changetype": "REPLACE", "ttl": change.after.ttl, "records": records}
