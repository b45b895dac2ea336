"""The TXT records that prove a name to an authority."""

from collections.abc import Collection

from stackwire import Claim, ObjectStatus, Ownership
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver
from stackwire_units.dns.editing import edit, mark_name, text_records, texts_in, zone_driver

_TTL = 10


def challenge_name(domain: str) -> str:
    return f"_acme-challenge.{domain}"


class ChallengeClaim(Claim, type="acme.challenges"):
    """An instance's challenges in one zone, which are there only while it orders a certificate.

    Others' may have the same name. So a mark beside each lists its text, and after a kill the next
    command finds by that what to remove.
    """

    zone: Zone
    domains: list[str]
    holder: str
    """The graph's mark and the instance's id."""

    def ownership(self, owner: str) -> Ownership:
        driver = zone_driver(self.zone)
        marks = (driver.read(mark_name(each, "challenge"), "TXT") for each in self.domains)
        return Ownership.OURS if any(map(self._own, marks)) else Ownership.ABSENT

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def prepare(self, *, is_recorded: bool) -> None:
        self.remove()

    def remove(self) -> None:
        driver = zone_driver(self.zone)
        for domain in self.domains:
            self.present(driver, domain, ())

    def present(self, driver: ZoneDriver, domain: str, proofs: Collection[str]) -> None:
        """Make these the instance's challenges for a domain. Anyone else's stay."""
        name = challenge_name(domain)
        marks_name = mark_name(domain, "challenge")

        def changes() -> list[RecordChange]:
            marks = driver.read(marks_name, "TXT")
            own = self._own(marks)
            if not (own or proofs):
                return []
            live = driver.read(name, "TXT")
            outdated = {f'"{mark.rpartition(" ")[2]}"' for mark in own}
            others = live.values - outdated if live else frozenset()
            values = others | {f'"{proof}"' for proof in proofs}
            ttl = live.ttl if live else _TTL
            after = RecordSet(values, ttl) if values else None
            new_marks = texts_in(marks) - own | {f"{self.holder} {proof}" for proof in proofs}
            return [
                RecordChange(name, "TXT", live, after),
                RecordChange(marks_name, "TXT", marks, text_records(new_marks)),
            ]

        edit(driver, changes)

    def _own(self, marks: RecordSet | None) -> set[str]:
        return {mark for mark in texts_in(marks) if mark.startswith(f"{self.holder} ")}
