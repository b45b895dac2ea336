"""Whose each record of a name is."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stackwire import UNKNOWN, Claim, Context, Late, Ownership, RunFlags, StackwireError, when_known
from stackwire.dns import DnsRecord, RecordChange, RecordSet, RecordUnit, Zone, ZoneDriver
from stackwire.dns.record import SHARED_TYPES, full_name, zone_file_form
from stackwire.net import L3Endpoint, visibility_of
from stackwire_units.dns.zone import (
    edit_zone,
    marker_name,
    text_records,
    texts_in,
    wait_for_propagation,
    zone_driver,
    zone_for,
)
from stackwire_units.kit import performed, require_engine

# MERGED stackwire_units.dns.holdings: Whose each record of a name is.
# MERGED
# MERGED A record has no room for a mark, so a TXT record beside it has a line for each record and each of
# MERGED its holders: `OWNER HOLDER DIGEST`. A record without one is someone else's.


Records = Mapping[str, RecordSet]
"""By type."""


class _SingleRecord(NamedTuple):
    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self).encode()).hexdigest()[:16]


def _single_records(records: Records) -> set[_SingleRecord]:
    return {_SingleRecord(kind, value) for kind, each in records.items() for value in each.values}


@dataclass(frozen=True)
class _RecordOwnership:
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
    def own(self) -> set[_SingleRecord]:
        return self._marked_by(self.own_marks)

    @property
    def own_alone(self) -> set[_SingleRecord]:
        """The records that go when this holder lets go of them."""
        return self.own - self._marked_by(self.other_marks)

    @property
    def strange(self) -> set[_SingleRecord]:
        """The records that this graph has not written."""
        return _single_records(self.live) - self._marked_by(self.graph_marks)

    def marks_for(self, records: Iterable[_SingleRecord]) -> set[str]:
        return {f"{self.owner} {self.holder} {each.digest}" for each in records}

    def _marked_by(self, marks: set[str]) -> set[_SingleRecord]:
        digests = {mark.rpartition(" ")[2] for mark in marks}
        return {each for each in _single_records(self.live) if each.digest in digests}


# MERGED stackwire_units.dns.claim: The claim on a name's records. It never changes or deletes one that its graph has not written.


_ADDRESS = "address"
"""The kind that stands for these three types, since one address may give way to another."""
_ADDRESS_TYPES = ("A", "AAAA", "CNAME")
"""Each of these records means something by itself, so they may stand beside anyone else's."""


def _plan_summary(records: Iterable[_SingleRecord], ttl: int) -> dict[str, Any]:
    """Return records as plans show them."""
    return {"records": sorted(map(str, records)), "ttl": ttl}


def _ttl_of(records: Records) -> int:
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
        is_shared = held.other_marks or _single_records(held.live) - records
        return _plan_summary(
            records, (self.declared or {}).get("ttl", 0) if is_shared else _ttl_of(held.live)
        )

    def find_drift(self, recorded: Any) -> tuple[Any, Any]:
        return self.declared, self.look()

    def adopt(self) -> None:
        def changes(held: _RecordOwnership) -> list[RecordChange]:
            taken = self._in_the_way(held, self._declared_records)
            digests = tuple(each.digest for each in taken)
            kept = {mark for mark in held.other_marks if not mark.endswith(digests)}
            return [self._marking(held, kept | held.own_marks | held.marks_for(taken))]

        self._edit(zone_driver(self.zone), changes)

    def write(self, driver: ZoneDriver, wanted: Records) -> None:
        """Make these the holder's records."""
        new = _single_records(wanted)

        def changes(held: _RecordOwnership) -> list[RecordChange]:
            if obstacles := self._in_the_way(held, set(map(str, new))):
                listed = ", ".join(sorted(map(str, obstacles)))
                cause = f"{self.label} has {listed}, which does not belong to this graph"
                raise StackwireError(cause, "Give yours another name, or delete that record.")
            kept = _single_records(held.live) - held.own_alone
            if any(each.type == "CNAME" for each in kept | new):
                kept = set()  # It stands alone, so the graph's other holders must follow.
            ttl = _ttl_of(held.live if held.strange else wanted)
            marks = held.other_marks | held.marks_for(new)
            return [*self._changes(held, kept | new, ttl), self._marking(held, marks)]

        self._edit(driver, changes)

    def remove(self) -> None:
        def changes(held: _RecordOwnership) -> list[RecordChange]:
            kept = _single_records(held.live) - held.own_alone
            deletions = self._changes(held, kept, _ttl_of(held.live)) if held.own_alone else []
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
        return _ADDRESS_TYPES if self.kind == _ADDRESS else (self.kind,)

    @property
    def _mark_name(self) -> str:
        return marker_name(self.name, self.kind.lower())

    @property
    def _declared_records(self) -> set[str]:
        return set((self.declared or {}).get("records", ()))

    def _in_the_way(self, held: _RecordOwnership, wanted: set[str]) -> set[_SingleRecord]:
        """Return someone else's records that the holder's own cannot stand beside."""
        if self.kind in SHARED_TYPES:
            return {each for each in held.strange if str(each) in wanted}
        return held.strange

    def _read(self, driver: ZoneDriver) -> _RecordOwnership:
        live = {each: found for each in self._types if (found := driver.read(self.name, each))}
        return _RecordOwnership(self.owner, self.holder, live, driver.read(self._mark_name, "TXT"))

    def _edit(
        self, driver: ZoneDriver, changes: Callable[[_RecordOwnership], list[RecordChange]]
    ) -> None:
        edit_zone(driver, lambda: changes(self._read(driver)))

    def _changes(
        self, held: _RecordOwnership, after: set[_SingleRecord], ttl: int
    ) -> list[RecordChange]:
        changes = []
        for kind in self._types:
            values = frozenset(each.value for each in after if each.type == kind)
            records = RecordSet(values, ttl) if values else None
            changes.append(RecordChange(self.name, kind, held.live.get(kind), records))
        return changes

    def _marking(self, held: _RecordOwnership, marks: set[str]) -> RecordChange:
        return RecordChange(self._mark_name, "TXT", held.marks, text_records(marks))


# MERGED stackwire_units.dns.publishing: How a program has records made.


_TYPE_BY_HOST_KIND = {"ipv4": "A", "ipv6": "AAAA"}


def publish(
    ctx: Context[Any],
    zones: Sequence[Zone],
    names: Sequence[str],
    records: Late[Records],
    *,
    patience: int,
    kind: str = _ADDRESS,
    holder: str,
    after: Sequence[Any] = (),
) -> None:
    """Give each name these records, once `after` is known, and wait until they resolve.

    Two instances may have records of one name and kind, unless their `holder` is the same.
    """
    require_engine(ctx)
    claims = [_new_claim(ctx, zone_for(name, zones), name, kind, holder, records) for name in names]
    for claim in claims:
        ctx.claim(claim)

    def write(known: Records, *_: object) -> None:
        drivers = {claim.zone.id: zone_driver(claim.zone) for claim in claims}
        for outdated in _claims_of_other_kinds(ctx, names, kind):
            outdated.remove()
        for claim in claims:
            _refuse_cname_at_apex(claim, known)
            ctx.progress(f"writing {claim.label}")
            claim.write(drivers[claim.zone.id], known)
            ctx.claim(_with_declared(claim, known))
        for claim in claims:
            wanted = [(claim.name, each, found.values) for each, found in known.items()]
            wait_for_propagation(drivers[claim.zone.id], wanted, patience, ctx.progress)

    performed(ctx, write, records, *after)


def address_records(endpoints: Sequence[L3Endpoint], ttl: int) -> Late[Records]:
    """Return the records that lead to the most public of these endpoints."""

    def chosen(*fields: Any) -> Records:
        pairs = list(zip(fields[::2], fields[1::2], strict=True))
        public = [host for host, visibility in pairs if visibility == "public"]
        return records_for(public or [host for host, each in pairs if each == "external"], ttl)

    fields = (field for each in endpoints for field in (each.host, each.visibility))
    return when_known(chosen, *fields)


def records_for(hosts: Sequence[str], ttl: int) -> Records:
    """Return the records that lead to these hosts, or to the public ones if there are any."""
    public = [host for host in hosts if visibility_of(host) == "public"]
    by_type: dict[str, set[str]] = {}
    for host in public or hosts:
        by_type.setdefault(
            _TYPE_BY_HOST_KIND.get(str(L3Endpoint(host=host).kind), "CNAME"), set()
        ).add(host)
    aliases = by_type.pop("CNAME", set())
    if by_type:
        return {each: RecordSet(frozenset(values), ttl) for each, values in by_type.items()}
    if len(aliases) > 1:
        cause = f"a name can be a CNAME of only one of {', '.join(sorted(aliases))}"
        raise StackwireError(cause, "Pick one, as with `net.endpoint-filter`.")
    if not aliases:
        cause = "there is no address outside the cluster for the name to lead to"
        raise StackwireError(cause, "Expose what it is for, or give the controller `addresses`.")
    return {"CNAME": RecordSet(frozenset(f"{each}." for each in aliases), ttl)}


def _new_claim(
    ctx: Context[Any], zone: Zone, name: str, kind: str, holder: str, records: Late[Records]
) -> RecordClaim:
    key = f"dns/{zone.id}/{name}/{kind}/{holder}"
    claim = RecordClaim(
        key=key,
        label=f"DNS name {name}" if kind == _ADDRESS else f"{kind} record {name}",
        zone=zone,
        name=name,
        kind=kind,
        owner=ctx.owner,
        holder=holder,
    )
    if isinstance(records, dict):
        _refuse_cname_at_apex(claim, records)
        return _with_declared(claim, records)
    earlier = ctx.previous_claims.get(key)
    declared = earlier.declared if earlier else None
    return claim.model_copy(update={"declared": (declared or {}) | {"records": [repr(UNKNOWN)]}})


def _claims_of_other_kinds(ctx: Context[Any], names: Sequence[str], kind: str) -> list[RecordClaim]:
    """Return the instance's earlier claims that must go first, as a CNAME stands alone."""
    earlier = (each for each in ctx.previous_claims.values() if isinstance(each, RecordClaim))
    return [each for each in earlier if each.name in names and each.kind != kind]


def _with_declared(claim: RecordClaim, records: Records) -> RecordClaim:
    return claim.model_copy(
        update={"declared": _plan_summary(_single_records(records), _ttl_of(records))}
    )


def _refuse_cname_at_apex(claim: RecordClaim, records: Records) -> None:
    if "CNAME" in records and claim.name == claim.zone.name:
        raise StackwireError(
            f"{claim.name} is its zone's own name, and so cannot be a CNAME of "
            f"{min(records['CNAME'].values)}",
            "Use a name below it, like www, or lead it to IP addresses.",
        )


def program(ctx: Context[RecordUnit]) -> RecordUnit.Outputs:
    args = ctx.args
    zone = ctx.inputs.zone
    name = _name_in_zone(args.name or ctx.id, zone)
    records: Late[Records]
    if args.type:
        values = frozenset(zone_file_form(args.type, value) for value in args.values)
        records = {args.type: RecordSet(values, args.ttl)}
    else:
        records = address_records(ctx.inputs.endpoints, args.ttl)
    kind = args.type if args.type and args.type not in _ADDRESS_TYPES else _ADDRESS
    # Under one holder, two instances for one name collide in the plan.
    holder = f"record/{ctx.id}" if kind in SHARED_TYPES else "record"
    publish(ctx, [zone], [name], records, patience=args.patience, kind=kind, holder=holder)
    ctx.status("name", name)
    return RecordUnit.Outputs(record=DnsRecord(name=name))


def _name_in_zone(name: str, zone: Zone) -> str:
    name = full_name(name, zone.name)
    if zone.holds(name):
        return name
    remedy = f"Wire its own zone, or write it in full: {name}.{zone.name}."
    raise StackwireError(f"{name} does not lie in the zone {zone.name}", remedy)
