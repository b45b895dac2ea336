"""A zone that is changed by dynamic updates (RFC 2136), signed with a TSIG key."""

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
from stackwire.contract.modules import location_of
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
    driver = location_of(Rfc2136Driver)
    own_id = f"{args.name}@{args.view}" if args.view else args.name
    zone = Zone(id=own_id, name=args.name, driver=driver, place=place, secrets={"key": args.key})
    if not ctx.is_offline and not Rfc2136Driver(zone).read(zone.name, "SOA"):
        cause = f"{args.name} is not a zone of its own on {args.server}"
        raise StackwireError(cause, "Give the name of the zone that it lies in.")
    # On another server, its records would be made again, and left behind on the old one.
    ctx.identify({"server": place["server"]}, place["server"])
    ctx.status("server", place["server"])
    return Rfc2136ZoneUnit.Outputs(zone=zone)


class Rfc2136Driver(ZoneDriver):
    """The state names it by this module, so it stays importable here."""

    def read(self, name: str, record_type: str) -> RecordSet | None:
        answer = self._signed(_query(name, record_type))
        if not answer.flags & dns.flags.AA:
            raise StackwireError(
                f"{self._server} has no authority over {name} ({_code_of(answer)})",
                "Check the zone's name and its server. A delegated name needs a zone of its own.",
            )
        if not (found := _records_in(answer, name, record_type)):
            return None
        # An answer may come from a wildcard. The condition of an update goes by the very name.
        probe = dns.update.UpdateMessage(self.zone.name)
        probe.present(f"{name}.", record_type)
        return found if self._update(probe) else None

    def change(self, changes: Sequence[RecordChange]) -> bool:
        update = dns.update.UpdateMessage(self.zone.name)
        for each in changes:
            name = f"{each.name}."
            if each.before:
                update.present(name, each.type, *each.before.values)
                update.delete(name, each.type)
            else:
                update.absent(name, each.type)
            if each.after:
                update.add(name, each.after.ttl, each.type, *each.after.values)
        return self._update(update)

    def lag(self, name: str, record_type: str, values: frozenset[str]) -> str | None:
        for server in self._name_servers:
            try:
                answer = _exchange(
                    _query(name, record_type), server, _SECONDS_PER_PROPAGATION_QUERY
                )
            except (OSError, EOFError, dns.exception.DNSException) as error:
                return f"{server} does not answer ({error})"
            found = _records_in(answer, name, record_type)
            if not (found and values <= found.values):
                seen = ", ".join(sorted(found.values)) if found else f"none ({_code_of(answer)})"
                return f"{server} gives {seen}"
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
            self._name_server(each.rstrip(".")) for each in sorted(listed.values if listed else ())
        ]

    def _name_server(self, host: str) -> L4Endpoint:
        """One that is named within the zone is looked up there, as no one else may know it."""
        glue = None
        if self.zone.holds(host):
            glue = _records_in(self._signed(_query(host, "A")), host, "A")
        address = min(glue.values) if glue else host
        return self._server if self._server.host in (host, address) else _endpoint(address)

    def _update(self, update: dns.update.UpdateMessage) -> bool:
        answer = self._signed(update)
        if answer.rcode() not in (dns.rcode.NOERROR, *_FAILED_PREREQUISITE_CODES):
            raise StackwireError(
                f"{self._server} refuses to update {self.zone.name} ({_code_of(answer)})",
                f"Let the key {self.zone.place['key_name']} change the name, and TXT records "
                "that begin with _stackwire below it.",
            )
        return answer.rcode() == dns.rcode.NOERROR

    def _signed(self, message: dns.message.Message) -> dns.message.Message:
        place = self.zone.place
        try:
            secret = b64decode(self.zone.secrets["key"].reveal().strip(), validate=True)
        except (binascii.Error, ValueError):
            remedy = "Give only what stands in quotes after `secret` in the key's file."
            raise StackwireError("the TSIG key is not base64", remedy) from None
        message.use_tsig(dns.tsig.Key(place["key_name"], secret, place["algorithm"]))
        try:
            return _exchange(message, self._server, _SECONDS_TO_ANSWER)
        except (dns.tsig.PeerError, dns.tsig.BadSignature, dns.tsig.BadTime) as error:
            cause = f"{self._server} does not take the key {place['key_name']}: {error}"
            remedy = "Check its name, its secret and its algorithm, and both clocks."
            raise StackwireError(cause, remedy) from None
        except (OSError, EOFError, dns.exception.DNSException) as error:
            cause = f"the name server {self._server} cannot be reached: {error}"
            raise StackwireError(cause, "Check that it listens there, over TCP.") from None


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
    found = next((each for each in answer.answer if (each.name, each.rdtype) == wanted), None)
    return RecordSet(frozenset(each.to_text() for each in found), found.ttl) if found else None


def _code_of(answer: dns.message.Message) -> str:
    return dns.rcode.to_text(answer.rcode())
