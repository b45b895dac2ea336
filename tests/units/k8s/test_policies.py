"""The policies as the API server has accepted them. `test_enforcement.py` has them enforced."""

import json

import jsonschema
import pytest

from tests.support.project import Project, crd, instance, placed, web


def quiet(wires=None, **args):
    return web(inputs=wires, replicas=0, **args)


def specs(cluster, namespace, kind="networkpolicies"):
    items = json.loads(cluster.kubectl("get", kind, "-n", namespace, "-ojson"))["items"]
    return {each["metadata"]["name"]: each["spec"] for each in items}


def beside_dns(rules):
    dns = [
        rule for rule in rules if {each.get("port") for each in rule.get("ports", ())} & {53, 5353}
    ]
    assert all(
        {each["protocol"] for each in rule["ports"]} == {"UDP", "TCP"} and rule["to"]
        for rule in dns
    )
    assert dns
    return [rule for rule in rules if rule not in dns]


def peer(namespace, name):
    return {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "podSelector": {"matchLabels": {"stackwire/workload": name}},
    }


def test_in_an_isolated_namespace_the_wires_are_the_policy(app, cluster):
    space = f"{app.namespace}-isolated"
    here = {"namespace": "space"}
    app.write(
        cluster=app.cluster_instance(
            quirks={
                "ingress_namespace": "edge",
                "runs_pods": False,
                "fallback_api_access": "192.0.2.1:6443",
            }
        ),
        space=placed("k8s.namespace", name=space, isolated=True, pod_security="baseline"),
        robot=instance("k8s.service-account", here, roles=["view"]),
        db=quiet(here, service={}),
        bystander=quiet(here, service={"type": "NodePort"}),
        web=quiet(
            here | {"services": ["db"], "account": "robot"}, route={"hosts": ["isolated.localhost"]}
        ),
    ).run()
    found = specs(cluster, space)
    http = [{"port": "http", "protocol": "TCP"}]
    assert (found["isolated"]["policyTypes"], beside_dns(found["isolated"]["egress"])) == (
        ["Ingress", "Egress"],
        [],
    )
    assert beside_dns(found["web"]["egress"]) == [
        {"to": [peer(space, "db")], "ports": http},
        {
            "to": [{"ipBlock": {"cidr": "192.0.2.1/32"}}],
            "ports": [{"port": 6443, "protocol": "TCP"}],
        },
    ]
    assert beside_dns(found["db"]["egress"]) == []
    edge = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "edge"}}}
    assert {name: spec["ingress"] for name, spec in found.items() if "ingress" in spec} == {
        f"db.from-{space}.web": [{"from": [peer(space, "web")], "ports": http}],
        "web.route-web": [{"from": [edge], "ports": http}],
        "bystander.from-outside": [{"ports": http}],
    }
    app("drift", "--only=space,web")
    app.destroy()
    assert cluster.kubectl("get", "namespace", space, "--ignore-not-found") == ""


@pytest.mark.heavy("policies")
def test_a_host_name_never_opens_the_internet_silently(app, cluster):
    allowed = ["192.0.2.0/24", "udp://[2001:db8::1]:123", "https://api.example.com"]
    assert (
        "cannot match the host api.example.com"
        in app.write(web=quiet(allowed_endpoints=allowed)).run(status=1).steps["web"]["reason"]
    )
    assert app.names("deployments,networkpolicies") == []
    plain = instance(
        "k8s.network-policy",
        {"workload": "web", "peers": ["web"]},
        ingress=[{"peers": ["web"], "ranges": ["192.0.2.7"], "ports": ["53/udp"]}],
    )
    app.write(web=quiet(allowed_endpoints=allowed, allow_any_host=True), plain=plain).run()
    found = specs(cluster, app.namespace)
    assert [
        ([each["ipBlock"]["cidr"] for each in rule["to"]], rule.get("ports"))
        for rule in beside_dns(found["web"]["egress"])
    ] == [
        (["192.0.2.0/24"], None),
        (["2001:db8::1/128"], [{"port": 123, "protocol": "UDP"}]),
        (["0.0.0.0/0", "::/0"], [{"port": 443, "protocol": "TCP"}]),
    ]
    assert found["plain"]["policyTypes"] == ["Ingress"]
    assert found["plain"]["ingress"][0]["from"] == [
        peer(app.namespace, "web"),
        {"ipBlock": {"cidr": "192.0.2.7/32"}},
    ]


@pytest.mark.heavy("policies")
def test_cilium_is_detected_and_gets_host_names(own_app, public_data):
    own_app.cluster.create(crd("cilium.io", "CiliumEndpoint", versions=("v2",)))
    own_app.cluster.kubectl("wait", "crd/ciliumendpoints.cilium.io", "--for=condition=Established")
    own_app.write().run()
    assert own_app.outputs()["cluster"]["cluster"]["cni"] != "cilium", (
        "GKE serves the group without its policies"
    )

    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": "CiliumNetworkPolicy", "plural": "ciliumnetworkpolicies"}
    versions = [{"name": "v2", "served": True, "storage": True, "schema": anything}]
    own_app.cluster.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "ciliumnetworkpolicies.cilium.io"},
            "spec": {
                "group": "cilium.io",
                "scope": "Namespaced",
                "names": names,
                "versions": versions,
            },
        }
    )
    own_app.cluster.kubectl(
        "wait", "crd/ciliumnetworkpolicies.cilium.io", "--for=condition=Established"
    )
    own_app.write(web=quiet(allowed_endpoints=["*.example.com:443", "192.0.2.1"])).run()
    policy = own_app.get("ciliumnetworkpolicy", "web")
    schema = json.loads(
        (public_data / "crds/cilium/ciliumnetworkpolicy_v2.schema.json").read_text()
    )
    jsonschema.Draft7Validator(schema).validate(policy)
    assert policy["spec"]["egress"][1:] == [
        {
            "toFQDNs": [{"matchPattern": "*.example.com"}],
            "toPorts": [{"ports": [{"port": "443", "protocol": "TCP"}]}],
        },
        {"toCIDR": ["192.0.2.1/32"]},
    ]
    assert beside_dns(specs(own_app.cluster, own_app.namespace)["web"]["egress"]) == []


@pytest.mark.heavy("policies")
def test_a_service_in_another_graphs_isolated_namespace_lets_its_caller_in(spare_app, tmp_path):
    app = spare_app
    space = f"{spare_app.namespace}-theirs"
    with Project(tmp_path / "theirs") as theirs:
        isolated = placed("k8s.namespace", name=space, isolated=True)
        theirs.write(
            cluster=app.cluster_instance(),
            space=isolated,
            db=quiet({"namespace": "space"}, service={}),
        ).run()
    app.write(
        db=placed("k8s.existing-service", namespace=space), web=quiet({"services": ["db"]})
    ).run()
    admitted = specs(app.cluster, space)[f"db.from-{app.namespace}.web"]["ingress"]
    assert admitted[0]["from"] == [peer(app.namespace, "web")]

    app.cluster.kubectl("annotate", "networkpolicy", "isolated", "-n", space, "stackwire/owner-")
    [warning] = app.preview().steps["db"]["warnings"]
    assert warning.startswith("policy isolated does not belong to a graph")


@pytest.mark.heavy("policies")
def test_openshifts_routers_are_admitted_from_their_nodes_network(spare_app, public_data):
    space = f"{spare_app.namespace}-routed"
    spare_app.write(
        space=placed("k8s.namespace", name=space, isolated=True),
        web=quiet({"namespace": "space"}, route={"hosts": ["a.example.com"]}),
    ).run()
    [rule] = specs(spare_app.cluster, space)["web.route-web"]["ingress"]
    labels = [each["namespaceSelector"]["matchLabels"] for each in rule["from"]]
    assert {"policy-group.network.openshift.io/host-network": ""} in labels


def test_a_route_admits_only_a_controller_that_is_found(spare_app):
    app = spare_app
    space = f"{app.namespace}-isolated"
    labels = {"app.kubernetes.io/name": "proxy", "app.kubernetes.io/instance": app.namespace}
    route = {"via": "ingress", "ingress_class": app.namespace}
    app.write(
        space=placed("k8s.namespace", name=space, isolated=True),
        web=quiet({"namespace": "space"}, route=route),
    )
    rendered = app("render")
    assert "web.route-web" not in rendered.out
    assert "`quirks.ingress_namespace`" in rendered.err
    assert "`quirks.ingress_namespace`" in app.run(status=1).steps["web"]["reason"]

    marks = {"metadata": {"name": app.namespace, "namespace": app.namespace, "labels": labels}}
    ingress_class = {"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass"}
    app.cluster.create(ingress_class | marks | {"spec": {"controller": "example.com/proxy"}})
    pod = {"containers": [{"name": "proxy", "image": "proxy"}]}
    app.cluster.create({"apiVersion": "v1", "kind": "Pod", "spec": pod} | marks)
    try:
        app.run()
    finally:
        app.cluster.kubectl("delete", "ingressclass", app.namespace)
    [rule] = specs(app.cluster, space)["web.route-web"]["ingress"]
    assert rule["from"] == [peer(app.namespace, "web") | {"podSelector": {"matchLabels": labels}}]
