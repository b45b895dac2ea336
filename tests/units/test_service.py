import json

import pytest

from tests.support.project import eventually, instance, web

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
        (each["host"], each["port"], each["protocol"], each["visibility"]) for each in app.outputs()["svc"]["endpoints"]
    }
    assert {
        ("192.0.2.1", spec["ports"][0]["nodePort"], "udp", "external"),
        (f"svc.{app.namespace}.svc.cluster.local", 53, "tcp", "internal"),
        (spec["clusterIP"], 8080, "tcp", "internal"),
    } <= endpoints


def test_a_load_balancer_is_advertised_at_its_service_port(app):
    cluster = app.cluster_instance(quirks={"runs_pods": True})
    run = app.write(cluster=cluster, web=web(wait=False, replicas=0), svc=service(type="LoadBalancer")).start(
        "run-graph"
    )
    eventually(lambda: app.get("service", "svc"))
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}})
    app.kubectl("patch", "service", "svc", "--subresource=status", "--type=merge", "-p", status)
    assert run.wait() == 0
    first = app.outputs()["svc"]["endpoints"][0]
    assert (first["host"], first["port"], first["visibility"]) == ("lb.example.com", 8080, "public")


def test_a_load_balancer_that_gets_no_address_fails_with_the_cause(app):
    cluster = app.cluster_instance(quirks={"runs_pods": True})
    app.write(cluster=cluster, web=web(wait=False, replicas=0), svc=service(type="LoadBalancer", patience=1))
    assert "no load-balancer controller" in app.run(status=1).steps["svc"]["reason"]


@pytest.mark.parametrize(("port", "words"), [(None, "has several TCP ports"), ("dns", "has no TCP port dns")])
def test_a_route_does_not_guess_among_ports(app, port, words):
    route = instance("k8s.http-route", {"service": "svc"}, hosts=["a.localhost"], port=port)
    app.write(web=web(ports=PORTS), svc=service(), site=route)
    assert words in app.preview(status=1).steps["site"]["reason"]
