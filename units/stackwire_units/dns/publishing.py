"""How a program has records made."""

from collections.abc import Sequence
from typing import Any

from stackwire import UNKNOWN, Context, Late, StackwireError, when_known
from stackwire.dns import RecordSet, Zone
from stackwire.net import L3Endpoint, visibility_of
from stackwire_units.dns.claim import ADDRESS, RecordClaim, in_words, ttl_of
from stackwire_units.dns.editing import await_values, zone_driver, zone_for
from stackwire_units.dns.holdings import Records, singles_in
from stackwire_units.kit import performed, require_engine

_TYPES = {"ipv4": "A", "ipv6": "AAAA"}


def publish(
    ctx: Context[Any],
    zones: Sequence[Zone],
    names: Sequence[str],
    records: Late[Records],
    *,
    patience: int,
    kind: str = ADDRESS,
    holder: str,
    after: Sequence[Any] = (),
) -> None:
    """Give each name these records, once `after` is known, and wait until they resolve.

    Two instances may have records of one name and kind, unless their `holder` is the same.
    """
    require_engine(ctx)
    claims = [_claim(ctx, zone_for(name, zones), name, kind, holder, records) for name in names]
    for claim in claims:
        ctx.claim(claim)

    def write(known: Records, *_: object) -> None:
        drivers = {claim.zone.id: zone_driver(claim.zone) for claim in claims}
        for outdated in _of_another_kind(ctx, names, kind):
            outdated.remove()
        for claim in claims:
            _refuse_alias_at_apex(claim, known)
            ctx.progress(f"writing {claim.label}")
            claim.write(drivers[claim.zone.id], known)
            ctx.claim(_declaring(claim, known))
        for claim in claims:
            wanted = [(claim.name, each, found.values) for each, found in known.items()]
            await_values(drivers[claim.zone.id], wanted, patience, ctx.progress)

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
        by_type.setdefault(_TYPES.get(str(L3Endpoint(host=host).kind), "CNAME"), set()).add(host)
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


def _claim(
    ctx: Context[Any], zone: Zone, name: str, kind: str, holder: str, records: Late[Records]
) -> RecordClaim:
    key = f"dns/{zone.id}/{name}/{kind}/{holder}"
    claim = RecordClaim(
        key=key,
        label=f"DNS name {name}" if kind == ADDRESS else f"{kind} record {name}",
        zone=zone,
        name=name,
        kind=kind,
        owner=ctx.owner,
        holder=holder,
    )
    if isinstance(records, dict):
        _refuse_alias_at_apex(claim, records)
        return _declaring(claim, records)
    earlier = ctx.previous_claims.get(key)
    declared = earlier.declared if earlier else None
    return claim.model_copy(update={"declared": (declared or {}) | {"records": [repr(UNKNOWN)]}})


def _of_another_kind(ctx: Context[Any], names: Sequence[str], kind: str) -> list[RecordClaim]:
    """Return the instance's earlier claims that must go first, as a CNAME stands alone."""
    earlier = (each for each in ctx.previous_claims.values() if isinstance(each, RecordClaim))
    return [each for each in earlier if each.name in names and each.kind != kind]


def _declaring(claim: RecordClaim, records: Records) -> RecordClaim:
    return claim.model_copy(update={"declared": in_words(singles_in(records), ttl_of(records))})


def _refuse_alias_at_apex(claim: RecordClaim, records: Records) -> None:
    if "CNAME" in records and claim.name == claim.zone.name:
        raise StackwireError(
            f"{claim.name} is its zone's own name, and so cannot be a CNAME of "
            f"{min(records['CNAME'].values)}",
            "Use a name below it, like www, or lead it to IP addresses.",
        )
