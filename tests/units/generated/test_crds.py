"""CRDs' units, on a real API server."""

import json

import pytest
import yaml

from harness.polling import eventually
from tests.support.project import crd, placed
from tests.support.providers import add, write

GATEWAY = {"name": "gateway"}
SAMPLES = {
    "backend-tls-policy": {
        "targetRefs": [{"group": "", "kind": "Service", "name": "web"}],
        "validation": {"hostname": "web.test", "wellKnownCACertificates": "System"},
    },
    "gateway": {
        "gatewayClassName": "none",
        "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}],
    },
    "gateway-class": {"controllerName": "example.test/none"},
    "grpc-route": {"parentRefs": [GATEWAY]},
    "http-route": {"rules": [{"matches": [{"path": {"type": "Exact", "value": "/"}}]}]},
    "listener-set": {
        "parentRef": GATEWAY,
        "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}],
    },
    "reference-grant": {
        "from": [{"group": "", "kind": "Pod", "namespace": "other"}],
        "to": [{"group": "", "kind": "Service"}],
    },
    "tls-route": {
        "hostnames": ["a.test"],
        "rules": [{"backendRefs": [{"name": "web", "port": 1}]}],
    },
    "certificate": {"secretName": "tls", "issuerRef": {"name": "issuer"}, "dnsNames": ["a.test"]},
    "cluster-issuer": {"selfSigned": {}},
    "route": {"to": {"kind": "Service", "name": "web"}, "port": {"targetPort": 8080}},
    "ingress-route": {
        "routes": [{"match": "Host(`a`)", "services": [{"name": "a", "port": "web"}]}]
    },
    "ingress-route-tcp": {"routes": [{"match": "HostSNI(`*`)"}]},
    "ingress-route-udp": {"routes": [{"services": [{"name": "a", "port": 53}]}]},
    "middleware": {"stripPrefix": {"prefixes": ["/a"]}, "plugin": {"any": {"thing": [1]}}},
    "middleware-tcp": {"inFlightConn": {"amount": 2}},
    "servers-transport": {"insecureSkipVerify": False},
    "servers-transport-tcp": {"dialTimeout": "1s"},
    "tls-option": {"minVersion": "VersionTLS12"},
    "tls-store": {"defaultCertificate": {"secretName": "tls"}},
    "traefik-service": {"weighted": {"services": [{"name": "a", "port": 80, "weight": 1}]}},
    "cilium-network-policy": {"endpointSelector": {}, "ingress": [{"fromEntities": ["world"]}]},
}


@pytest.mark.heavy("providers")
def test_every_public_crd_becomes_a_unit_whose_object_the_server_accepts(own_app, public_data):
    app = own_app
    files = sorted((public_data / "crds").glob("*/*.y*ml"))
    schema = json.loads(next((public_data / "crds/cilium").glob("*.json")).read_text())
    schema["properties"]["metadata"] = {"type": "object"}
    app.put("cilium.json", crd("cilium.io", "CiliumNetworkPolicy", _as_in_a_crd(schema), ["v2"]))
    files.append(app.folder / "cilium.json")
    app.cluster.sandbox("load", *files)
    units = add(app, "crds", *files).json["units"]
    assert units == sorted(f"crd.{name}" for name in SAMPLES)
    instances = {name: placed(f"crd.{name}", spec=spec) for name, spec in SAMPLES.items()}
    write(app, **instances)
    # One apply of what they render costs a twentieth of a run, and asks the server the same.
    rendered = app("render").out
    app.kubectl("apply", "--server-side", "--validate=strict", "-f-", stdin=rendered)
    specs = {
        each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(rendered) if each
    }
    assert specs == SAMPLES
    write(app, bad=placed("crd.certificate", spec=SAMPLES["certificate"], name="by-a-run")).run()
    assert app.get("certificate", "by-a-run")["spec"] == SAMPLES["certificate"]
    from_cluster = add(app, "crds", "--from-cluster").json
    assert (from_cluster["units"], from_cluster["new"]) == (units, [])


def _as_in_a_crd(schema):
    """Undo what the converter to plain JSON Schema has added."""
    if isinstance(schema, list):
        return list(map(_as_in_a_crd, schema))
    if not isinstance(schema, dict):
        return schema
    added = {"additionalProperties": False}
    return {key: _as_in_a_crd(each) for key, each in schema.items() if added.get(key, ...) != each}


@pytest.mark.heavy("providers")
def test_it_waits_until_it_is_ready_and_its_readers_get_its_status(spare_app):
    app = spare_app
    group = f"{app.namespace}.test"
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    sized = {"type": "object", "properties": {"size": {"type": "integer"}}}
    kind = crd(group, "Store", {"type": "object", "properties": {"spec": sized, "status": free}})
    kind["spec"]["versions"][0]["subresources"] = {"status": {}}
    app.put("store.json", kind)
    add(app, "crds", "store.json")

    def graph(**args):
        return write(
            app,
            kinds=placed("k8s.manifest", files=["store.json"]),
            store=placed("crd.store", {"after": "kinds"}, spec={"size": 2}, wait=True, **args),
            note=placed("k8s.config-map", data={"at": "${{ from.store.resource.status.address }}"}),
        )

    def report(ready, **more):
        conditions = [{"type": "Ready", "status": ready, "message": "still warming"}]
        status = json.dumps({"status": {"conditions": conditions, **more}})
        app.kubectl("patch", stores, "store", "--subresource=status", "--type=merge", "-p", status)

    stores = f"stores.{group}"
    process = graph().start("run-graph")
    eventually(lambda: app.kubectl("get", stores, "-oname", check=False))
    report("False")
    next(line for line in process.stderr if "to be Ready: still warming" in line)
    report("True", address="store.test:1")
    assert process.wait(60) == 0
    assert app.get("configmap", "note")["data"] == {"at": "store.test:1"}
    assert "it holds data" in graph(name="other").run(status=1).json["error"]
    app.destroy("--allow-data-loss=store")
