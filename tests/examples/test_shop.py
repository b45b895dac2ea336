"""examples/shop, in a sandbox that enforces its network policies."""

import shutil

import pytest

from harness.polling import eventually
from tests.support.project import REPOSITORY, Project

EXAMPLE = REPOSITORY / "examples/shop"
STRANGER = """
  stranger:
    unit: k8s.workload
    inputs: {image: code}
    args: {<<: *restricted, command: [sleep, "9999"], termination_grace: 0}
"""


def test_its_graph_is_short():
    application = (EXAMPLE / "graph.yaml").read_text().partition("\nenvironments:")[0]
    assert len(application.splitlines()) < 60


@pytest.mark.node
def test_its_first_plan_is_short_and_starts_with_the_totals(cluster, project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    lines = project("preview", "--sandbox").out.splitlines()
    assert "to create" in lines[0]
    assert len(lines) <= 80
    assert "replicas: 1" in project("preview", "--sandbox", "--verbose").out


@pytest.mark.long
@pytest.mark.heavy("stores")
def test_it_serves_its_data_through_a_restart_a_rotation_and_a_destroy(
    enforced, tmp_path, monkeypatch
):
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(enforced.folder))
    shop = Project(tmp_path / "shop")
    shutil.copytree(EXAMPLE, shop.folder, dirs_exist_ok=True)
    graph = (EXAMPLE / "graph.yaml").read_text()
    shop.put("graph.yaml", graph.replace("\nenvironments:", f"{STRANGER}\nenvironments:"))

    def inside(name, *command, **options):
        return shop("terminal", "--sandbox", name, "--", *command, **options)

    def shows_the_order():
        return "<li>tea: sent</li>" in enforced.page("shop.localhost")

    def reaches(caller, host, port):
        connect = f"import socket; socket.create_connection(('{host}', {port}), 3)"
        return inside(caller, "python3", "-c", connect, status=None).status == 0

    assert "Using a substitute for" in shop.run("--sandbox").err
    eventually(lambda: "Orders" in enforced.page("shop.localhost"))
    enforced.page("shop.localhost", "/tea", method="POST")
    eventually(shows_the_order)
    receipt = "fs.cat /buckets/receipts/1.txt"
    assert "buying tea" in shop("terminal", "--sandbox", "storage", stdin=receipt + "\n").out

    assert reaches("web", "db", 5432)
    assert reaches("worker", "storage.default", 8333)
    assert not reaches("stranger", "db", 5432)
    assert not reaches("web", "storage.default", 8333)

    enforced.kubectl("delete", "pod", "db-0", "--namespace=shop")
    eventually(shows_the_order, 120)

    old = shop.outputs("--sandbox", "--show-secrets")["orders"]["connection"]["url"]
    rotation = shop("rotate", "orders", "--sandbox", "--yes", "--json")
    assert "Job migration" not in rotation.changes("migration")
    eventually(shows_the_order)
    old = old.replace("db.shop.svc.cluster.local", "127.0.0.1")
    assert "authentication failed" in inside("db", "psql", old, "-c", "", status=2).err

    shop.destroy("--sandbox")
    assert enforced.kubectl("get", "namespace", "shop", "--ignore-not-found") == ""
    shop.run("--sandbox")
    eventually(lambda: "<ul>\n</ul>" in enforced.page("shop.localhost"))
    shop("restore", "orders", "--sandbox", "--yes")
    eventually(shows_the_order)
    shop.destroy("--sandbox")
