"""The main job, from end to end."""

import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from harness.polling import eventually
from tests.support.installed import Installation
from tests.support.project import COMMAND, REPOSITORY, stackwire
from tests.support.terminal import AtTerminal


@pytest.mark.node
def test_hello(cluster, project):
    file = project.folder / "graph.yaml"
    shutil.copy(REPOSITORY / "examples/hello/graph.yaml", file)
    file.write_text(
        file.read_text().replace("replicas: 2", "replicas: 2\n      termination_grace: 1")
    )

    first = subprocess.run(
        [COMMAND.with_name("run-graph"), project.folder, "--sandbox", "--yes"],
        capture_output=True,
        text=True,
    )
    assert f"site: http://hello.localhost:{cluster.ports['http']}/" in first.stdout, first.stderr
    assert "web: creating Deployment default/web" in first.stderr
    eventually(lambda: cluster.page("hello.localhost") == "hello")
    pod = project("terminal", "web", "--sandbox", "--", "hostname").out.strip()
    assert f"pod/{pod}" in cluster.kubectl("get", "pods", "-oname")
    with AtTerminal("terminal", project.folder, "web", "--sandbox") as shell:
        shell.answer("# ", "echo $((6 * 7)) on $(tty); exit 5\n")
        assert shell.finish() == 5
        assert "42 on /dev/pts" in shell.text

    assert project.run("--sandbox").changed == {}

    file.write_text(file.read_text().replace("GREETING: hello", "GREETING: hi"))
    assert project.run("--sandbox").changed == {"web": "update"}
    eventually(lambda: cluster.page("hello.localhost") == "hi")

    assert list(project.destroy("--sandbox").changed) == ["site", "web-service", "web", "cluster"]
    # Other examples are deployed to this namespace meanwhile.
    assert re.findall("/(?:web|site).*", cluster.kubectl("get", "all,ingresses", "-oname")) == []


@pytest.mark.cluster
@pytest.mark.parametrize(
    "source", ["wheel", pytest.param("git", marks=pytest.mark.heavy("examples"))]
)
def test_installed_elsewhere_it_runs_the_starter_graph(source, tmp_path, monkeypatch):
    """Without a node, as for a user who is not root. Then the sandbox goes, and leaves nothing."""
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(tmp_path / "sandbox"))
    run = Installation(tmp_path, from_git=source == "git").run
    assert len(list(tmp_path.glob("venv/lib/*/site-packages/stackwire*/py.typed"))) == 6
    try:
        run("stackwire", "sandbox", "up", "--no-node")
        run("stackwire", "init", "x")
        said = run("stackwire", "run-graph", "x", "--sandbox", "--yes")
        assert "4 created" in said
        assert "pods stay Pending" in said
    finally:
        run("stackwire", "sandbox", "down")
    assert not (tmp_path / "sandbox").exists()
    assert "not deployed" in run("stackwire", "status", "x", "--sandbox")


@pytest.mark.node
def test_the_sandbox_has_no_route_out_and_leaves_nothing(tmp_path):
    env = {"STACKWIRE_SANDBOX": str(tmp_path / "sandbox")}
    mounts = Path("/proc/self/mounts").read_text()
    try:
        stackwire("sandbox", "up", env=env)
        assert (
            stackwire("sandbox", "kubeconfig", env=env).out
            == f"{tmp_path / 'sandbox/kubeconfig'}\n"
        )
        inside = stackwire(
            "sandbox",
            "exec",
            "--",
            "sh",
            "-c",
            "kubectl get storageclass,ingressclass; cat /proc/net/dev",
            env=env,
        ).out
        assert "local (default)" in inside
        assert "traefik" in inside
        assert {
            line.split(":")[0].strip() for line in inside.splitlines() if ": " in line
        }.isdisjoint(set(psutil.net_if_addrs()) - {"lo"})
        started = [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get("HOME") == env["STACKWIRE_SANDBOX"]
        ]
        assert len(started) > 8
    finally:
        stackwire("sandbox", "down", env=env)
    assert [
        each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE
    ] == []
    assert not (tmp_path / "sandbox").exists()
    assert str(tmp_path) not in Path("/proc/self/mounts").read_text().replace(mounts, "")
    assert "not up" in stackwire("sandbox", "kubeconfig", env=env, status=1).err
