"""The program of `dns.record`, and `publish`, with which other programs create DNS records.

A DNS record cannot carry an ownership marker. So a companion TXT record has one marker for each
record and each holder of that record: `OWNER HOLDER DIGEST`. A holder is one party in a graph that
needs the record. Stackwire never changes or deletes a record that has no marker from its graph.
"""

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

Records = Mapping[str, RecordSet]
"""The record sets of one DNS name, by record type."""
_ADDRESS = "address"
"""The claim kind that covers A, AAAA and CNAME, since a name may switch between these types."""
_ADDRESS_TYPES = ("A", "AAAA", "CNAME")
_TYPE_BY_HOST_KIND = {"ipv4": "A", "ipv6": "AAAA"}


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
    # With a common holder, the plan reports two instances for the same name as a conflict.
    holder = f"record/{ctx.id}" if kind in SHARED_TYPES else "record"
    publish(ctx, [zone], [name], records, patience=args.patience, kind=kind, holder=holder)
    ctx.status("name", name)
    return RecordUnit.Outputs(record=DnsRecord(name=name))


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
    """Create DNS records for each name once `after` is known, and wait until they resolve.

    Two instances may have records of the same name and kind only if their `holder` differs.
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
            wanted = [
                (claim.name, record_type, found.values) for record_type, found in known.items()
            ]
            wait_for_propagation(drivers[claim.zone.id], wanted, patience, ctx.progress)

    performed(ctx, write, records, *after)


def address_records(endpoints: Sequence[L3Endpoint], ttl: int) -> Late[Records]:
    """Return DNS records for the public endpoints or, if there are none, the external ones."""

    def chosen(*fields: Any) -> Records:
        pairs = list(zip(fields[::2], fields[1::2], strict=True))
        public = [host for host, visibility in pairs if visibility == "public"]
        return records_for(
            public or [host for host, visibility in pairs if visibility == "external"], ttl
        )

    fields = (field for endpoint in endpoints for field in (endpoint.host, endpoint.visibility))
    return when_known(chosen, *fields)


def records_for(hosts: Sequence[str], ttl: int) -> Records:
    """Return A, AAAA or CNAME records for these hosts, using only the public hosts if any exist."""
    public = [host for host in hosts if visibility_of(host) == "public"]
    by_type: dict[str, set[str]] = {}
    for host in public or hosts:
        record_type = _TYPE_BY_HOST_KIND.get(str(L3Endpoint(host=host).kind), "CNAME")
        by_type.setdefault(record_type, set()).add(host)
    aliases = by_type.pop("CNAME", set())
    if by_type:
        return {kind: RecordSet(frozenset(values), ttl) for kind, values in by_type.items()}
    if len(aliases) > 1:
        cause = (
            "a DNS name can have only one CNAME, but there are several host names: "
            f"{', '.join(sorted(aliases))}"
        )
        raise StackwireError(cause, "Select one endpoint, for example with `net.endpoint-filter`.")
    if not aliases:
        cause = "there is no address outside the cluster for the DNS name to point to"
        raise StackwireError(
            cause,
            "Expose the target outside the cluster, or set `addresses` on the ingress controller.",
        )
    return {"CNAME": RecordSet(frozenset(f"{alias}." for alias in aliases), ttl)}


class _SingleRecord(NamedTuple):
    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class _RecordOwnership:
    """The live records of one DNS name and kind, split by owner from one holder's point of view."""

    owner: str
    holder: str
    live: Records
    markers: RecordSet | None

    @property
    def own_markers(self) -> set[str]:
        prefix = f"{self.owner} {self.holder} "
        return {marker for marker in texts_in(self.markers) if marker.startswith(prefix)}

    @property
    def other_markers(self) -> set[str]:
        return texts_in(self.markers) - self.own_markers

    @property
    def graph_markers(self) -> set[str]:
        return {marker for marker in texts_in(self.markers) if marker.startswith(f"{self.owner} ")}

    @property
    def own(self) -> set[_SingleRecord]:
        return self._marked_by(self.own_markers)

    @property
    def exclusive(self) -> set[_SingleRecord]:
        """The records that only this holder has marked, and that are deleted with its claim."""
        return self.own - self._marked_by(self.other_markers)

    @property
    def foreign(self) -> set[_SingleRecord]:
        """The records that this graph did not create."""
        return _single_records(self.live) - self._marked_by(self.graph_markers)

    def markers_for(self, records: Iterable[_SingleRecord]) -> set[str]:
        return {f"{self.owner} {self.holder} {record.digest}" for record in records}

    def _marked_by(self, markers: set[str]) -> set[_SingleRecord]:
        digests = {marker.rpartition(" ")[2] for marker in markers}
        return {record for record in _single_records(self.live) if record.digest in digests}


class RecordClaim(Claim, type="dns.record"):
    """One holder's claim on the DNS records of one name and kind.

    Several holders may share a name, which then has the records of all of them.
    """

    zone: Zone
    name: str
    kind: str
    """`address` for A, AAAA and CNAME records, or else the record type."""
    owner: str
    holder: str

    def ownership(self, owner: str) -> Ownership:
        current = self._read(zone_driver(self.zone))
        if current.own:
            return Ownership.OURS
        if self._conflicts(current, self._declared_records):
            return Ownership.FOREIGN
        return Ownership.OURS if current.own_markers else Ownership.ABSENT

    def look(self) -> dict[str, Any]:
        current = self._read(zone_driver(self.zone))
        records = current.own | self._conflicts(current, self._declared_records)
        # A TTL that is shared with other holders' records is not reported as drift.
        is_shared = current.other_markers or _single_records(current.live) - records
        return _plan_summary(
            records, (self.declared or {}).get("ttl", 0) if is_shared else _ttl_of(current.live)
        )

    def find_drift(self, recorded: Any) -> tuple[Any, Any]:
        return self.declared, self.look()

    def adopt(self) -> None:
        def changes(current: _RecordOwnership) -> list[RecordChange]:
            taken = self._conflicts(current, self._declared_records)
            digests = tuple(record.digest for record in taken)
            kept = {marker for marker in current.other_markers if not marker.endswith(digests)}
            return [
                self._marker_change(
                    current, kept | current.own_markers | current.markers_for(taken)
                )
            ]

        self._edit(zone_driver(self.zone), changes)

    def write(self, driver: ZoneDriver, wanted: Records) -> None:
        """Set this holder's records to `wanted`. Raise if another owner's records conflict."""
        new = _single_records(wanted)

        def changes(current: _RecordOwnership) -> list[RecordChange]:
            if conflicts := self._conflicts(current, set(map(str, new))):
                listed = ", ".join(sorted(map(str, conflicts)))
                cause = f"{self.label} has {listed}, which does not belong to this graph"
                raise StackwireError(cause, "Use a different name, or delete the existing record.")
            kept = _single_records(current.live) - current.exclusive
            if any(record.type == "CNAME" for record in kept | new):
                kept = set()  # A CNAME must be alone, so it replaces other holders' records.
            ttl = _ttl_of(current.live if current.foreign else wanted)
            markers = current.other_markers | current.markers_for(new)
            return [*self._changes(current, kept | new, ttl), self._marker_change(current, markers)]

        self._edit(driver, changes)

    def remove(self) -> None:
        def changes(current: _RecordOwnership) -> list[RecordChange]:
            kept = _single_records(current.live) - current.exclusive
            deletions = (
                self._changes(current, kept, _ttl_of(current.live)) if current.exclusive else []
            )
            return [*deletions, self._marker_change(current, current.other_markers)]

        self._edit(zone_driver(self.zone), changes)

    def before_delete(self, flags: RunFlags, progress: Callable[[str], None]) -> str:
        """Remove stale ownership markers, and return a notice about foreign records that remain."""
        current = self._read(zone_driver(self.zone))
        if not current.own:
            self.remove()
        if self.kind in SHARED_TYPES or not current.foreign:
            return ""
        return (
            f"{self.name} keeps {', '.join(sorted(map(str, current.foreign)))}, which this graph "
            "did not create."
        )

    @property
    def _types(self) -> tuple[str, ...]:
        return _ADDRESS_TYPES if self.kind == _ADDRESS else (self.kind,)

    @property
    def _marker_name(self) -> str:
        return marker_name(self.name, self.kind.lower())

    @property
    def _declared_records(self) -> set[str]:
        return set((self.declared or {}).get("records", ()))

    def _conflicts(self, current: _RecordOwnership, wanted: set[str]) -> set[_SingleRecord]:
        """Return the foreign records that conflict with the `wanted` records."""
        if self.kind in SHARED_TYPES:
            return {record for record in current.foreign if str(record) in wanted}
        return current.foreign

    def _read(self, driver: ZoneDriver) -> _RecordOwnership:
        live = {kind: found for kind in self._types if (found := driver.read(self.name, kind))}
        return _RecordOwnership(
            self.owner, self.holder, live, driver.read(self._marker_name, "TXT")
        )

    def _edit(
        self, driver: ZoneDriver, changes: Callable[[_RecordOwnership], list[RecordChange]]
    ) -> None:
        edit_zone(driver, lambda: changes(self._read(driver)))

    def _changes(
        self, current: _RecordOwnership, after: set[_SingleRecord], ttl: int
    ) -> list[RecordChange]:
        changes = []
        for kind in self._types:
            values = frozenset(record.value for record in after if record.type == kind)
            records = RecordSet(values, ttl) if values else None
            changes.append(RecordChange(self.name, kind, current.live.get(kind), records))
        return changes

    def _marker_change(self, current: _RecordOwnership, markers: set[str]) -> RecordChange:
        return RecordChange(self._marker_name, "TXT", current.markers, text_records(markers))


def _single_records(records: Records) -> set[_SingleRecord]:
    return {
        _SingleRecord(kind, value)
        for kind, record_set in records.items()
        for value in record_set.values
    }


def _plan_summary(records: Iterable[_SingleRecord], ttl: int) -> dict[str, Any]:
    """Return records in the form in which a plan displays them."""
    return {"records": sorted(map(str, records)), "ttl": ttl}


def _ttl_of(records: Records) -> int:
    return max((record_set.ttl for record_set in records.values()), default=0)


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
    previous = ctx.previous_claims.get(key)
    declared = previous.declared if previous else None
    return claim.model_copy(update={"declared": (declared or {}) | {"records": [repr(UNKNOWN)]}})


def _claims_of_other_kinds(ctx: Context[Any], names: Sequence[str], kind: str) -> list[RecordClaim]:
    """Return previous claims of other kinds on these names. They could block a CNAME."""
    previous = (claim for claim in ctx.previous_claims.values() if isinstance(claim, RecordClaim))
    return [claim for claim in previous if claim.name in names and claim.kind != kind]


def _with_declared(claim: RecordClaim, records: Records) -> RecordClaim:
    return claim.model_copy(
        update={"declared": _plan_summary(_single_records(records), _ttl_of(records))}
    )


def _refuse_cname_at_apex(claim: RecordClaim, records: Records) -> None:
    if "CNAME" in records and claim.name == claim.zone.name:
        raise StackwireError(
            f"{claim.name} is the zone apex, so it cannot be a CNAME of "
            f"{min(records['CNAME'].values)}",
            "Use a subdomain such as www, or point the name to IP addresses.",
        )


def _name_in_zone(name: str, zone: Zone) -> str:
    name = full_name(name, zone.name)
    if zone.holds(name):
        return name
    remedy = f"Wire the zone that contains the name, or write the full name: {name}.{zone.name}."
    raise StackwireError(f"{name} is not in the zone {zone.name}", remedy)
