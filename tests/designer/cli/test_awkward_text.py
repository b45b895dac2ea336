"""Whatever a name or a value holds, it stays text: in commands, in paths and on the screen."""

import json

import pytest

from tests.support.project import Project, placed, stackwire, web
from tests.support.terminal import AtTerminal

AWKWARD = 'it\'s "$(touch pwned)" `touch pwned` [/red] %s {x} \x1b]0;title\x07\x1b[2J é'


@pytest.mark.node
@pytest.mark.heavy("values")
def test_in_a_folder_a_context_a_secret_and_values(tmp_path, app, cluster):
    config = cluster.config()
    config["contexts"][0]["name"] = config["current-context"] = AWKWARD
    project = Project(tmp_path / f"-#?&%20 {AWKWARD.replace('/', '')}", cluster, app.namespace)
    (project.folder / "$(touch pwned) config").write_text(json.dumps(config))
    project.write(
        cluster=project.cluster_instance(kubeconfig="$(touch pwned) config", context=AWKWARD),
        settings=placed("k8s.config-map", data={"text": AWKWARD}, annotations={"note": AWKWARD}),
        web=web(env={"PLAIN": AWKWARD, "HIDDEN": {"secret": "token"}}),
    )("secret set", "token", stdin=AWKWARD[::-1])

    def shown(command, *args):
        with AtTerminal(command, project.folder, *args) as terminal:
            assert terminal.finish() == 0, terminal.text
        assert ("\x1b]0;" in terminal.raw, "\x1b[2J" in terminal.raw) == (False, False)
        return terminal.text

    assert "[/red]" in shown("preview")
    shown("run-graph", "--yes")
    assert "[/red]" in shown("status")
    for command in ("outputs", "history", "drift", "render"):
        shown(command)
    assert project.get("configmap", "settings")["data"] == {"text": AWKWARD}
    echo = ["sh", "-c", 'printf "%s\\n" "$PLAIN" "$HIDDEN" "$1"', "-", AWKWARD]
    assert project("terminal", "web", "--", *echo).out.splitlines() == [
        AWKWARD,
        AWKWARD[::-1],
        AWKWARD,
    ]
    shown("destroy", "--yes")
    assert (app.names(), list(tmp_path.rglob("pwned"))) == ([], [])


@pytest.mark.parametrize("name", ["../up", "/$(id)\x1b[2J"])
def test_no_name_leads_out_of_its_folder(project, tmp_path, name):
    project.write(cluster={"unit": "k8s.existing-cluster"})
    before = project.files()
    refused = [
        project("status", f"--env={name}", status=2),
        project("secret set", "token", f"--env={name}", stdin="x", status=2),
        project("rename", "cluster", name, status=2),
        project("logs", name, "--run", status=None),
    ]
    assert all(
        each.status and "\x1b" not in each.err and "Traceback" not in each.err for each in refused
    )
    assert project.files() == before
    for top in (
        {"name": name},
        {"environments": {name: {}}},
        {"instances": {"a": {"unit": "test.note", "id": name}}},
    ):
        project.write(top)("check", status=2)

    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
    }
    stackwire("import", "-", "-o", tmp_path / "in/graph", stdin=json.dumps(role))
    stackwire("render", tmp_path / "in/graph", "-o", tmp_path / "in/manifests")
    assert {file.parent.name for file in (tmp_path / "in").rglob("*.yaml")} == {
        "graph",
        "manifests",
    }
