"""The company's graph and the one that imports from it, in the sandbox."""

import re
import shutil

import pytest

from tests.support.project import REPOSITORY, eventually, stackwire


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
