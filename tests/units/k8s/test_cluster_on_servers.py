"""The lifecycle of examples/servers, on test servers. Creating the cluster takes minutes, so the
tests share it, and each test continues from the state that the previous test left.
"""

import json

import pytest
import yaml

from harness.polling import eventually
from tests.support.lab import Lab
from tests.support.project import REPOSITORY, Project
from tests.support.servers import (
    balancer,
    control_plane,
    kubectl,
    nodes,
    pool,
    traces,
)

pytestmark = [pytest.mark.node, pytest.mark.heavy("servers"), pytest.mark.xdist_group("servers")]

BY_NAME = ["timeout", "3", "wget", "-qO-", "http://web-service.default.svc.cluster.local:8080"]
SPARE = pool("worker-2", labels={"pool": "spare"})


class Example:
    def __init__(self, lab, site):
        self.lab = lab
        self.site = site
        self.head = lab.server("control-1")
        self.first = lab.server("worker-1")
        self.second = lab.server("worker-2")
        text = (REPOSITORY / "examples/servers/graph.yaml").read_text()
        self.instances = yaml.safe_load(text)["instances"] | {
            "control-1": self.head.instance(),
            "worker-1": self.first.instance(user="stackwire"),
            "worker-2": self.second.instance(),
            "control-plane": control_plane("control-1"),
            "cluster": pool("worker-1", labels={"pool": "web"}, drain_timeout=10),
        }
        self.instances["web"]["args"]["termination_grace"] = 0

    def write(self, **changed):
        changed = {name.replace("_", "-"): body for name, body in changed.items()}
        return self.site.write(**self.instances | changed)

    def kubectl(self, *command):
        return kubectl(self.site, *command)

    def page_by_name(self):
        return self.site("terminal", "web", "--", *BY_NAME, status=None).out


@pytest.fixture(scope="module")
def example(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("servers")
    with Lab(folder / "lab", cluster) as lab, Project(folder / "site", prefix=lab.inside) as site:
        yield Example(lab, site)


@pytest.fixture(autouse=True)
def one_key(isolated, example, monkeypatch):
    monkeypatch.setenv("STACKWIRE_KEY_FILE", str(example.site.folder.with_name("key.txt")))


def test_a_preview_judges_the_servers_and_leaves_no_trace(example):
    too_small = control_plane("control-1", node_size={"cpus": 999})
    refused = example.write(control_plane=too_small).preview(status=1)
    assert "CPUs, but needs 999" in refused.steps["control-plane"]["reason"]
    plan = example.write().preview()
    assert set(plan.changed.values()) == {"create"}
    assert [each["object"] for each in plan.steps["site"]["changes"]] == ["Ingress default/site"]
    assert traces(example.head) == []


def test_a_run_that_timed_out_is_taken_up_and_the_cluster_serves_hello(example):
    site = example.write(control_plane=control_plane("control-1", settings={"timeout": 8}))
    # On a busy machine, a first try may not get as far as the server.
    eventually(lambda: "control-1" in site.run(status=1).steps["control-plane"]["reason"], 120)
    example.write().run()
    eventually(lambda: example.lab.page(example.first.address, "hello.localhost") == "hello")
    assert example.kubectl("get", "nodes", "--selector=pool=web", "-oname") == "node/worker-1\n"
    assert site.run().changed == {}


def test_no_token_and_no_key_is_left_about(example):
    assert "bootstrap-token" not in example.kubectl("get", "secrets", "--all-namespaces")
    assert not any(b"client-key-data" in text for text in example.site.files().values())


def test_a_lookup_crosses_from_node_to_node(example):
    on_head = {"spec": {"template": {"spec": {"nodeName": "control-1"}}}}
    example.kubectl("patch", "deploy/coredns", "-nkube-system", f"--patch={json.dumps(on_head)}")
    eventually(lambda: example.page_by_name() == "hello\n")


def test_a_worker_that_is_too_small_is_left_untouched(example):
    too_large = pool("worker-1", "worker-2", storage_size="999Ti")
    refused = example.write(cluster=too_large).run(status=1)
    assert "worker-2 has" in refused.steps["cluster"]["reason"]
    assert traces(example.second) == []


def test_the_load_balancer_does_not_move_from_under_the_control_plane(example):
    moved = example.write(api=balancer("control-1", "control-1", port=8443)).run(status=1)
    address = example.head.address
    assert f"endpoint: {address}:443 → {address}:8443" in moved.steps["control-plane"]["reason"]
    assert moved.results["api"] == "blocked"


def test_a_worker_is_drained_as_budgets_allow_and_then_reset(example):
    example.kubectl(
        "create", "pdb", "hold", "--selector=stackwire/workload=web", "--min-available=2"
    )
    site = example.write(cluster=SPARE)
    assert "disruption budget" in site.run(status=1).steps["cluster"]["reason"]
    assert nodes(site) == ["control-1", "worker-1", "worker-2"]
    example.kubectl("delete", "pdb", "hold")
    site.run()
    assert nodes(site) == ["control-1", "worker-2"]
    assert traces(example.first) == []
    eventually(lambda: example.lab.page(example.second.address, "hello.localhost") == "hello")


def test_a_worker_that_registers_late_is_waited_for_and_follows_its_new_range(example):
    pod_range = ("get", "node/worker-2", "-ojsonpath={.spec.podCIDR}")
    old_range = example.kubectl(*pod_range)
    example.second.run("systemctl", "stop", "kubelet")
    example.kubectl("delete", "node/worker-2")
    waiting = example.site.start("run-graph", "--force", "--only=cluster")
    assert any("waiting for worker-2 to register" in line for line in waiting.stderr)
    example.second.run("systemctl", "start", "kubelet")
    output = waiting.communicate()
    assert waiting.returncode == 0, output
    assert example.kubectl("get", "nodes", "--selector=pool=spare", "-oname") == "node/worker-2\n"
    assert example.kubectl(*pod_range) != old_range
    example.instances["web"]["args"]["env"]["GREETING"] = "again"
    example.write(cluster=SPARE).run()
    eventually(lambda: example.page_by_name() == "again\n")


def test_destroy_goes_in_order_and_leaves_the_servers_reusable(example):
    gone = example.site.destroy("--allow-data-loss=*").err
    order = [gone.index(f"{name}: deleted") for name in ("web", "cluster", "control-plane", "api")]
    assert order == sorted(order)
    assert traces(example.head) + traces(example.second) == []
    # The servers now have all the software, like servers that were prepared by hand.
    as_they_are = {
        each.name: each.instance(prepare=False) for each in (example.head, example.first)
    }
    example.write(**as_they_are).run("--only=cluster")
    assert nodes(example.site) == ["control-1", "worker-1"]
