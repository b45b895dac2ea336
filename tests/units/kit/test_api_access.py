"""Connecting to the API server: proxies, certificate authorities and throttling."""

import socket
import ssl
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.api_faults import at_random
from stackwire import Secret, StackwireError
from stackwire_units.kit.certificates import KeyPair, Subject, issue_certificate
from stackwire_units.kit.k8s.api import Api, api_for, proxy_from_environment
from stackwire_units.kit.k8s.kubeconfig import Kubeconfig, authenticate
from tests.support.project import placed, web


@pytest.mark.parametrize(
    ("exempt", "server", "is_direct"),
    [
        ("*.corp", "api.corp", True),
        ("*.corp", "corp", False),
        (".corp", "a.b.corp", True),
        ("corp", "corp", True),
        ("corp", "acorp", False),
        ("a, API.corp:6443", "api.corp:6443", True),
        ("api.corp:6443", "api.corp", False),
        ("192.0.2.0/24", "192.0.2.7:6443", True),
        ("2001:db8::1", "[2001:db8::1]", True),
        ("*", "anything", True),
        ("", "127.0.0.9", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, exempt, server, is_direct):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", exempt)
    monkeypatch.setenv("HTTPS_PROXY", "proxy:3128")
    assert proxy_from_environment(f"https://{server}") == (None if is_direct else "proxy:3128")


def test_a_proxy_needs_no_scheme_and_its_password_is_decoded():
    logins = []

    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            logins.append(b64decode(self.headers["Proxy-Authorization"].split()[1]))
            self.send_error(407)

    with HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        cluster = {
            "server": "https://127.0.0.1:1",
            "proxy-url": f"me:p%40ss@127.0.0.1:{proxy.server_port}",
        }
        with pytest.raises(StackwireError, match="407") as raised:
            Api(Kubeconfig("test", "default", cluster, {})).get("/version")
        proxy.shutdown()
    assert (set(logins), "ss@" in str(raised.value)) == ({b"me:p@ss"}, False)


def test_an_intermediate_authority_is_trusted_by_itself(tmp_path):
    def pair(subject, signer):
        form = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        key = Secret(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form).decode())
        return KeyPair(key, issue_certificate(key, subject, 1, signer))

    intermediate = pair(
        Subject("intermediate", is_authority=True), pair(Subject("root", is_authority=True), None)
    )
    leaf = pair(Subject("api", hosts=["api"]), intermediate)
    (tmp_path / "leaf.pem").write_text(leaf.certificate + leaf.key.reveal())
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "leaf.pem")
    cluster = {
        "server": "https://api",
        "certificate-authority-data": b64encode(intermediate.certificate.encode()),
    }
    _, trusting = authenticate(Kubeconfig("test", "default", cluster, {}))
    ours, theirs = socket.socketpair()
    with serving.wrap_socket(theirs, server_side=True, do_handshake_on_connect=False) as server:
        (handshake := Thread(target=server.do_handshake, daemon=True)).start()
        with trusting.wrap_socket(ours, server_hostname="api") as client:
            handshake.join()
            assert client.getpeercert()["subjectAltName"] == (("DNS", "api"),)


@pytest.mark.heavy("clusters")
@pytest.mark.parametrize("retry_after", ["0", None])
def test_a_server_that_throttles_a_quarter_of_requests_is_waited_for(
    spare_app, faulty, retry_after
):
    faulty.fault = at_random(429, 0.25, seed=1)
    faulty.retry_after = retry_after
    spare_app.write(
        web=web(replicas=0, service={}), keys=placed("k8s.secret", generated={"key": 8})
    ).run()
    assert spare_app.names() == ["keys", "web", "web"]
    spare_app.destroy("--allow-data-loss=keys")
    assert (spare_app.names(), faulty.faults > 10) == ([], True)


def test_a_watch_yields_each_change_as_it_comes(spare_app):
    api = api_for(Path(spare_app.cluster.kubeconfig).read_text())
    path = api.path("v1", "ConfigMap", spare_app.namespace)
    api.create(path, {"metadata": {"name": "watched"}})
    changes = api.changes(path, 600, fieldSelector="metadata.name=watched")
    assert next(changes)[0] == "ADDED"
    api.delete(f"{path}/watched")
    change, live = next(changes)
    assert (change, live["metadata"]["name"]) == ("DELETED", "watched")
