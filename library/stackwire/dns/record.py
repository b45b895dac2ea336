from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

import stackwire
from stackwire import OWN_INSTANCE, Duration, Entity, Invalid, Remark, Unit
from stackwire.dns.zone import (
    DNS_CATEGORY,
    Foresee,
    Zone,
    check_domain,
    cname_target,
    review_host,
    zone_key,
    zone_name,
)
from stackwire.net import L3Endpoint

RecordType = Literal[
    "A", "AAAA", "CNAME", "TXT", "MX", "SRV", "CAA", "PTR", "SSHFP", "TLSA", "HTTPS", "SVCB"
]
_EXAMPLES = {
    "A": "192.0.2.1",
    "AAAA": "2001:db8::1",
    "MX": "10 mail.example.com",
    "SRV": "0 5 5060 sip.example.com",
    "CAA": '0 issue "letsencrypt.org"',
}
SHARED_TYPES = ("TXT", "CAA")
"""Several instances, and other people, may have records of these types for one name."""
_MAX_TXT_BYTES = 4000
_MAX_TXT_STRING_BYTES = 255


def _check_name(text: str) -> str:
    if text in ("@", "*"):
        return text
    star = "*." if text.startswith("*.") else ""
    return star + check_domain(text.removeprefix(star))


def zone_file_form(record_type: str, value: str) -> str:
    """Return a value as a user writes it in the form that `RecordSet` has, or raise."""
    # Only here, since most graphs never need it, and it takes a while to import.
    import dns.exception
    import dns.name
    import dns.rdata
    import dns.rdataclass
    import dns.rdatatype
    from dns.rdtypes.ANY.TXT import TXT

    if record_type == "TXT":
        content = value.encode()
        if len(content) > _MAX_TXT_BYTES:
            raise Invalid(
                "this text is too long for a record", f"Use {_MAX_TXT_BYTES} bytes at most."
            )
        if len(value) > 1 and value[0] == value[-1] == '"':
            raise Invalid("its quotes would be a part of the text", "Leave them out.")
        starts = range(0, len(content) or 1, _MAX_TXT_STRING_BYTES)
        pieces = [content[start : start + _MAX_TXT_STRING_BYTES] for start in starts]
        return TXT(dns.rdataclass.IN, dns.rdatatype.TXT, pieces).to_text()
    try:
        if "\n" in value.strip() or (";" in value and '"' not in value):
            raise ValueError  # The parser would drop all that follows.
        text = dns.rdata.from_text("IN", record_type, value, dns.name.root, False).to_text()
    except (dns.exception.DNSException, ValueError):
        example = _EXAMPLES.get(record_type)
        remedy = f"Write one like {example}." if example else "Write it as in a zone file."
        raise Invalid(f"{value!r} is not the value of a {record_type} record", remedy) from None
    return text.lower() if record_type in ("CNAME", "MX", "SRV", "PTR") else text


def full_name(name: str, zone: str) -> str:
    """Return the name that `@`, one label or a full name stands for in a zone."""
    if name == "@":
        return zone
    return name if "." in name or name == zone else f"{name}.{zone}"


class DnsRecord(Entity, type="dns.record"):
    """A name that has records. Wire this to `after` to come once it resolves."""

    name: str


class RecordUnit(
    Unit,
    type="dns.record",
    program="stackwire_units.dns.record:program",
    category=DNS_CATEGORY,
    providers=[],
    shows=["name", "type"],
):
    """The records of one name: A, AAAA or CNAME for the wired endpoints, or any type from `values`.

    Records that someone else has made are refused, and not overwritten.
    """

    class Args(stackwire.Args):
        name: Annotated[str, AfterValidator(_check_name)] | None = None
        """In full, like `www.example.com`; or one label of the zone, like `www`; or `@` for the
        zone's own. By default, the instance's id.
        """
        type: RecordType | None = None
        """Of the `values`."""
        values: Annotated[list[str], Field(max_length=100)] = []
        """As in a zone file, but that a text needs no quotes, and a name no last dot."""
        ttl: Annotated[Duration, Field(lt=2**31)] = 300
        """How long resolvers may keep it."""
        patience: Duration = 120
        """How long the zone's name servers may take to give it."""

        @model_validator(mode="after")
        def _values_fit(self) -> Self:
            if bool(self.values) != bool(self.type):
                raise Invalid("`type` and `values` go together", "Give both, or wire `endpoints`.")
            if self.type == "CNAME" and len(self.values) > 1:
                raise Invalid("a name has one CNAME at most", "Keep one value.", ("values",))
            for index, value in enumerate(self.values):
                try:
                    zone_file_form(str(self.type), value)
                except Invalid as fault:
                    raise Invalid(fault.cause, fault.remedy, ("values", index)) from None
            return self

    class Inputs(stackwire.Inputs):
        zone: Zone
        endpoints: list[L3Endpoint] = []
        """The name leads to the public ones, or if there are none, to those outside the cluster."""

    class Outputs(stackwire.Outputs):
        record: DnsRecord

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if bool(args.values) == bool(inputs.endpoints):
            yield Invalid("a record has either `values` or `endpoints`", "Give one of the two.")

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        zone = zone_name(inputs.zone, foresee)
        name = args.name or (foresee(OWN_INSTANCE) or {})["id"]
        name = full_name(name, zone) if zone else name
        endpoints: list[Any] = inputs.endpoints
        hosts = [(foresee(endpoint) or {}).get("address") for endpoint in endpoints]
        alias = args.values[0] if args.type == "CNAME" else cname_target(hosts)
        yield from review_host(name, [inputs.zone], alias, foresee, ("name",))
        if args.type not in SHARED_TYPES:
            kind = "address" if args.type in (None, "A", "AAAA", "CNAME") else args.type
            fault = Invalid(
                f"also makes the {kind} records of {name}",
                "Put all the values or endpoints in one record, or give each its own name.",
                ("name",),
            )
            yield Remark(fault, conflict_key=(kind, zone_key(inputs.zone, foresee), name))
