"""The driver for hosted zones in AWS Route 53."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from botocore.exceptions import ClientError

from stackwire import Context, Secret, StackwireError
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
        driver="dns.route53",
        place={name: value for name, value in login.items() if isinstance(value, str)},
        secrets={name: value for name, value in login.items() if isinstance(value, Secret)},
    )
    found = {"Id": args.zone_id or "", "Config": {}}
    if not ctx.is_offline:
        found = _hosted_zone(zone, args.zone_id)
    zone_id = str(found["Id"]).rpartition("/")[2]
    # A private zone is distinct from the public zone of the same name.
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
    named = [hosted for hosted in listed if hosted["Name"].rstrip(".") == zone.name]
    matches = [hosted for hosted in named if zone_id or not _is_private(hosted)]
    if len(matches) != 1:
        amount = "several public zones" if matches else "no zone"
        remedy = "Check the AWS account and `name`, or set `zone_id`."
        raise StackwireError(f"Route 53 has {amount} named {zone.name}", remedy)
    return dict(matches[0])


def _is_private(hosted_zone: dict[str, Any]) -> bool:
    return bool(hosted_zone.get("Config", {}).get("PrivateZone"))


def _client(zone: Zone) -> AbstractContextManager[Any]:
    login = zone.place | {name: secret.reveal() for name, secret in zone.secrets.items()}
    return aws_client("route53", _REGION, login)


class Route53Driver(ZoneDriver):
    """Reads and changes a hosted zone through the Route 53 API."""

    def __init__(self, zone: Zone) -> None:
        super().__init__(zone)
        self._id = zone.place["zone_id"]
        self._pending: list[str] = []
        self._as_read: dict[tuple[str, str], dict[str, Any]] = {}
        """The raw record sets from `read`. Route 53 deletes a record set only if all fields
        match.
        """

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
                _convert_escapes(record["Value"], 8, "03d") for record in found["ResourceRecords"]
            )
            return RecordSet(frozenset(values), found["TTL"])
        return None

    def change(self, changes: Sequence[RecordChange]) -> bool:
        steps = []
        for change in changes:
            # DELETE fails if the record changed since it was read, and CREATE fails if it exists.
            if change.before:
                as_read = self._as_read[change.name, change.type]
                steps.append({"Action": "DELETE", "ResourceRecordSet": as_read})
            elif change.after:
                self._refuse_if_delegated(change.name)
            if change.after:
                record_set = _resource_record_set(change, change.after)
                steps.append({"Action": "CREATE", "ResourceRecordSet": record_set})
        with _client(self.zone) as route53:
            try:
                answer = route53.change_resource_record_sets(
                    HostedZoneId=self._id, ChangeBatch={"Changes": steps}
                )
            except ClientError as error:
                is_invalid = error_code(error) == "InvalidChangeBatch"
                if is_invalid and _CONFLICT_MESSAGE.search(str(error)):
                    return False
                raise
        self._pending.append(answer["ChangeInfo"]["Id"].rpartition("/")[2])
        return True

    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        """Ask Route 53 whether this driver's changes have reached all of its name servers."""
        while self._pending:
            with _client(self.zone) as route53:
                status = route53.get_change(Id=self._pending[-1])["ChangeInfo"]["Status"]
            if status != "INSYNC":
                return f"Route 53's change {self._pending[-1]} is {status}"
            self._pending.pop()
        return None

    def cert_manager_solver(self, secret_name: str) -> dict[str, Any]:
        """Return the Route 53 solver. Without access keys, cert-manager uses its pod's IAM role."""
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
                raise StackwireError(cause, f"Wire the zone that {name} is delegated to.")
            name = name.partition(".")[2]


def _convert_escapes(value: str, base: int, form: str) -> str:
    """Convert byte escapes between Route 53's octal form and the decimal form of zone files."""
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
