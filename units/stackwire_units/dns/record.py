from stackwire import Context, Late, StackwireError
from stackwire.dns import DnsRecord, RecordSet, RecordUnit, Zone
from stackwire.dns.record import SHARED_TYPES, full_name, zone_file_form
from stackwire_units.dns.claim import ADDRESS, ADDRESS_TYPES
from stackwire_units.dns.holdings import Records
from stackwire_units.dns.publishing import address_records, publish


def program(ctx: Context[RecordUnit]) -> RecordUnit.Outputs:
    args = ctx.args
    zone = ctx.inputs.zone
    name = _in_full(args.name or ctx.id, zone)
    records: Late[Records]
    if args.type:
        values = frozenset(zone_file_form(args.type, value) for value in args.values)
        records = {args.type: RecordSet(values, args.ttl)}
    else:
        records = address_records(ctx.inputs.endpoints, args.ttl)
    kind = args.type if args.type and args.type not in ADDRESS_TYPES else ADDRESS
    # Under one holder, two instances for one name collide in the plan.
    holder = f"record/{ctx.id}" if kind in SHARED_TYPES else "record"
    publish(ctx, [zone], [name], records, patience=args.patience, kind=kind, holder=holder)
    ctx.status("name", name)
    return RecordUnit.Outputs(record=DnsRecord(name=name))


def _in_full(name: str, zone: Zone) -> str:
    name = full_name(name, zone.name)
    if zone.holds(name):
        return name
    remedy = f"Wire its own zone, or write it in full: {name}.{zone.name}."
    raise StackwireError(f"{name} does not lie in the zone {zone.name}", remedy)
