import json
from base64 import b64decode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.polling import eventually
from stackwire import Secret, StackwireError
from stackwire.acme import OrderArgs
from stackwire_sandbox.layout import free_port
from stackwire_units.acme.client import AcmeClient
from tests.support.names import ZONE, authority, name_server
from tests.support.project import instance, placed

FORMAT_2 = {"format": 2}
HOSTS = [ZONE, f"*.{ZONE}"]


def certificate(pebble, **args):
    return placed("acme.certificate", {"zones": ["zone"]}, **{"hosts": HOSTS} | pebble.args | args)


def in_the_secret(app):
    return x509.load_pem_x509_certificate(b64decode(app.get("secret", "tls")["data"]["tls.crt"]))


@pytest.mark.heavy("names")
def test_a_wildcard_is_ordered_once_and_leaves_no_challenge(app, bind, tmp_path):
    bind.put("_acme-challenge", "TXT", '"someone-elses"')
    theirs = bind.records(marks=True)
    with authority(tmp_path / "pebble", bind) as pebble:
        app.write(FORMAT_2, zone=bind.instance(), tls=certificate(pebble)).preview()
        assert pebble.count("GET /dir") == 0
        app.run()
        first = in_the_secret(app)
        names = first.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        assert set(names.get_values_for_type(x509.DNSName)) == set(HOSTS)
        assert bind.records(marks=True) == theirs

        app.kubectl("delete", "secret", "tls")
        app.run("--refresh", "--force")
        assert in_the_secret(app) == first
        assert pebble.count("GET /dir") == 1
    assert app.holding("PRIVATE KEY") == []
    app("drift")
    app.destroy()


@pytest.mark.heavy("names")
def test_it_is_renewed_in_the_last_third_of_its_life_by_the_same_account(app, bind, tmp_path):
    key = urlsafe_b64encode(b"k" * 32).decode().rstrip("=")
    binding = {"externalAccountBindingRequired": True, "externalAccountMACKeys": {"me": key}}
    external = {"key_id": "me", "key": {"env": "BINDING"}}
    with authority(tmp_path / "pebble", bind, seconds=60, **binding) as pebble:
        app.write(
            FORMAT_2, zone=bind.instance(), tls=certificate(pebble, external_account=external)
        )
        app.run(env={"BINDING": key})
        first = in_the_secret(app)
        eventually(lambda: "renew" in app("status").out)
        eventually(lambda: "due for renewal" in app("status").out)
        renewal = app.run(env={"BINDING": key})
        assert renewal.steps["tls/order"]["reason"] == "it is due for renewal"
        assert in_the_secret(app).not_valid_after_utc > first.not_valid_after_utc
        assert pebble.count("accounts in memory") == 1


@pytest.mark.heavy("names")
@pytest.mark.parametrize("environment", ["default", "pr-1"])
def test_an_environments_certificates_share_an_account(spare_app, bind, tmp_path, environment):
    with authority(tmp_path / "pebble", bind) as pebble:
        certificates = {name: certificate(pebble, hosts=[f"{name}.{ZONE}"]) for name in "abcd"}
        top = FORMAT_2 | {"environments": {"pr-*": {}}}
        spare_app.write(top, zone=bind.instance(), **certificates).run("--env", environment)
        assert spare_app.names("secrets") == [*"abcd"]
        assert pebble.count("accounts in memory") == 1


@pytest.mark.heavy("names")
def test_challenges_are_removed_whatever_happens(app, bind, tmp_path, monkeypatch):
    silent = bind.instance(name_servers=[f"127.0.0.1:{free_port()}"])

    def kill_a_run():
        run = app.start("run-graph")
        assert any("does not respond" in line for line in run.stderr)
        run.kill()
        eventually(lambda: not app.processes())
        assert len(bind.records()) == 2

    with authority(tmp_path / "pebble", bind) as pebble:
        app.write(FORMAT_2, zone=silent, tls=certificate(pebble, patience=1))
        assert "does not respond" in app.run(status=1).steps["tls/order"]["reason"]
        assert (bind.records(marks=True), pebble.count("POST /chalZ")) == ([], 0)

        app.write(FORMAT_2, zone=silent, tls=certificate(pebble))
        kill_a_run()
        app.destroy()
        assert bind.records(marks=True) == []

        kill_a_run()
        app.write(
            FORMAT_2, zone=bind.instance(), tls=certificate(pebble, hosts=[f"a.{ZONE}"])
        ).run()
        assert bind.records(marks=True) == []

    # This authority asks a server that has none of the challenges.
    with (
        monkeypatch.context() as other_key,
        name_server(tmp_path / "other", other_key) as other,
        authority(tmp_path / "misled", other) as misled,
    ):
        app.write(FORMAT_2, zone=bind.instance(), tls=certificate(misled))
        refused = app.run(status=1, env={"TSIG_KEY": bind.key}).steps["tls/order"]["reason"]
    assert "rejected the DNS challenge" in refused
    assert bind.records(marks=True) == []


@pytest.mark.parametrize(("pause", "requests"), [(0, 4), (3600, 1)])
def test_an_authority_is_not_asked_again_before_it_has_said_so(pause, requests):
    asked = []

    class Limited(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(429)
            self.send_header("Retry-After", str(pause))
            self.end_headers()
            problem = {"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many"}
            self.wfile.write(json.dumps(problem).encode())

    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(serialization.Encoding.PEM, *form)
    with HTTPServer(("127.0.0.1", 0), Limited) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        args = OrderArgs.model_construct(server=f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(StackwireError, match="rejected the request: too many") as refusal:
            AcmeClient(args, Path(), Secret(key.decode()), print)
        server.shutdown()
    assert len(asked) == requests
    assert ("Wait 1:00:00" in str(refusal.value)) == bool(pause)


@pytest.mark.heavy("names")
def test_an_issuer_gets_a_solver_for_each_zone(spare_app, bind, public_data):
    acme = {"email": "ops@example.com", "secrets_namespace": spare_app.namespace}
    issuer = placed("k8s.tls-issuer", {"zones": ["zone"]}, name=spare_app.namespace, acme=acme)
    spare_app.write(FORMAT_2, zone=bind.instance(), issuer=issuer).run()
    by_dns, by_http = spare_app.get("clusterissuer", spare_app.namespace)["spec"]["acme"]["solvers"]
    assert (by_dns["selector"], [*by_http]) == ({"dnsZones": [ZONE]}, ["http01"])
    settings = by_dns["dns01"]["rfc2136"]
    assert (settings["nameserver"], settings["tsigAlgorithm"]) == (
        f"127.0.0.1:{bind.port}",
        "HMACSHA256",
    )
    reference = settings["tsigSecretSecretRef"]
    stored = spare_app.get("secret", reference["name"])["data"][reference["key"]]
    assert b64decode(stored).decode() == bind.key
    spare_app.destroy()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"hosts": [f"a.{ZONE}", f"*.{ZONE}"]}, f"already covers a.{ZONE}"),
        ({"hosts": ["192.0.2.1"]}, "no scheme, port, path or IP address"),
        ({"server": "http://acme.example/directory"}, "HTTPS URL of an ACME directory"),
        ({"email": "ops"}, "is not an email address"),
    ],
)
def test_check_refuses(project, args, cause):
    project.write(
        FORMAT_2,
        cluster=instance("k8s.existing-cluster"),
        zone=instance("dns.route53-zone", name=ZONE),
        tls=placed("acme.certificate", {"zones": ["zone"]}, **{"hosts": HOSTS} | args),
    )
    assert cause in project("check", status=2).err
