"""Every row of the manual's table of policies, under the sandbox's enforcer and with real traffic.

The row of `connections` is in the shop's test.
"""

import pytest

from harness.polling import eventually
from stackwire_sandbox.layout import API_SERVICE_IP, NODE_IP
from tests.support.project import instance, placed, web

pytestmark = pytest.mark.heavy("policies")

HERE = {"namespace": "space"}
TWO_PORTS = {
    "ports": {"http": 8080, "admin": 8081},
    "command": ["sh", "-c", "httpd -p 8081 -h /tmp && exec httpd -f -p 8080 -h /tmp"],
}


class Traffic:
    def __init__(self, app):
        self.app = app
        self.space = f"{app.namespace}-isolated"

    def deploy(self, **instances):
        space = placed("k8s.namespace", name=self.space, isolated=True)
        return self.app.write(space=space, outsider=web(), **instances).run()

    def pods(self, name):
        found = self.app.cluster.kubectl(
            "get",
            "pods",
            "--all-namespaces",
            f"--selector=stackwire/workload={name}",
            "--output=custom-columns=A:metadata.namespace,B:metadata.name,C:status.podIP",
        )
        return [row.split() for row in found.splitlines() if row.startswith(self.app.namespace)]

    def address(self, name):
        return self.pods(name)[-1][2]

    def passes(self, caller, host, port):
        namespace, pod, _ = self.pods(caller)[0]
        probe = ["nc", "-w", "2", host, str(port), "-e", "true"]
        said = self.app.cluster.kubectl(
            "exec", "-n", namespace, pod, "--", "sh", "-c", '"$@"; echo $?', "-", *probe
        )
        return said.strip() == "0"

    def expect(self, *, allowed, refused):
        wanted = dict.fromkeys(allowed, True) | dict.fromkeys(refused, False)

        def faults():
            return [each for each, passes in wanted.items() if self.passes(*each) != passes]

        try:
            eventually(lambda: not faults(), 90)
        except AssertionError:
            pytest.fail(f"not as the table says: {faults()}")


@pytest.fixture
def traffic(policed_app):
    yield Traffic(policed_app)
    policed_app.destroy()


def test_what_a_workload_may_call(traffic):
    app = traffic.app
    api = f"{NODE_IP}:{app.cluster.ports['api']}"
    traffic.deploy(
        cluster=app.cluster_instance(quirks={"fallback_api_access": api}),
        store=web(inputs=HERE, service={"ports": {"http": "http"}}, **TWO_PORTS),
        edge=instance("net.endpoint", address=f"{NODE_IP}:80"),
        robot=instance(
            "k8s.service-account", HERE, rules=[{"verbs": ["get"], "resources": ["pods"]}]
        ),
        wired=web(
            inputs=HERE | {"services": ["store"], "endpoints": ["edge"], "account": "robot"},
            allowed_endpoints=[f"{NODE_IP}:9000"],
            replicas=2,
            allow_peers=True,
        ),
        stranger=web(inputs=HERE, replicas=2),
        narrowed=web(allowed_endpoints=[f"{NODE_IP}:9000"]),
    )
    store = f"store.{traffic.space}.svc.cluster.local"
    by_wires = [(store, 8080), (NODE_IP, 80), (NODE_IP, 9000), (API_SERVICE_IP, 443)]
    traffic.expect(
        allowed=[
            *(("wired", *each) for each in by_wires),
            ("wired", traffic.address("wired"), 8080),
            ("stranger", NODE_IP, 53),
            ("narrowed", NODE_IP, 9000),
            ("outsider", NODE_IP, 80),
            ("outsider", NODE_IP, 443),
        ],
        refused=[
            *(("stranger", *each) for each in by_wires),
            ("stranger", traffic.address("stranger"), 8080),
            ("wired", traffic.address("store"), 8081),
            ("wired", NODE_IP, 443),
            ("outsider", store, 8080),
            ("narrowed", NODE_IP, 80),
        ],
    )
    app.inside("stranger", "nslookup", store)


def test_who_may_call_a_service(traffic):
    app = traffic.app
    host = f"{app.namespace}.localhost"
    only_http = {"ports": {"http": "http"}}
    instances = {
        "edge": placed("k8s.namespace", name=f"{app.namespace}-edge"),
        "proxy": web(inputs={"namespace": "edge"}),
        "routed": web(inputs=HERE, route={"hosts": [host], "port": "http"}, **TWO_PORTS),
        "on_nodes": web(inputs=HERE, service={"type": "NodePort"} | only_http, **TWO_PORTS),
        "balanced": web(inputs=HERE, service={"type": "LoadBalancer"}),
        "external": web(inputs=HERE, service={"external_ips": [NODE_IP], "ports": [7070]}),
    }
    cluster = app.cluster_instance(quirks={"ingress_ranges": ["0.0.0.0/0"]})
    traffic.deploy(cluster=cluster, **instances)
    outputs = app.outputs()
    [balancer] = outputs["balanced"]["service"]["load_balancer_addresses"]
    node_port = outputs["on-nodes"]["service"]["ports"]["http"]["node_port"]
    routed = traffic.address("routed")
    traffic.expect(
        allowed=[
            ("outsider", routed, 8080),
            ("outsider", NODE_IP, node_port),
            ("outsider", balancer, 8080),
            ("outsider", NODE_IP, 7070),
        ],
        refused=[("outsider", routed, 8081), ("outsider", traffic.address("on-nodes"), 8081)],
    )

    cluster = app.cluster_instance(quirks={"ingress_namespace": f"{app.namespace}-edge"})
    traffic.deploy(cluster=cluster, **instances)
    traffic.expect(allowed=[("proxy", routed, 8080)], refused=[("outsider", routed, 8080)])
