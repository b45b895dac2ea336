"""A hosted zone in Route 53."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from botocore.exceptions import ClientError

from stackwire import Context, Secret, StackwireError
from stackwire.contract.modules import location_of
from stackwire.dns import RecordChange, RecordSet, Route53ZoneUnit, Zone, ZoneDriver
from stackwire_units.aws import aws_client, error_code

_ESCAPE = re.compile(r"\\(?:([0-9]{3})|.)")
_REGION = "us-east-1"
_CONFLICT_MESSAGE = re.compile(r"not found|already exists|do not match", re.IGNORECASE)


def program(ctx: Context[Route53ZoneUnit]) -> Route53ZoneUnit.Outputs:
    args = ctx.args
    login = {"accessKey": args.access_key, "secretKey": args.secret_key, "profile": args.profile}
    zone = Zone(
        id=args.name,
        name=args.name,
        driver=location_of(Route53Driver),
        place={name: each for name, each in login.items() if isinstance(each, str)},
        secrets={name: each for name, each in login.items() if isinstance(each, Secret)},
    )
    found = {"Id": args.zone_id or "", "Config": {}}
    if not ctx.is_offline:
        found = _hosted_zone(zone, args.zone_id)
    zone_id = str(found["Id"]).rpartition("/")[2]
    # A private zone is another than the public one of its name.
    own_id = f"{args.name}@{zone_id}" if _is_private(found) else args.name
    ctx.identify({"hosted zone": zone_id}, zone_id)
    ctx.status("id", zone_id)
    update = {"id": own_id, "place": zone.place | {"zone_id": zone_id}}
    return Route53ZoneUnit.Outputs(zone=zone.model_copy(update=update))


def _hosted_zone(zone: Zone, zone_id: str | None) -> dict[str, Any]:
    with _client(zone) as route53:
        if zone_id:
            listed = [route53.get_hosted_zone(Id=zone_id)["HostedZone"]]
        else:
            listed = route53.list_hosted_zones_by_name(DNSName=zone.name)["HostedZones"]
    named = [each for each in listed if each["Name"].rstrip(".") == zone.name]
    fitting = [each for each in named if zone_id or not _is_private(each)]
    if len(fitting) != 1:
        amount = "several public zones" if fitting else "no such zone"
        remedy = "Check the account and the name, or set `zone_id`."
        raise StackwireError(f"Route 53 has {amount} named {zone.name}", remedy)
    return dict(fitting[0])


def _is_private(hosted_zone: dict[str, Any]) -> bool:
    return bool(hosted_zone.get("Config", {}).get("PrivateZone"))


def _client(zone: Zone) -> AbstractContextManager[Any]:
    login = zone.place | {name: each.reveal() for name, each in zone.secrets.items()}
    return aws_client("route53", _REGION, login)


class Route53Driver(ZoneDriver):
    """The state names it by this module, so it stays importable here."""

    def __init__(self, zone: Zone) -> None:
        super().__init__(zone)
        self._id = zone.place["zone_id"]
        self._pending: list[str] = []
        self._as_read: dict[tuple[str, str], dict[str, Any]] = {}
        """A deletion must name a record as it is, also what `RecordSet` has no room for."""

    def read(self, name: str, record_type: str) -> RecordSet | None:
        start = {"StartRecordName": f"{name}.", "StartRecordType": record_type, "MaxItems": "1"}
        with _client(self.zone) as route53:
            listing = route53.list_resource_record_sets(HostedZoneId=self._id, **start)
        for found in listing["ResourceRecordSets"]:
            if (found["Name"].replace(r"\052", "*"), found["Type"]) != (f"{name}.", record_type):
                continue
            self._as_read[name, record_type] = found
            if alias := found.get("AliasTarget"):
                return RecordSet(frozenset([f"(an alias of {alias['DNSName']})"]), 0)
            values = (
                _convert_escapes(each["Value"], 8, "03d") for each in found["ResourceRecords"]
            )
            return RecordSet(frozenset(values), found["TTL"])
        return None

    def change(self, changes: Sequence[RecordChange]) -> bool:
        steps = []
        for each in changes:
            # A deletion fails if the record has changed since, and a creation if there is one.
            if each.before:
                as_read = self._as_read[each.name, each.type]
                steps.append({"Action": "DELETE", "ResourceRecordSet": as_read})
            elif each.after:
                self._refuse_if_delegated(each.name)
            if each.after:
                steps.append(
                    {
                        "Action": "CREATE",
                        "ResourceRecordSet": _resource_record_set(each, each.after),
                    }
                )
        with _client(self.zone) as route53:
            try:
                answer = route53.change_resource_record_sets(
                    HostedZoneId=self._id, ChangeBatch={"Changes": steps}
                )
            except ClientError as error:
                if error_code(error) == "InvalidChangeBatch" and _CONFLICT_MESSAGE.search(
                    str(error)
                ):
                    return False
                raise
        self._pending.append(answer["ChangeInfo"]["Id"].rpartition("/")[2])
        return True

    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        """Route 53 itself says when all its name servers have a change."""
        while self._pending:
            with _client(self.zone) as route53:
                status = route53.get_change(Id=self._pending[-1])["ChangeInfo"]["Status"]
            if status != "INSYNC":
                return f"Route 53's change {self._pending[-1]} is {status}"
            self._pending.pop()
        return None

    def cert_manager_solver(self, secret_name: str) -> dict[str, Any]:
        """Without keys, cert-manager goes by its own pod's role."""
        zone = self.zone
        settings: dict[str, Any] = {"region": _REGION, "hostedZoneID": self._id}
        if "accessKey" in zone.place:
            settings["accessKeyID"] = zone.place["accessKey"]
        fields = {"accessKey": "accessKeyIDSecretRef", "secretKey": "secretAccessKeySecretRef"}
        settings |= {fields[key]: {"name": secret_name, "key": key} for key in zone.secrets}
        return {"route53": settings}

    def _refuse_if_delegated(self, name: str) -> None:
        while name != self.zone.name:
            if self.read(name, "NS"):
                cause = f"{name} is delegated, so its records in {self.zone.name} would not resolve"
                raise StackwireError(cause, "Wire its own zone.")
            name = name.partition(".")[2]


def _convert_escapes(value: str, base: int, form: str) -> str:
    """Respell the escapes of bytes, which are octal in Route 53 and decimal in zone files."""
    return _ESCAPE.sub(
        lambda found: f"\\{int(found[1], base):{form}}" if found[1] else found[0], value
    )


def _resource_record_set(change: RecordChange, records: RecordSet) -> dict[str, Any]:
    return {
        "Name": f"{change.name}.",
        "Type": change.type,
        "TTL": records.ttl,
        "ResourceRecords": [
            {"Value": _convert_escapes(value, 10, "03o")} for value in sorted(records.values)
        ],
    }
