"""The life of examples/machines, in the sandbox. To make the cluster takes minutes, so the tests
share it, and each goes on from where the one before it has left off.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import pytest
import yaml

from harness.polling import eventually
from tests.support import host_files
from tests.support.lab import Lab
from tests.support.project import REPOSITORY, Project

pytestmark = [pytest.mark.node, pytest.mark.heavy("machines"), pytest.mark.xdist_group("machines")]


class Example:
    def __init__(self, lab, project):
        self.lab = lab
        self.project = project
        self.graph = yaml.safe_load((REPOSITORY / "examples/machines/graph.yaml").read_text())
        self.args = self.graph["instances"]["cluster"]["args"]
        self.args |= {"version": host_files.EARLIER_VERSION, "dead_after": 0}
        self.pool = self.args["pools"]["web"]
        # Time for the other nodes to stop sending to a pod, as any application needs.
        web = self.graph["instances"]["web"]["args"]
        web |= {"termination_grace": 5, "probes": {"readiness": {"period": 1}}}

    def __call__(self, command, *args, **options):
        self.project.put("graph.yaml", yaml.safe_dump(self.graph))
        return self.project(command, "--sandbox", *args, **options)

    def run(self, *args, **options):
        return self("run-graph", "--yes", "--json", *args, **options)

    def kill_a_run_at(self, words):
        self.project.put("graph.yaml", yaml.safe_dump(self.graph))
        run = self.project.start("run-graph", "--sandbox")
        assert any(words in line for line in run.stderr)
        run.kill()
        eventually(lambda: not self.project.processes())

    def kubectl(self, *command, **options):
        return self("terminal", "cluster", "--", "kubectl", *command, **options).out

    def nodes(self):
        listing = json.loads(self.kubectl("get", "nodes", "-ojson"))["items"]
        return {node["metadata"]["name"]: node["status"] for node in listing}

    def machines(self, group=""):
        found = self.lab.machines("machines").items()
        return {name: each for name, each in found if name.startswith(f"cluster-{group}")}

    def first(self, group):
        return next(iter(self.machines(group).values()))

    def page(self, through):
        return self.lab.page(f"{through.address}:30080")

    def etcd_members(self):
        ask = """cd /etc/kubernetes/pki/etcd; curl -s --cacert ca.crt --cert server.crt \
          --key server.key -d {} https://127.0.0.1:2379/v3/cluster/member/list"""
        members = json.loads(self.first("control").run("sh", "-c", ask))["members"]
        return sorted(each["name"] for each in members)

    def assert_is_whole(self):
        """Every machine but the load balancer is a node, and there is nothing else."""
        assert [*self.nodes()] == [name for name in self.machines() if "balancer" not in name]
        assert self.etcd_members() == [*self.machines("control")]
        eventually(lambda: self.page(self.first("control")) == "hello")
        assert self("drift").status == 0

    @contextmanager
    def watched(self, look):
        """Yield a list of all that `look` returns while the block lasts."""
        seen = []
        done = Event()

        def watch():
            while not done.wait(0.25):
                seen.append(look())

        with ThreadPoolExecutor() as threads:
            watching = threads.submit(watch)
            try:
                yield seen
            finally:
                done.set()
                watching.result()


@pytest.fixture(scope="module")
def example(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("machines")
    with Lab(folder / "lab", cluster) as lab, Project(folder / "site") as project:
        yield Example(lab, project)
        for machine in lab.machines("machines").values():
            machine.remove()


def test_a_preview_shows_every_machine_and_makes_none(example):
    changes = example("preview", "--json").steps["cluster"]["changes"]
    assert [each["object"].partition("(")[2] for each in changes[1:]] == [
        "2 CPUs, 2Gi, 20Gi of disk)",
        "2 CPUs, 8Gi, 40Gi of disk)",
        "4 CPUs, 16Gi, 80Gi of disk)",
    ]
    assert example.machines() == {}


def test_killed_runs_are_taken_up_and_the_page_is_served(example):
    example.kill_a_run_at("creating machine cluster-control")
    example.kill_a_run_at("starting the control plane")
    example.run()
    assert example.page(example.first("web")) == "hello"
    assert len(example.machines()) == 3
    example.assert_is_whole()
    assert example.run().changed == {}
    assert not any(b"PRIVATE KEY" in text for text in example.project.files().values())


def test_a_node_has_the_size_that_was_asked_for(example):
    worker = example.first("web")
    capacity = example.nodes()[worker.name]["capacity"]
    assert (capacity["cpu"], capacity["memory"]) == ("4", "16Gi")


def test_names_resolve(example):
    fetch = ["timeout", "3", "wget", "-qO-", "http://web.default.svc.cluster.local:8080"]
    eventually(lambda: example("terminal", "web", "--", *fetch, status=None).out == "hello\n")


def test_a_pool_grows(example):
    before = example.machines()
    example.pool["count"] = 2
    example.run()
    assert before.items() < example.machines().items()
    assert len(example.machines("web")) == 2
    example.assert_is_whole()


def test_a_pool_is_resized_while_the_page_stays_up(example):
    head = example.first("control")
    example.pool["node_size"] = {"cpus": 3, "memory": "6Gi"}
    with example.watched(lambda: (example.page(head), len(example.machines("web")))) as seen:
        example.kill_a_run_at("draining")
        example.run()
    assert {page for page, _ in seen} == {"hello"}
    assert {count for _, count in seen} == {2, 3}
    nodes = example.nodes()
    assert [nodes[name]["capacity"]["cpu"] for name in example.machines("web")] == ["3", "3"]
    example.assert_is_whole()


def test_a_node_with_a_volume_on_its_disk_is_not_deleted(example):
    last = [*example.machines("web")][-1]
    place = {"key": "kubernetes.io/hostname", "operator": "In", "values": [last]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/srv"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "precious"}}
    example.kubectl("create", "-f-", stdin=json.dumps(volume | {"spec": spec}))
    example.pool["count"] = 1
    for command in (example.run, lambda **options: example("preview", "--json", **options)):
        reason = command(status=1).steps["cluster"]["reason"]
        assert f"PersistentVolume precious is on {last}" in reason
    example.kubectl("delete", "pv", "precious")


def test_a_pool_shrinks_as_budgets_allow(example):
    kept, last = example.machines("web")
    pin = json.dumps({"spec": {"nodeName": last, "terminationGracePeriodSeconds": 0}})
    example.kubectl("run", "held", "--image=busybox:stable", f"--overrides={pin}", "sleep", "999")
    example.kubectl("wait", "pod/held", "--for=condition=Ready", "--timeout=90s")
    example.kubectl("create", "pdb", "hold", "--selector=run=held", "--min-available=1")
    example.args["drain_timeout"] = 5
    assert "disruption budget" in example.run(status=1).steps["cluster"]["reason"]
    assert [*example.machines("web")] == [kept, last]
    example.kubectl("delete", "pdb", "hold")
    del example.args["drain_timeout"]
    example.run()
    assert [*example.machines("web")] == [kept]
    example.assert_is_whole()


def test_a_new_version_upgrades_the_control_plane_and_replaces_the_workers(example):
    before = example.machines()
    example.args["version"] = host_files.VERSION
    example.run()
    versions = {each["nodeInfo"]["kubeletVersion"] for each in example.nodes().values()}
    assert versions == {f"v{host_files.VERSION}"}
    assert [name.split("-")[1] for name in before if name not in example.machines()] == ["web"]
    example.assert_is_whole()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": "1.36.0"}, "in one step"), ({"pod_range": "10.50.0.0/16"}, "cannot change")],
)
def test_what_a_cluster_cannot_follow_is_refused_by_the_plan(example, monkeypatch, change, cause):
    for name, value in change.items():
        monkeypatch.setitem(example.args, name, value)
    before = example.machines()
    assert cause in example.run(status=1).steps["cluster"]["reason"]
    assert example.machines() == before


def test_a_stopped_kubelet_is_seen_and_started(example):
    worker = example.first("web")
    worker.run("systemctl", "stop", "kubelet")
    assert "with its kubelet stopped" in example("drift", status=3).out
    example.run("--refresh")
    assert example.first("web") == worker
    example.assert_is_whole()


def test_a_node_that_someone_has_cordoned_goes_only_after_its_successor_has_come(example):
    example.kubectl("cordon", example.first("control").name)
    example.args["storage_size"] = "50Gi"
    with example.watched(lambda: len(example.machines("control"))) as seen:
        example.run()
    assert set(seen) == {1, 2}
    example.assert_is_whole()


def test_the_control_plane_grows_to_three(example):
    example.args["control_plane_nodes"] = 3
    example.run()
    assert len(example.etcd_members()) == 3
    example.assert_is_whole()


def test_a_dead_worker_and_a_dead_node_of_the_control_plane_are_replaced(example):
    dead = {each.name: each.address for each in map(example.first, ("control", "web"))}
    for name in dead:
        example.machines()[name].cut_off()
    drifted = example("drift", "--json", status=3).steps["cluster"]["changes"]
    assert [each["object"].split()[1] for each in drifted] == [*dead]
    cluster = example.graph["instances"]["cluster"]
    cluster["protect"] = True
    assert "is protected" in example.run("--refresh", status=1).steps["cluster"]["reason"]
    del cluster["protect"]
    example.run("--refresh")
    assert all(example.machines()[name].address != address for name, address in dead.items())
    example.assert_is_whole()


def test_a_lost_load_balancer_returns_at_its_address_and_a_stopped_machine_is_started(example):
    address = example.first("balancer").address
    worker = example.first("web")
    example.first("balancer").remove()
    worker.stop()
    example.run("--refresh")
    assert (example.first("balancer").address, example.first("web")) == (address, worker)
    example.assert_is_whole()


def test_the_control_plane_shrinks_to_one_larger_node(example):
    example.args |= {"control_plane_nodes": 1, "node_size": "standard-4"}
    example.kill_a_run_at("from etcd")
    example.run()
    assert example.nodes()[example.first("control").name]["capacity"]["cpu"] == "4"
    assert len(example.machines("control")) == 1
    example.assert_is_whole()


def test_a_cluster_is_not_emptied_without_consent(example):
    assert "holds data" in example.run("--recreate=cluster", status=1).err
    example.first("control").remove()
    refused = example.run("--refresh", status=1)
    assert "control plane machines are gone" in refused.steps["cluster"]["reason"]


def test_destroy_leaves_no_machine_once_what_ran_on_the_lost_cluster_is_forgotten(example):
    groups = [each.id for each in example.machines().values()]
    said = example("destroy", "--yes", status=1).out
    assert "cannot be reached" in said
    assert "`stackwire forget`" in said
    example("forget", "web", "--yes")
    example("destroy", "--yes")
    assert example.machines() == {}
    left = (each for group in example.lab.layout.cgroups for each in Path(group).iterdir())
    assert not {each.name.removeprefix("machine-") for each in left} & {*groups}
