"""What the sandbox gives a real application: images, volumes and addresses."""

import json
import re
import subprocess
from base64 import b64encode

import pytest

from harness.polling import eventually
from harness.servers import registry
from stackwire_engine.tools.catalogue import BUSYBOX, CRANE
from stackwire_sandbox.images import busybox_layer, write_image
from stackwire_sandbox.layout import free_port
from tests.support.clusters import TestCluster
from tests.support.project import REPOSITORY, Project, placed, volume, web

pytestmark = pytest.mark.node


def push(folder, image):
    write_image(folder / "image.tar", [image], busybox_layer(BUSYBOX.ensure(print).path), ["sh"])
    (folder / "layout").mkdir()
    subprocess.run(["tar", "-xf", folder / "image.tar", "-C", folder / "layout"], check=True)
    subprocess.run([CRANE.ensure(print).path, "push", folder / "layout", image], check=True)


@pytest.mark.heavy("sandbox")
def test_it_pulls_with_the_users_credentials_and_then_from_its_cache(tmp_path, monkeypatch):
    port = free_port()
    host = f"127.0.0.1:{port}"
    image = f"{host}/team/app:1"
    logins = tmp_path / "docker/config.json"
    logins.parent.mkdir()
    logged_in = json.dumps({"auths": {host: {"auth": b64encode(b"me:hunter22").decode()}}})
    logins.write_text(logged_in)
    monkeypatch.setenv("DOCKER_CONFIG", str(logins.parent))
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(tmp_path / "sandbox"))
    cluster = TestCluster.started(tmp_path / "sandbox", crds=[])

    def deploy(name, image, **options):
        app.write(**{name: web(image=image, pull_policy="Always", patience=1)})
        return app.run("--sandbox", **options)

    try:
        with Project(tmp_path / "app", cluster, "pulls") as app:
            with registry(tmp_path, port):
                push(tmp_path, image)
                logins.write_text("{}")
                assert "docker login" in deploy("a", image, status=1).steps["a"]["reason"]
                logins.write_text(logged_in)
                assert "MANIFEST_UNKNOWN" in deploy("b", image + "0", status=1).steps["b"]["reason"]
                deploy("c", image)
                connect = ["nc", "-w", "2", "127.0.0.1", port, "-e", "true"]
                app("terminal", "--sandbox", "c", "--", *connect, status=1)
            assert f"cached copy of {image}" in deploy("d", image).err
    finally:
        cluster.sandbox("down")


@pytest.mark.heavy("sandbox")
def test_the_readmes_graph_serves_a_page(cluster, project):
    graph = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1]
    project.put("graph.yaml", graph)
    assert re.search(r"substitute for \S*nginx:1\.27", project.run("--sandbox").err)
    fetch = "curl", "-sSm10", "--noproxy", "*", "https://shop.example.com"
    eventually(lambda: "Welcome to nginx" in cluster.sandbox("exec", "--", *fetch, status=None).out)
    project.destroy("--sandbox")


@pytest.mark.heavy("sandbox")
def test_volumes_are_made_as_they_are_needed_and_go_with_their_claims(app):
    def folders():
        return {each.name for each in (app.cluster.folder / "volumes").glob("*")}

    claims = {f"v{number}": {"size": "1Mi"} for number in range(26)}
    mounts = {f"/{name}": name for name in claims}
    app.write(store=web(kind="StatefulSet", claims=claims, mounts=mounts)).run()
    bound = set(app.kubectl("get", "pvc", "-ojsonpath={..volumeName}").split())
    assert len(bound & folders()) == 26

    app.destroy()
    app.kubectl("delete", "pvc", "--all")
    eventually(lambda: not bound & folders())


def test_a_loaded_latest_image_runs_and_a_volume_belongs_to_root(app, tmp_path):
    name = f"example.test/{app.namespace}:latest"
    write_image(tmp_path / "i.tar", [name], busybox_layer(BUSYBOX.ensure(print).path), ["sh"])
    app.cluster.sandbox("load", tmp_path / "i.tar")
    store = web(inputs={"volumes": ["disk"]}, image=name, mounts={"/disk": "disk"})
    app.write(disk=volume(), store=store).run()
    assert app.inside("store", "stat", "-c", "%a %u", "/disk").out == "755 0\n"


def test_the_logs_of_a_failed_first_deploy(app):
    app.write(crash=web(command=["sh", "-c", "echo last words; exit 1"], patience=0)).run(status=1)
    eventually(lambda: "last words" in app("logs", "crash").out)


@pytest.mark.heavy("sandbox")
@pytest.mark.parametrize("version", ["15", "16"])
def test_older_postgres_servers_start(app, version):
    app.write(db=placed("postgres.server", version=version)).run()
    assert app.inside("db", "psql", "-Atc", "show server_version").out.startswith(version)


def test_a_load_balancer_answers_at_its_address(app):
    app.write(web=web("balanced", service={"type": "LoadBalancer"})).run()
    [address] = app.outputs()["web"]["service"]["load_balancer_addresses"]
    fetch = [
        "exec",
        "--",
        BUSYBOX.ensure(print).path,
        "wget",
        "-Yoff",
        "-qO-",
        f"http://{address}:8080",
    ]
    eventually(lambda: app.cluster.sandbox(*fetch, status=None).out == "balanced\n")
