"""The claim on a name's records. It never changes or deletes one that its graph has not written."""

from collections.abc import Callable, Iterable
from typing import Any

from stackwire import Claim, Ownership, RunFlags, StackwireError
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver
from stackwire.dns.record import SHARED_TYPES
from stackwire_units.dns.editing import edit, mark_name, text_records, zone_driver
from stackwire_units.dns.holdings import NameHoldings, Records, SingleRecord, singles_in

ADDRESS = "address"
"""The kind that stands for these three types, since one address may give way to another."""
ADDRESS_TYPES = ("A", "AAAA", "CNAME")
"""Each of these records means something by itself, so they may stand beside anyone else's."""


def in_words(records: Iterable[SingleRecord], ttl: int) -> dict[str, Any]:
    """Return records as plans show them."""
    return {"records": sorted(map(str, records)), "ttl": ttl}


def ttl_of(records: Records) -> int:
    return max((each.ttl for each in records.values()), default=0)


class RecordClaim(Claim, type="dns.record"):
    """One holder's claim on records of one kind. A name has those of all its holders together."""

    zone: Zone
    name: str
    kind: str
    """`address`, or a type."""
    owner: str
    holder: str

    def ownership(self, owner: str) -> Ownership:
        held = self._read(zone_driver(self.zone))
        if held.own:
            return Ownership.OURS
        if self._in_the_way(held, self._declared_records):
            return Ownership.FOREIGN
        return Ownership.OURS if held.own_marks else Ownership.ABSENT

    def look(self) -> dict[str, Any]:
        held = self._read(zone_driver(self.zone))
        records = held.own | self._in_the_way(held, self._declared_records)
        # Where others have records too, the TTL is not this holder's to keep.
        is_shared = held.other_marks or singles_in(held.live) - records
        return in_words(
            records, (self.declared or {}).get("ttl", 0) if is_shared else ttl_of(held.live)
        )

    def find_drift(self, recorded: Any) -> tuple[Any, Any]:
        return self.declared, self.look()

    def adopt(self) -> None:
        def changes(held: NameHoldings) -> list[RecordChange]:
            taken = self._in_the_way(held, self._declared_records)
            digests = tuple(each.digest for each in taken)
            kept = {mark for mark in held.other_marks if not mark.endswith(digests)}
            return [self._marking(held, kept | held.own_marks | held.marks_for(taken))]

        self._edit(zone_driver(self.zone), changes)

    def write(self, driver: ZoneDriver, wanted: Records) -> None:
        """Make these the holder's records."""
        new = singles_in(wanted)

        def changes(held: NameHoldings) -> list[RecordChange]:
            if obstacles := self._in_the_way(held, set(map(str, new))):
                listed = ", ".join(sorted(map(str, obstacles)))
                cause = f"{self.label} has {listed}, which does not belong to this graph"
                raise StackwireError(cause, "Give yours another name, or delete that record.")
            kept = singles_in(held.live) - held.own_alone
            if any(each.type == "CNAME" for each in kept | new):
                kept = set()  # It stands alone, so the graph's other holders must follow.
            ttl = ttl_of(held.live if held.strange else wanted)
            marks = held.other_marks | held.marks_for(new)
            return [*self._changes(held, kept | new, ttl), self._marking(held, marks)]

        self._edit(driver, changes)

    def remove(self) -> None:
        def changes(held: NameHoldings) -> list[RecordChange]:
            kept = singles_in(held.live) - held.own_alone
            deletions = self._changes(held, kept, ttl_of(held.live)) if held.own_alone else []
            return [*deletions, self._marking(held, held.other_marks)]

        self._edit(zone_driver(self.zone), changes)

    def before_delete(self, flags: RunFlags, progress: Callable[[str], None]) -> str:
        """Drop the marks of records that someone has replaced, and say which records stay."""
        held = self._read(zone_driver(self.zone))
        if not held.own:
            self.remove()
        if self.kind in SHARED_TYPES or not held.strange:
            return ""
        return f"{self.name} keeps {', '.join(sorted(map(str, held.strange)))}: someone else's."

    @property
    def _types(self) -> tuple[str, ...]:
        return ADDRESS_TYPES if self.kind == ADDRESS else (self.kind,)

    @property
    def _mark_name(self) -> str:
        return mark_name(self.name, self.kind.lower())

    @property
    def _declared_records(self) -> set[str]:
        return set((self.declared or {}).get("records", ()))

    def _in_the_way(self, held: NameHoldings, wanted: set[str]) -> set[SingleRecord]:
        """Return someone else's records that the holder's own cannot stand beside."""
        if self.kind in SHARED_TYPES:
            return {each for each in held.strange if str(each) in wanted}
        return held.strange

    def _read(self, driver: ZoneDriver) -> NameHoldings:
        live = {each: found for each in self._types if (found := driver.read(self.name, each))}
        return NameHoldings(self.owner, self.holder, live, driver.read(self._mark_name, "TXT"))

    def _edit(
        self, driver: ZoneDriver, changes: Callable[[NameHoldings], list[RecordChange]]
    ) -> None:
        edit(driver, lambda: changes(self._read(driver)))

    def _changes(
        self, held: NameHoldings, after: set[SingleRecord], ttl: int
    ) -> list[RecordChange]:
        changes = []
        for kind in self._types:
            values = frozenset(each.value for each in after if each.type == kind)
            records = RecordSet(values, ttl) if values else None
            changes.append(RecordChange(self.name, kind, held.live.get(kind), records))
        return changes

    def _marking(self, held: NameHoldings, marks: set[str]) -> RecordChange:
        return RecordChange(self._mark_name, "TXT", held.marks, text_records(marks))
