"""What each release wrote must open, whole, and carry on.

`scripts/specimen.py` writes these folders.
"""

import json
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(
    params=sorted(file.parent for file in HERE.glob("*/graph.yaml")), ids=lambda folder: folder.name
)
def world(request, project, monkeypatch):
    shutil.copytree(request.param, project.folder, dirs_exist_ok=True)
    monkeypatch.setenv("STACKWIRE_KEY_FILE", str(project.folder / "test-key.txt"))
    return json.loads((project.folder / "world.json").read_text())


def flattened(tree, path=""):
    if not (tree and isinstance(tree, dict | list | tuple)):
        return {path: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {
        place: leaf
        for key, item in items
        for place, leaf in flattened(item, f"{path}.{key}").items()
    }


def test_its_graph_secrets_and_state_open(project, world):
    project("check", "--env=prod")
    assert project("secret get", "token").out == "specimen-token"
    assert {each["state"] for each in project("status", "--json").steps.values()} == {"deployed"}
    assert (
        flattened(project.outputs("--show-secrets")).items() >= flattened(world["outputs"]).items()
    )


def test_its_deployment_carries_on_with_nothing_replaced(project, world, spare):
    namespace = world["objects"][0]["metadata"]["name"]

    def lasting():
        kinds = "all,secrets,ingresses,configmaps,pvc"
        found = json.loads(spare.kubectl("get", kinds, "-n", namespace, "-ojson"))["items"]
        return {
            f"{each['kind']} {each['metadata']['name']}": (
                each["metadata"]["uid"],
                each.get("data"),
                each.get("spec"),
            )
            for each in found
            if "stackwire/owner" in each["metadata"].get("annotations", {})
            and each["kind"] != "ReplicaSet"
        }

    # A cluster's identity cannot be chosen, so the state takes on that of the test's.
    identity = spare.kubectl("get", "namespace", "kube-system", "-ojsonpath={.metadata.uid}")
    for stack in project.folder.glob("state/.pulumi/stacks/*/*.json"):
        stack.write_text(stack.read_text().replace(world["cluster"], identity))
    shutil.copy(spare.kubeconfig, project.folder / "kubeconfig")
    for each in world["objects"]:
        del each["metadata"]["resourceVersion"]
        each.get("spec", {}).pop("clusterIP", None)
        each.get("spec", {}).pop("clusterIPs", None)
        spare.kubectl("create", "-f-", stdin=json.dumps(each))
    before = lasting()
    assert len(before) == len(world["objects"]) - 1
    has_revisions = any(project.folder.glob("state/**/*._notes.history.json"))

    assert set(project.run("--force", "--refresh").changed.values()) == {"update"}
    after = flattened(lasting())
    added = after.keys() - flattened(before).keys()
    assert all(".preStop." in path or ".startupProbe." in path for path in added)
    assert {path: after[path] for path in after.keys() - added} == flattened(before)
    assert project.preview().changed == {}
    if has_revisions:
        project("rollback", "--to=1", "--yes")
        assert "busybox:first" in spare.kubectl("get", "deployments", "-n", namespace, "-owide")
    project.destroy("--allow-data-loss=*")
    assert f"namespace/{namespace}" not in spare.kubectl("get", "namespaces", "-oname").split()
