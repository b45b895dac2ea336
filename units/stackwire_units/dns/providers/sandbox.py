"""The driver for the sandbox's DNS zones, which are files that its DNS server reads."""

import fcntl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dns.name
import dns.rdataset
import dns.zone

from stackwire import Context
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver
from stackwire.dns.providers import SandboxZoneStep
from stackwire.document.files import write_atomically

_EMPTY = "@ 5 SOA sandbox. sandbox. 1 60 60 600 5\n@ 5 NS sandbox.\n"
_SECONDS_TO_BE_SERVED = 2.5


def program(ctx: Context[SandboxZoneStep]) -> SandboxZoneStep.Outputs:
    name = ctx.args.name
    driver = "dns.sandbox"
    ctx.status("server", "the sandbox's DNS")
    zone = Zone(id=f"{name}@{ctx.id}", name=name, driver=driver, place={"folder": ctx.args.folder})
    return SandboxZoneStep.Outputs(zone=zone)


class SandboxZoneDriver(ZoneDriver):
    def read(self, name: str, record_type: str) -> RecordSet | None:
        found = self._load_zone().get_rdataset(f"{name}.", record_type)
        return (
            RecordSet(frozenset(record.to_text() for record in found), found.ttl) if found else None
        )

    def change(self, changes: Sequence[RecordChange]) -> bool:
        self._file.parent.mkdir(exist_ok=True)
        with self._file.with_name("lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if any(self.read(change.name, change.type) != change.before for change in changes):
                return False
            zone = self._load_zone()
            with zone.writer() as writer:
                for change in changes:
                    writer.delete(f"{change.name}.", change.type)
                    if after := change.after:
                        records = dns.rdataset.from_text(
                            "IN", change.type, after.ttl, *after.values
                        )
                        writer.add(f"{change.name}.", records)
                writer.update_serial(name=zone.origin or dns.name.root)
            write_atomically(self._file, zone.to_text(relativize=False).encode())
        return True

    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        """Use the zone file's age: the server reloads it every second, and cannot be queried."""
        is_new = time.time() - self._file.stat().st_mtime < _SECONDS_TO_BE_SERVED
        return "the sandbox's DNS server has not reloaded the zone yet" if is_new else None

    def cert_manager_solver(self, secret_name: str) -> dict[str, Any]:
        """Return a valid dummy solver. Pods in the sandbox cannot reach any ACME server anyway."""
        return {"rfc2136": {"nameserver": "127.0.0.1"}}

    @property
    def _file(self) -> Path:
        return Path(self.zone.place["folder"], f"db.{self.zone.name}")

    def _load_zone(self) -> dns.zone.Zone:
        text = self._file.read_text() if self._file.exists() else _EMPTY
        return dns.zone.from_text(text, self.zone.name, relativize=False)
