"""The driver for DNS zones that accept TSIG-signed dynamic updates (RFC 2136)."""

import binascii
import socket
from base64 import b64decode
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.query
import dns.rcode
import dns.rdatatype
import dns.tsig
import dns.update

from stackwire import Context, StackwireError
from stackwire.dns import RecordChange, RecordSet, Rfc2136ZoneUnit, Zone, ZoneDriver
from stackwire.net import L3Endpoint, L4Endpoint

_DNS_PORT = 53
_SECONDS_TO_ANSWER = 10
_SECONDS_PER_PROPAGATION_QUERY = 3
_FAILED_PREREQUISITE_CODES = (dns.rcode.NXRRSET, dns.rcode.YXRRSET)


def program(ctx: Context[Rfc2136ZoneUnit]) -> Rfc2136ZoneUnit.Outputs:
    args = ctx.args
    place = {
        "server": str(_endpoint(args.server).address),
        "key_name": args.key_name,
        "algorithm": args.algorithm,
        "name_servers": " ".join(args.name_servers),
    }
    driver = "dns.rfc2136"
    own_id = f"{args.name}@{args.view}" if args.view else args.name
    zone = Zone(id=own_id, name=args.name, driver=driver, place=place, secrets={"key": args.key})
    if not ctx.is_offline and not Rfc2136Driver(zone).read(zone.name, "SOA"):
        cause = f"the name server {args.server} has no zone named {args.name}"
        raise StackwireError(cause, "Set `name` to the zone that contains this name.")
    # If the server changed, records would be recreated there and left behind on the old server.
    ctx.identify({"server": place["server"]}, place["server"])
    ctx.status("server", place["server"])
    return Rfc2136ZoneUnit.Outputs(zone=zone)


class Rfc2136Driver(ZoneDriver):
    """Reads and changes a DNS zone with TSIG-signed queries and dynamic updates over TCP."""

    def read(self, name: str, record_type: str) -> RecordSet | None:
        answer = self._send_signed(_query(name, record_type))
        if not answer.flags & dns.flags.AA:
            raise StackwireError(
                f"the name server {self._server} is not authoritative for {name} "
                f"({_code_of(answer)})",
                "Check the zone's `name` and `server`. A delegated name needs its own zone.",
            )
        if not (found := _records_in(answer, name, record_type)):
            return None
        # The answer may come from a wildcard. An update's prerequisite matches only the exact name.
        probe = dns.update.UpdateMessage(self.zone.name)
        probe.present(f"{name}.", record_type)
        return found if self._update(probe) else None

    def change(self, changes: Sequence[RecordChange]) -> bool:
        update = dns.update.UpdateMessage(self.zone.name)
        for change in changes:
            name = f"{change.name}."
            if change.before:
                update.present(name, change.type, *change.before.values)
                update.delete(name, change.type)
            else:
                update.absent(name, change.type)
            if change.after:
                update.add(name, change.after.ttl, change.type, *change.after.values)
        return self._update(update)

    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        for server in self._name_servers:
            try:
                answer = _exchange(
                    _query(name, record_type), server, _SECONDS_PER_PROPAGATION_QUERY
                )
            except (OSError, EOFError, dns.exception.DNSException) as error:
                return f"{server} does not respond ({error})"
            found = _records_in(answer, name, record_type)
            if not (found and values <= found.values):
                seen = ", ".join(sorted(found.values)) if found else f"none ({_code_of(answer)})"
                return f"{server} returns {seen}"
        return None

    def cert_manager_solver(self, secret_name: str) -> dict[str, Any]:
        place = self.zone.place
        settings = {
            "nameserver": place["server"],
            "tsigKeyName": place["key_name"],
            "tsigAlgorithm": place["algorithm"].replace("-", "").upper(),
            "tsigSecretSecretRef": {"name": secret_name, "key": "key"},
        }
        return {"rfc2136": settings}

    @property
    def _server(self) -> L4Endpoint:
        return _endpoint(self.zone.place["server"])

    @cached_property
    def _name_servers(self) -> list[L4Endpoint]:
        if given := self.zone.place["name_servers"].split():
            return list(map(_endpoint, given))
        listed = self.read(self.zone.name, "NS")
        return [
            self._name_server(host.rstrip(".")) for host in sorted(listed.values if listed else ())
        ]

    def _name_server(self, host: str) -> L4Endpoint:
        """Return a name server's address. Resolve in-zone names in the zone, which may be
        private.
        """
        glue = None
        if self.zone.holds(host):
            glue = _records_in(self._send_signed(_query(host, "A")), host, "A")
        address = min(glue.values) if glue else host
        return self._server if self._server.host in (host, address) else _endpoint(address)

    def _update(self, update: dns.update.UpdateMessage) -> bool:
        answer = self._send_signed(update)
        if answer.rcode() not in (dns.rcode.NOERROR, *_FAILED_PREREQUISITE_CODES):
            raise StackwireError(
                f"the name server {self._server} refused to update {self.zone.name} "
                f"({_code_of(answer)})",
                f"Allow the key {self.zone.place['key_name']} to change the name, and the TXT "
                "records "
                "that begin with _stackwire below it.",
            )
        return answer.rcode() == dns.rcode.NOERROR

    def _send_signed(self, message: dns.message.Message) -> dns.message.Message:
        place = self.zone.place
        try:
            secret = b64decode(self.zone.secrets["key"].reveal().strip(), validate=True)
        except (binascii.Error, ValueError):
            remedy = "Set `key` to only the quoted value after `secret` in the key file."
            raise StackwireError("the TSIG key is not base64", remedy) from None
        message.use_tsig(dns.tsig.Key(place["key_name"], secret, place["algorithm"]))
        try:
            return _exchange(message, self._server, _SECONDS_TO_ANSWER)
        except (dns.tsig.PeerError, dns.tsig.BadSignature, dns.tsig.BadTime) as error:
            cause = (
                f"the name server {self._server} rejected the TSIG key {place['key_name']}: {error}"
            )
            remedy = "Check `key_name`, `key` and `algorithm`, and the clocks of both machines."
            raise StackwireError(cause, remedy) from None
        except (OSError, EOFError, dns.exception.DNSException) as error:
            cause = f"the name server {self._server} cannot be reached: {error}"
            raise StackwireError(
                cause, "Check that the server accepts TCP connections at that address."
            ) from None


def _endpoint(text: str) -> L4Endpoint:
    parsed = L3Endpoint.parse(text)
    return L4Endpoint(host=parsed.host, port=getattr(parsed, "port", _DNS_PORT))


def _query(name: str, record_type: str) -> dns.message.Message:
    return dns.message.make_query(name, record_type, flags=0)


def _exchange(
    message: dns.message.Message, server: L4Endpoint, seconds: int
) -> dns.message.Message:
    address = str(server.host), int(str(server.port))
    with socket.create_connection(address, seconds) as connection:
        connection.setblocking(False)
        return dns.query.tcp(message, connection.getpeername()[0], seconds, sock=connection)


def _records_in(answer: dns.message.Message, name: str, record_type: str) -> RecordSet | None:
    wanted = dns.name.from_text(name), dns.rdatatype.from_text(record_type)
    found = next((rrset for rrset in answer.answer if (rrset.name, rrset.rdtype) == wanted), None)
    return RecordSet(frozenset(record.to_text() for record in found), found.ttl) if found else None


def _code_of(answer: dns.message.Message) -> str:
    return dns.rcode.to_text(answer.rcode())
