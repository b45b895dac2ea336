"""`dns.record`: the DNS records of one name."""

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
"""The record types for which one name may have values from several instances or other owners."""
_MAX_TXT_BYTES = 4000
_MAX_TXT_STRING_BYTES = 255


def _check_name(text: str) -> str:
    if text in ("@", "*"):
        return text
    star = "*." if text.startswith("*.") else ""
    return star + check_domain(text.removeprefix(star))


def zone_file_form(record_type: str, value: str) -> str:
    """Validate a record value from the user, and return it in zone file syntax for `RecordSet`."""
    # Imported lazily: dnspython is slow to import, and most graphs do not need it.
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
                "the value is too long for a TXT record", f"Use {_MAX_TXT_BYTES} bytes at most."
            )
        if len(value) > 1 and value[0] == value[-1] == '"':
            raise Invalid(
                "the quotes around the TXT value would become part of the text",
                "Remove the quotes.",
            )
        starts = range(0, len(content) or 1, _MAX_TXT_STRING_BYTES)
        pieces = [content[start : start + _MAX_TXT_STRING_BYTES] for start in starts]
        return TXT(dns.rdataclass.IN, dns.rdatatype.TXT, pieces).to_text()
    try:
        if "\n" in value.strip() or (";" in value and '"' not in value):
            raise ValueError  # The parser would silently drop the rest of the value.
        text = dns.rdata.from_text("IN", record_type, value, dns.name.root, False).to_text()
    except (dns.exception.DNSException, ValueError):
        example = _EXAMPLES.get(record_type)
        remedy = f"Use a value like {example}." if example else "Use zone file syntax."
        raise Invalid(
            f"{value!r} is not a valid value for a {record_type} record", remedy
        ) from None
    return text.lower() if record_type in ("CNAME", "MX", "SRV", "PTR") else text


def full_name(name: str, zone: str) -> str:
    """Expand `@` or a single label to a fully qualified name in the zone."""
    if name == "@":
        return zone
    return name if "." in name or name == zone else f"{name}.{zone}"


class DnsRecord(Entity, type="dns.record"):
    """A DNS name with records. Wire it to an instance's `after` to wait until the name resolves."""

    name: str


class RecordUnit(
    Unit,
    type="dns.record",
    program="stackwire_units.dns.record:program",
    category=DNS_CATEGORY,
    providers=[],
    shows=["name", "type"],
    role="supporting",
    icon=("▪", "teal"),
):
    """The DNS records of one name: A, AAAA or CNAME for the wired endpoints, or any type in
    `values`.

    If someone else has created conflicting records, the run fails and does not overwrite them.
    """

    class Args(stackwire.Args):
        name: Annotated[str, AfterValidator(_check_name)] | None = None
        """The record's name: a full name like `www.example.com`, a single label like `www`, or `@`
        for the zone apex. By default, the instance's id.
        """
        type: RecordType | None = None
        """The record type of the `values`."""
        values: Annotated[list[str], Field(max_length=100)] = []
        """The record values in zone file syntax, except that text needs no quotes and names need no
        trailing dot.
        """
        ttl: Annotated[Duration, Field(lt=2**31)] = 300
        """How long resolvers may cache the records."""
        patience: Duration = 120
        """How long to wait for the zone's name servers to serve the records."""

        @model_validator(mode="after")
        def _check_values(self) -> Self:
            if bool(self.values) != bool(self.type):
                raise Invalid(
                    "`type` and `values` must be set together",
                    "Set both, or remove both and wire `endpoints`.",
                )
            if self.type == "CNAME" and len(self.values) > 1:
                raise Invalid(
                    "a DNS name can have only one CNAME record", "Keep one value.", ("values",)
                )
            for index, value in enumerate(self.values):
                try:
                    zone_file_form(str(self.type), value)
                except Invalid as error:
                    raise Invalid(error.cause, error.remedy, ("values", index)) from None
            return self

    class Inputs(stackwire.Inputs):
        zone: Zone
        endpoints: list[L3Endpoint] = []
        """The endpoints that the name points to. Public endpoints are preferred; if there are none,
        the other endpoints outside the cluster are used.
        """

    class Outputs(stackwire.Outputs):
        record: DnsRecord

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if bool(args.values) == bool(inputs.endpoints):
            yield Invalid(
                "a DNS record needs either `values` or wired `endpoints`, but not both",
                "Set `values` or wire `endpoints`.",
            )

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
            error = Invalid(
                f"also creates the {kind} records of {name}",
                "Put all the values or endpoints in one `dns.record`, or use different names.",
                ("name",),
            )
            yield Remark(error, conflict_key=(kind, zone_key(inputs.zone, foresee), name))
