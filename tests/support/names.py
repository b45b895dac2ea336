"""A real name server (BIND) and a real ACME authority (Pebble), on loopback."""

import ipaddress
import json
import os
import socket
import subprocess
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_bytes

import dns.query
import dns.tsig
import dns.update
import dns.zone
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.polling import eventually
from stackwire_engine.tools.sources import Debian
from stackwire_engine.tools.tool import Tool
from stackwire_sandbox.layout import free_port
from tests.support.project import instance

ZONE = "example.test"
_LIBRARIES = "libfstrm0 libjemalloc2 libjson-c5 liblmdb0 libmaxminddb0 libprotobuf-c1 libuv1"
BIND = Tool("named", (), None, (Debian(("bind9", "bind9-libs", *_LIBRARIES.split())),))
PEBBLE = Tool("pebble", (), None, (Debian(("pebble",)),))
_ZONE_FILE = "$TTL 60\n@ SOA ns admin 1 60 60 600 0\n@ NS ns\nns A 127.0.0.1\n"
_SETTINGS = """
key "test" {{ algorithm hmac-sha256; secret "{key}"; }};
controls {{ }};
options {{
  directory "{folder}"; pid-file none; session-keyfile none;
  listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }};
  recursion no; notify no; dnssec-validation no; allow-transfer {{ 127.0.0.1; }};
}};
"""
_ONE_ZONE = (
    'zone "{0}" {{ type primary; file "{0}"; update-policy {{ grant test zonesub ANY; }}; }};'
)


@contextmanager
def _started(tool, *args, folder, port, env=None):
    program = tool.ensure(print)
    with (folder / "log").open("w") as log:
        variables = os.environ | program.env | (env or {})
        process = subprocess.Popen([program.path, *args], env=variables, stdout=log, stderr=log)

    def listens():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
        yield
    finally:
        process.kill()
        process.wait()


@dataclass
class NameServer:
    port: int
    key: str

    def instance(self, name=ZONE, **args):
        basics = {
            "server": f"127.0.0.1:{self.port}",
            "key_name": "test",
            "key": {"env": "TSIG_KEY"},
        }
        return instance("dns.rfc2136-zone", name=name, **basics | args)

    def records(self, zone=ZONE, marks=False):
        """All that the zone did not start with, as sorted lines of `NAME TYPE VALUE`."""
        found = dns.zone.Zone(zone, relativize=False)
        dns.query.inbound_xfr("127.0.0.1", found, port=self.port)
        return sorted(
            f"{name.relativize(found.origin)} {value.rdtype.name} {value}"
            for name, _, value in found.iterate_rdatas()
            if value.rdtype.name not in ("SOA", "NS") and name[0] != b"ns"
            if marks or not name[0].startswith(b"_stackwire")
        )

    def put(self, name, record_type, *values, zone=ZONE):
        """As someone else would. With no values, it deletes."""
        update = dns.update.UpdateMessage(zone, keyring=dns.tsig.Key("test", self.key))
        update.delete(name, record_type)
        if values:
            update.add(name, 300, record_type, *values)
        assert dns.query.tcp(update, "127.0.0.1", port=self.port).rcode() == 0


@contextmanager
def name_server(folder, monkeypatch, zones=(ZONE,)):
    folder.mkdir()
    server = NameServer(free_port(), b64encode(token_bytes(32)).decode())
    monkeypatch.setenv("TSIG_KEY", server.key)
    for zone in zones:
        (folder / zone).write_text(_ZONE_FILE)
    settings = _SETTINGS.format(key=server.key, folder=folder, port=server.port)
    (folder / "named.conf").write_text(settings + "".join(map(_ONE_ZONE.format, zones)))
    with _started(BIND, "-g", "-n1", "-c", folder / "named.conf", folder=folder, port=server.port):
        eventually(lambda: "all zones loaded" in (folder / "log").read_text())
        yield server


@dataclass
class AcmeServer:
    folder: Path
    port: int
    management_port: int

    @property
    def args(self):
        url = f"https://127.0.0.1:{self.port}/dir"
        return {"server": url, "ca_file": str(self.folder / "tls.crt"), "email": "ops@example.com"}

    def root(self):
        """What its certificates are verified by."""
        client = urllib3.PoolManager(ca_certs=str(self.folder / "tls.crt"))
        return client.request(
            "GET", f"https://127.0.0.1:{self.management_port}/roots/0"
        ).data.decode()

    def count(self, words):
        return (self.folder / "log").read_text().count(words)


@contextmanager
def authority(folder, names, seconds=90 * 24 * 3600, **more):
    """`seconds` is how long its certificates last."""
    folder.mkdir()
    server = AcmeServer(folder, free_port(), free_port())
    _write_own_certificate(folder)
    settings = {
        "listenAddress": f"127.0.0.1:{server.port}",
        "managementListenAddress": f"127.0.0.1:{server.management_port}",
        "certificate": str(folder / "tls.crt"),
        "privateKey": str(folder / "tls.key"),
        "certificateValidityPeriod": seconds,
    }
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings | more}))
    env = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
    flags = ["-config", folder / "pebble.json", "-dnsserver", f"127.0.0.1:{names.port}"]
    with _started(PEBBLE, *flags, folder=folder, port=server.port, env=env):
        yield server


def _write_own_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=pebble")
    now = datetime.now(UTC)
    term = now - timedelta(hours=1), now + timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *term)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "tls.key").write_bytes(key.private_bytes(pem, *form))
