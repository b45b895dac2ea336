"""Real traffic through Traefik, and the real schemas of controllers that cannot run here."""

import json
from collections import Counter

import grpc
import pytest

from harness.polling import eventually
from stackwire_engine.tools.catalogue import ETCD
from tests.support.project import instance, placed, web

pytestmark = pytest.mark.usefixtures("public_data")


def route(service="web", wires=None, **args):
    return instance("k8s.http-route", {"service": service, **(wires or {})}, **args)


def gateway(**args):
    return placed("k8s.gateway", gateway_class="traefik", **args)


def etcd(cluster, scheme, *flags, **args):
    """A real gRPC and HTTPS server."""
    urls = [
        f"--listen-client-urls={scheme}://0.0.0.0:2379",
        f"--advertise-client-urls={scheme}://localhost:2379",
    ]
    command = ["etcd", "--data-dir=/tmp/data", *urls, *flags]
    return web(image=cluster.image(ETCD.ensure(print).path), command=command, service={}, **args)


def grpc_health(cluster, host):
    options = [("grpc.default_authority", host), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{cluster.ports['http']}", options) as channel:
        try:
            return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=5)
        except grpc.RpcError:
            return None


@pytest.mark.node
def test_paths_weights_and_middlewares_and_a_switch_of_api(app, cluster):
    host = f"{app.namespace}.localhost"
    basics = {
        "web": web("stable", service={}),
        "canary": web("canary", service={}),
        "gw": gateway(),
        "stamp": placed("traefik.middleware", response_headers={"X-Stamp": "yes"}),
        "strip": placed(
            "traefik.middleware", {"first": ["stamp"]}, strip_prefixes=["/new"], compress=True
        ),
    }
    wires = {"backends": ["canary"], "middlewares": ["strip"]}
    app.write(
        **basics,
        site=route(
            wires=wires, hosts=[host, f"www.{host}"], paths={"/": "service", "/new": "canary"}
        ),
    ).run()
    eventually(
        lambda: (
            [cluster.page(f"www.{host}", path) for path in ("/", "/new/")] == ["stable", "canary"]
        )
    )
    assert cluster.page(host, header="X-Stamp") == "yes"

    paths = {"/": {"to": {"service": 3, "canary": 1}}, "/new/": {"to": "canary", "type": "Exact"}}
    app.write(**basics, site=route(wires=wires, hosts=[host], paths=paths))
    assert "an Ingress cannot split" in app.run(status=1).steps["site"]["reason"]
    app.write(
        **basics, site=route(wires=wires | {"gateway": "gw"}, hosts=[host], paths=paths)
    ).run()
    assert (app.names("ingresses"), app.names("httproutes")) == ([], ["site"])
    eventually(
        lambda: Counter(cluster.page(host) for _ in range(20)) == {"stable": 15, "canary": 5}
    )
    assert (cluster.page(host, "/new/"), cluster.page(host, header="X-Stamp")) == ("canary", "yes")
    assert app("drift", "--only=site,gw,strip").status == 0


@pytest.mark.node
@pytest.mark.heavy("routing")
def test_tls_is_terminated_or_passed_through_with_and_without_a_gateway(app, cluster):
    hosts = {
        name: f"{name}.{app.namespace}.localhost"
        for name in ("ingress", "gateway", "through", "gateway-through")
    }
    files = ["--cert-file=/tls/tls.crt", "--key-file=/tls/tls.key"]
    app.write(
        cert=placed("k8s.certificate", hosts=list(hosts.values())),
        web=web(service={}),
        secure=etcd(
            cluster,
            "https",
            *files,
            inputs={"config": ["cert"]},
            mounts={"/tls": "cert"},
            ports={"https": 2379},
        ),
        gw=gateway(),
        a=route("web", {"certificate": "cert"}, hosts=[hosts["ingress"]]),
        b=route("web", {"certificate": "cert", "gateway": "gw"}, hosts=[hosts["gateway"]]),
        c=route("secure", hosts=[hosts["through"]], tls="passthrough"),
        d=route("secure", {"gateway": "gw"}, hosts=[hosts["gateway-through"]], tls="passthrough"),
    )
    assert app.run().steps["a"]["status"]["urls"] == [
        f"https://{hosts['ingress']}:{cluster.ports['https']}/"
    ]
    pem = app.outputs()["cert"]["certificate"]["pem"]
    eventually(
        lambda: (
            [cluster.page(hosts[name], trusting=pem) for name in ("ingress", "gateway")]
            == ["hello"] * 2
        )
    )
    for name in ("through", "gateway-through"):
        eventually(lambda: "etcdserver" in cluster.page(hosts[name], "/version", trusting=pem))  # noqa: B023
    app("drift", "--only=gw,b,d")
    app.destroy("--only=b,d")
    assert [listener["name"] for listener in app.get("gateway", "gw")["spec"]["listeners"]] == [
        "http"
    ]


@pytest.mark.node
@pytest.mark.heavy("routing")
def test_grpc_and_plain_tcp(app, cluster):
    app.write(
        api=etcd(cluster, "http", ports={"api": "2379/grpc"}),
        web=web("over tcp", service={}),
        gw=gateway(),
        same=placed("k8s.gateway", {"after": ["gw"]}, name="gw", existing=True),
        a=route("api", hosts=[f"a.{app.namespace}.localhost"]),
        b=route("api", {"gateway": "same"}, hosts=[f"b.{app.namespace}.localhost"]),
        raw=instance(
            "k8s.tcp-route", {"service": "web"}, entry_point="tcp", entry_port=cluster.ports["tcp"]
        ),
    ).run()
    serving = b"\x08\x01"
    eventually(
        lambda: (
            [grpc_health(cluster, f"{name}.{app.namespace}.localhost") for name in "ab"]
            == [serving] * 2
        )
    )
    eventually(lambda: cluster.page("any", port="tcp") == "over tcp")


@pytest.mark.node
@pytest.mark.heavy("routing")
def test_a_route_whose_backend_does_not_resolve_fails_and_says_so(app):
    broken = {"spec": {"rules": [{"backendRefs": [{"name": "absent", "port": 80}]}]}}
    app.write(
        web=web(service={}, replicas=0),
        gw=gateway(),
        site=route(wires={"gateway": "gw"}, hosts=["x.localhost"], patch=broken),
    )
    assert (
        "is accepted, but a backend does not resolve (BackendNotFound"
        in app.run(status=1).steps["site"]["reason"]
    )


@pytest.mark.heavy("routing")
def test_openshift_routes_and_cert_manager_objects_fit_their_schemas(spare_app):
    app = spare_app
    issuer = spare_app.namespace
    paths = {"/": {"to": {"service": 9, "canary": 1}}, "/api": "canary"}
    graph = {
        "web": web(service={}),
        "canary": web(service={}),
        "issuer": placed("k8s.tls-issuer", name=issuer, acme={"email": "ops@example.com"}),
        "ca": placed("k8s.tls-issuer", name=f"{issuer}-ca", ca_secret="root"),
        "site": route(
            wires={"issuer": "issuer", "backends": ["canary"]},
            hosts=["a.example.com"],
            paths=paths,
            tls_secret="mine",
        ),
        "through": route(hosts=["*.example.com"], tls="passthrough"),
    }
    app.write(**graph).run()
    site = app.get("route", "site")["spec"]
    assert (
        site["tls"]["externalCertificate"],
        site["to"]["weight"],
        site["alternateBackends"][0]["name"],
    ) == (
        {"name": "mine"},
        9,
        "canary",
    )
    assert len(app.names("routes")) == 3
    assert app.get("route", "through")["spec"]["wildcardPolicy"] == "Subdomain"
    certificate = app.get("certificate", "site")["spec"]
    assert (certificate["secretName"], certificate["issuerRef"]["name"]) == ("mine", issuer)
    assert app.get("clusterissuer", issuer)["spec"]["acme"]["solvers"] == [
        {"http01": {"ingress": {}}}
    ]
    app("drift")

    app.write(
        **graph
        | {"site": route(wires={"issuer": "issuer"}, hosts=["a.example.com"], via="ingress")}
    ).run()
    assert app.names("routes,roles") == ["through"]
    assert app.get("ingress", "site")["spec"]["tls"] == [
        {"hosts": ["a.example.com"], "secretName": "site-tls"}
    ]
    failed = app.write(**graph, gw=gateway()).preview("--only=gw", status=1)
    assert "the cluster does not serve Gateway" in failed.steps["gw"]["reason"]


@pytest.mark.node
@pytest.mark.heavy("routing")
def test_two_tls_routes_for_one_host_share_a_listener_until_the_last_goes(app, cluster):
    host = f"shared.{app.namespace}.localhost"
    wires = {"certificate": "cert", "gateway": "gw"}

    def listeners():
        return [each["protocol"] for each in app.get("gateway", "gw")["spec"]["listeners"]]

    app.write(
        cert=placed("k8s.certificate", hosts=[host]),
        gw=gateway(),
        web=web("front", service={}),
        api=web("api", service={}),
        a=route("web", wires, hosts=[host]),
        b=route("api", wires, hosts=[host], paths={"/index.html": "service"}),
    ).run()
    pem = app.outputs()["cert"]["certificate"]["pem"]
    eventually(
        lambda: (
            [cluster.page(host, path, trusting=pem) for path in ("/", "/index.html")]
            == ["front", "api"]
        )
    )
    assert listeners() == ["HTTP", "HTTPS"]
    app.destroy("--only=a")
    assert listeners() == ["HTTP", "HTTPS"]
    app.destroy("--only=b")
    assert listeners() == ["HTTP"]


@pytest.mark.heavy("routing")
def test_with_only_a_gateway_an_issuer_solves_through_it_and_a_route_waits_for_its_certificate(
    own_app, public_data
):
    app = own_app
    app.cluster.sandbox("load", public_data / "crds/gateway-api", public_data / "crds/cert-manager")
    acme = {"email": "ops@example.com"}
    [warning] = (
        app.write(issuer=placed("k8s.tls-issuer", acme=acme)).preview().steps["issuer"]["warnings"]
    )
    assert "wire the issuer's `gateway`" in warning

    app.write(
        cluster=app.cluster_instance(quirks={"runs_pods": True}),
        gw=gateway(),
        issuer=placed("k8s.tls-issuer", {"gateway": "gw"}, acme=acme),
        web=web(service={}, replicas=0),
        site=route(
            wires={"issuer": "issuer", "gateway": "gw"}, hosts=["a.example.com"], patience=1
        ),
    )
    assert (
        "cert-manager has not started to issue the Certificate site"
        in app.run(status=1).steps["site"]["reason"]
    )
    assert (app.names("certificates"), app.names("httproutes")) == (["site"], [])
    [solver] = app.get("clusterissuer", "issuer")["spec"]["acme"]["solvers"]
    assert [each["name"] for each in solver["http01"]["gatewayHTTPRoute"]["parentRefs"]] == ["gw"]

    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    app.kubectl(
        "patch",
        "certificate",
        "site",
        "--subresource=status",
        "--type=merge",
        f"--patch={json.dumps(ready)}",
    )
    app.run(status=None)
    assert app.names("httproutes") == ["site"]
