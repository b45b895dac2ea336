"""The claim on a name's records.

A record has no room for a mark, so a TXT record beside it lists who holds it, a line each. Several
routes of one graph may hold one name, which then goes with the last of them.
"""

from collections.abc import Mapping
from typing import Any

from stackwire import Ownership, StackwireError
from stackwire.contract.detailed_claim import DetailedClaim, Standing
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver
from stackwire_units.dns.editing import edit, mark_name, text_records, texts_in, zone_driver

ADDRESS = "address"
"""The kind that stands for these three types, since one address may give way to another."""
ADDRESS_TYPES = ("A", "AAAA", "CNAME")
BY_ITS_OWN_UNIT = "record"
"""The holder that a `dns.record` is. A route is `route/ID`."""
Records = Mapping[str, RecordSet]
"""By type."""


def in_words(records: Records) -> dict[str, Any]:
    """Return records as plans show them."""
    lines = [f"{kind} {value}" for kind, each in records.items() for value in each.values]
    return {
        "records": sorted(lines),
        "ttl": max((each.ttl for each in records.values()), default=0),
    }


class RecordClaim(DetailedClaim, type="dns.record"):
    """One holder's claim on the records of one kind that a name has."""

    zone: Zone
    name: str
    kind: str
    """`address`, or a type."""
    owner: str
    holder: str

    def ownership(self, owner: str) -> Ownership:
        driver = zone_driver(self.zone)
        marks = texts_in(driver.read(self._mark_name, "TXT"))
        if self._mark in marks:
            return Ownership.OURS
        return (
            Ownership.FOREIGN if self._is_anothers(marks, self._live(driver)) else Ownership.ABSENT
        )

    def standing(self) -> Standing:
        return Standing()

    def look(self) -> dict[str, Any]:
        return in_words(self._live(zone_driver(self.zone)))

    def drift(self) -> tuple[Any, Any]:
        return self.declared, self.look()

    def take_over(self) -> None:
        driver = zone_driver(self.zone)

        def changes() -> list[RecordChange]:
            marks = driver.read(self._mark_name, "TXT")
            kept = set(filter(self._is_of_this_graph, texts_in(marks)))
            return [self._marking(marks, kept | {self._mark})]

        edit(driver, changes)

    def write(self, driver: ZoneDriver, wanted: Records) -> None:
        """Make the records these, unless they have become someone else's."""

        def changes() -> list[RecordChange]:
            marks = driver.read(self._mark_name, "TXT")
            holders = texts_in(marks)
            live = self._live(driver)
            if self._mark not in holders and self._is_anothers(holders, live):
                cause = f"{self.label} already exists, and does not belong to this graph"
                raise StackwireError(cause, "Give yours another name, or delete that one.")
            if f"{self.owner} {BY_ITS_OWN_UNIT}" in holders - {self._mark} and live != wanted:
                cause = f"a dns.record of this graph gives {self.name} other records"
                raise StackwireError(cause, "Destroy that first, or leave the name to it.")
            return [*self._changes(live, wanted), self._marking(marks, holders | {self._mark})]

        edit(driver, changes)

    def remove(self) -> None:
        driver = zone_driver(self.zone)

        def changes() -> list[RecordChange]:
            marks = driver.read(self._mark_name, "TXT")
            if self._mark not in texts_in(marks):
                return []
            others = texts_in(marks) - {self._mark}
            deletions = [] if others else self._changes(self._live(driver), {})
            return [*deletions, self._marking(marks, others)]

        edit(driver, changes)

    @property
    def _mark(self) -> str:
        return f"{self.owner} {self.holder}"

    @property
    def _mark_name(self) -> str:
        return mark_name(self.name, self.kind.lower())

    @property
    def _types(self) -> tuple[str, ...]:
        return ADDRESS_TYPES if self.kind == ADDRESS else (self.kind,)

    def _is_of_this_graph(self, mark: str) -> bool:
        return mark.startswith(f"{self.owner} ")

    def _is_anothers(self, marks: set[str], live: Records) -> bool:
        return not all(map(self._is_of_this_graph, marks)) if marks else bool(live)

    def _live(self, driver: ZoneDriver) -> Records:
        return {each: found for each in self._types if (found := driver.read(self.name, each))}

    def _changes(self, live: Records, wanted: Records) -> list[RecordChange]:
        return [
            RecordChange(self.name, each, live.get(each), wanted.get(each)) for each in self._types
        ]

    def _marking(self, before: RecordSet | None, marks: set[str]) -> RecordChange:
        return RecordChange(self._mark_name, "TXT", before, text_records(marks))
