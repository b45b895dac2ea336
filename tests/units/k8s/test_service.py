import json

import pytest

from harness.polling import eventually
from tests.support.project import instance, web

# The sandbox leaves these alone.
OF_ANOTHER_CONTROLLER = {
    "type": "LoadBalancer",
    "patch": {"spec": {"loadBalancerClass": "example.com/other"}},
}
PORTS = {"dns": "53/udp", "dns-tcp": 53, "http": 8080}


def service(**args):
    return instance("k8s.service", {"workload": "web"}, **args)


def test_every_port_keeps_its_protocol_and_target(app):
    cluster = app.cluster_instance(external_ips=["192.0.2.1"])
    app.write(cluster=cluster, web=web(ports=PORTS, replicas=0), svc=service(external=True)).run()
    spec = app.get("service", "svc")["spec"]
    assert [(each["port"], each["protocol"], each["targetPort"]) for each in spec["ports"]] == [
        (53, "UDP", "dns"),
        (53, "TCP", "dns-tcp"),
        (8080, "TCP", "http"),
    ]
    endpoints = {
        (each["host"], each["port"], each["protocol"], each["visibility"])
        for each in app.outputs()["svc"]["endpoints"]
    }
    assert {
        ("192.0.2.1", spec["ports"][0]["nodePort"], "udp", "external"),
        (f"svc.{app.namespace}.svc.cluster.local", 53, "tcp", "internal"),
        (spec["clusterIP"], 8080, "tcp", "internal"),
    } <= endpoints


def test_a_load_balancer_is_advertised_at_its_service_port(app):
    cluster = app.cluster_instance(quirks={"runs_pods": True})
    run = app.write(
        cluster=cluster, web=web(wait=False, replicas=0), svc=service(**OF_ANOTHER_CONTROLLER)
    ).start("run-graph")
    eventually(lambda: app.get("service", "svc"))
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}})
    app.kubectl("patch", "service", "svc", "--subresource=status", "--type=merge", "-p", status)
    assert run.wait() == 0
    first = app.outputs()["svc"]["endpoints"][0]
    assert (first["host"], first["port"], first["visibility"]) == ("lb.example.com", 8080, "public")


@pytest.mark.heavy("routing")
def test_a_load_balancer_that_gets_no_address_fails_with_the_cause(app):
    cluster = app.cluster_instance(quirks={"runs_pods": True})
    app.write(
        cluster=cluster,
        web=web(wait=False, replicas=0),
        svc=service(patience=1, **OF_ANOTHER_CONTROLLER),
    )
    assert "no load-balancer controller" in app.run(status=1).steps["svc"]["reason"]


@pytest.mark.parametrize(
    ("port", "words"), [(None, "has several TCP ports"), ("dns", "has no TCP port dns")]
)
def test_a_route_does_not_guess_among_ports(app, port, words):
    route = instance("k8s.http-route", {"service": "svc"}, hosts=["a.localhost"], port=port)
    app.write(web=web(ports=PORTS), svc=service(), site=route)
    assert words in app.preview(status=1).steps["site"]["reason"]


@pytest.mark.heavy("routing")
def test_it_changes_type_in_place_and_keeps_what_was_allocated(app):
    def deploy(**args):
        app.write(web=web(replicas=0), svc=service(**args)).run()
        found = app.get("service", "svc")
        return (
            (found["metadata"]["uid"], found["spec"]["clusterIP"]),
            found["spec"]["ports"][0].get("nodePort"),
            found["spec"],
        )

    identity, node_port, _ = deploy(type="NodePort")
    *paused, spec = deploy(type="NodePort", paused=True, sticky=True, local_traffic=True)
    assert paused == [identity, node_port]
    assert (spec["selector"], spec["sessionAffinity"]) == ({"stackwire/paused": "true"}, "ClientIP")
    assert deploy()[:2] == (identity, None)
    assert deploy(type="NodePort", ports={"http": {"node_port": node_port}})[:2] == (
        identity,
        node_port,
    )


@pytest.mark.heavy("routing")
def test_port_maps_several_workloads_and_the_ways_out(app):
    cluster = app.cluster_instance(
        external_ips=["192.0.2.1"],
        quirks={"external_service_type": "LoadBalancer", "runs_pods": False},
    )
    both = instance(
        "k8s.service",
        {"workload": ["web", "canary"]},
        ports={"web": "80:http", "dns": {}, "raw": "81:9999"},
    )
    app.write(
        cluster=cluster,
        web=web(replicas=0, ports=PORTS, pod_labels={"tier": "front"}),
        canary=web(replicas=0, pod_labels={"tier": "front"}),
        both=both,
        peers=service(headless=True, publish_not_ready=True, serving_certificate="peers-tls"),
        out=service(
            external=True,
            ports=["http"],
            load_balancer={"ip": "192.0.2.9", "port": 443},
            external_ips="cluster",
        ),
    ).run()
    spec = app.get("service", "both")["spec"]
    assert spec["selector"] == {"tier": "front"}
    assert [(each["port"], each["targetPort"], each["protocol"]) for each in spec["ports"]] == [
        (80, "http", "TCP"),
        (53, "dns", "UDP"),
        (81, 9999, "TCP"),
    ]
    peers = app.get("service", "peers")
    assert (peers["spec"]["clusterIP"], peers["spec"]["publishNotReadyAddresses"]) == ("None", True)
    assert (
        peers["metadata"]["annotations"]["service.beta.openshift.io/serving-cert-secret-name"]
        == "peers-tls"
    )
    out = app.get("service", "out")["spec"]
    assert (out["type"], out["loadBalancerIP"], out["ports"][0]["port"], out["externalIPs"]) == (
        "LoadBalancer",
        "192.0.2.9",
        443,
        ["192.0.2.1"],
    )


@pytest.mark.heavy("routing")
def test_endpoints_are_filtered_and_wired_on(app):
    app.write(
        cluster=app.cluster_instance(external_ips=["192.0.2.1", "2001:db8::1"]),
        web=web(replicas=0, ports=PORTS),
        svc=service(type="NodePort"),
        pick=instance(
            "net.endpoint-filter",
            {"endpoints": "svc.endpoints"},
            visibility=["external"],
            kind=["ipv6"],
            protocol="udp",
        ),
        client=web(
            inputs={"endpoints": {"dns": "pick.best"}}, replicas=0, env={"DNS": {"endpoint": "dns"}}
        ),
    )
    assert app.preview().steps["pick"]["action"] == "deferred"
    app.run()
    [variable] = app.get("deployment", "client")["spec"]["template"]["spec"]["containers"][0]["env"]
    assert (
        variable["value"]
        == f"[2001:db8::1]:{app.get('service', 'svc')['spec']['ports'][0]['nodePort']}"
    )
