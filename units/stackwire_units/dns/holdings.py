"""Whose each record of a name is.

A record has no room for a mark, so a TXT record beside it has a line for each record and each of
its holders: `OWNER HOLDER DIGEST`. A record without one is someone else's.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from stackwire.dns import RecordSet
from stackwire_units.dns.editing import texts_in

Records = Mapping[str, RecordSet]
"""By type."""


class SingleRecord(NamedTuple):
    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self).encode()).hexdigest()[:16]


def singles_in(records: Records) -> set[SingleRecord]:
    return {SingleRecord(kind, value) for kind, each in records.items() for value in each.values}


@dataclass(frozen=True)
class NameHoldings:
    """A name's records of one kind and their marks, as one holder sees them."""

    owner: str
    holder: str
    live: Records
    marks: RecordSet | None

    @property
    def own_marks(self) -> set[str]:
        prefix = f"{self.owner} {self.holder} "
        return {mark for mark in texts_in(self.marks) if mark.startswith(prefix)}

    @property
    def other_marks(self) -> set[str]:
        return texts_in(self.marks) - self.own_marks

    @property
    def graph_marks(self) -> set[str]:
        return {mark for mark in texts_in(self.marks) if mark.startswith(f"{self.owner} ")}

    @property
    def own(self) -> set[SingleRecord]:
        return self._marked_by(self.own_marks)

    @property
    def own_alone(self) -> set[SingleRecord]:
        """The records that go when this holder lets go of them."""
        return self.own - self._marked_by(self.other_marks)

    @property
    def strange(self) -> set[SingleRecord]:
        """The records that this graph has not written."""
        return singles_in(self.live) - self._marked_by(self.graph_marks)

    def marks_for(self, records: Iterable[SingleRecord]) -> set[str]:
        return {f"{self.owner} {self.holder} {each.digest}" for each in records}

    def _marked_by(self, marks: set[str]) -> set[SingleRecord]:
        digests = {mark.rpartition(" ")[2] for mark in marks}
        return {each for each in singles_in(self.live) if each.digest in digests}
