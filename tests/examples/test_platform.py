"""The company's graph and the one that imports from it, in the sandbox."""

import re
import shutil

import pytest
import yaml

from harness.polling import eventually
from tests.support.project import REPOSITORY, stackwire


@pytest.mark.node
@pytest.mark.heavy("examples")
def test_both_teams_deploy(cluster, tmp_path):
    for name in ("platform", "billing"):
        ignore = shutil.ignore_patterns(".stackwire")
        shutil.copytree(REPOSITORY / "examples" / name, tmp_path / name, ignore=ignore)

    def command(verb, graph, *flags):
        return stackwire(verb, tmp_path / graph, "--sandbox", "--yes", "--json", *flags)

    assert len(command("run-graph", "platform", "--var=tag=stable").changed) == 25
    command("run-graph", "billing")
    eventually(lambda: cluster.page("wonka.platform.localhost") == "free plan, http://api:8080")
    eventually(lambda: cluster.page("billing.localhost") == "api in sandbox")

    file = tmp_path / "platform/graph.yaml"
    file.write_text(re.sub(r"    hooli:.*\n", "", file.read_text()))
    assert command("run-graph", "platform", "--prune").changed == {
        "tenant-hooli-web": "delete",
        "tenant-hooli-settings": "delete",
    }
    command("destroy", "billing")
    command("destroy", "platform")
    assert cluster.kubectl("get", "namespace/shop-sandbox", "--ignore-not-found") == ""


@pytest.mark.node
@pytest.mark.heavy("rollback")
def test_a_bad_image_is_taken_back_by_hand_and_by_itself(app):
    shutil.copy(REPOSITORY / "examples/platform/tenant.yaml", app.folder)
    graph = yaml.safe_load((REPOSITORY / "examples/platform/graph.yaml").read_text())
    graph["instances"]["cluster"] = app.cluster_instance()
    graph["instances"]["shop"]["args"]["name"] = app.namespace = f"{app.namespace}-shop"
    graph["instances"]["migrate"]["args"]["patience"] = 1
    graph["environments"]["prod"]["vars"]["tenants"] = {"acme": {"plan": "gold", "replicas": 1}}
    app.put("graph.yaml", graph)

    def images():
        return set(app.kubectl("get", "deployments,jobs,cronjobs", "-ojsonpath={..image}").split())

    app.run("--env=prod", "--var=tag=stable")
    app.run("--env=prod", "--var=tag=none", status=1)
    assert images() == {"busybox:stable", "busybox:none"}
    app("rollback", "--env=prod", "--yes")
    assert images() == {"busybox:stable"}
    assert app.run("--env=prod", "--var=tag=none", "--atomic", status=1).json["rollback"]["ok"]
    assert images() == {"busybox:stable"}
    assert "succeeded" not in app.get("job", "migrate")["status"]
    assert app.run("--env=prod").changed == {}
    app("status", "--env=prod", "--live")
