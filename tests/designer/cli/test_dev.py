"""The development loop: `init`, `dev` and `exec`."""

import os
import signal
import subprocess
import sys

import pytest

from harness.polling import eventually
from stackwire import load
from tests.support.images import SERVE
from tests.support.project import COMMAND, instance, placed, web

PROBE = """
import os, psycopg, urllib.request
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
with psycopg.connect(os.environ["DATABASE"]) as db:
    print(db.execute("select current_database()").fetchone()[0])
print(*(get(os.environ[name]).read().decode().strip() for name in ("API", "WRITTEN", "DERIVED")))
print(os.environ["APP_MODE"], os.environ["TOKEN"], os.environ["PRICE"])
raise SystemExit(7)
"""


@pytest.mark.parametrize(
    ("dockerfile", "port"),
    [
        ("FROM a AS b\r\nEXPOSE 1\r\nfrom c\r\nexpose 53/udp \\\r\n 3000/TCP 4000\r\n", 3000),
        ("FROM a\n# EXPOSE 1\nEXPOSE $PORT\n", 8080),
    ],
)
def test_init_writes_a_graph_for_a_dockerfile(project, dockerfile, port):
    project.put("Dockerfile", dockerfile)
    assert ("assumes 8080" in project("init").out) == (port == 8080)
    instances = load(project.folder).instances
    assert instances["code"].unit.unit_type == "image.build"
    assert instances["web"].args.ports["http"].port == port
    assert "graph.yaml" in (project.folder / ".dockerignore").read_text()


@pytest.mark.node
def test_dev_redeploys_survives_mistakes_and_leaves_the_application_running(app, tmp_path):
    def dockerfile(*steps):
        head = "FROM busybox:stable\nEXPOSE 8080\nCOPY index.html /site/\n"
        app.put("Dockerfile", head + "".join(f"{step}\n" for step in steps) + SERVE)

    def prints(text):
        eventually(lambda: text in log.read_text() or dev.poll() is not None, 120)
        assert text in log.read_text()

    def serves(page):
        eventually(lambda: app.cluster.page(f"{app.namespace}.localhost") == page, 120)

    dockerfile()
    app.put("index.html", "one")
    app("init")
    graph = (app.folder / "graph.yaml").read_text().replace("app.local", f"{app.namespace}.local")
    app.put(
        "graph.yaml", graph := f"{graph}      name: {app.namespace}\n      termination_grace: 0\n"
    )
    log = tmp_path / "dev.log"
    with log.open("w") as output:
        dev = subprocess.Popen(
            [COMMAND, "dev"],
            cwd=app.folder,
            stdout=output,
            stderr=output,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
        )
    try:
        prints(f"web: http://{app.namespace}.localhost:")
        serves("one")
        prints("web | ")
        dockerfile("RUN exit 3")
        prints("RUN exit 3\n    ")
        app.put("graph.yaml", graph.replace("ports:", "prots:"))
        prints("Did you mean 'ports'?")
        dockerfile()
        app.put("index.html", "two")
        app.put("graph.yaml", graph)
        serves("two")
        dev.send_signal(signal.SIGINT)
        assert dev.wait(30) == 130
    finally:
        dev.kill()
    serves("two")
    app.destroy("--sandbox")


@pytest.mark.node
def test_exec_runs_locally_and_in_a_pod_with_the_workloads_variables(app, monkeypatch):
    monkeypatch.setenv("GIVEN", "hunter22")
    env = {
        "DATABASE": {"connection": "orders"},
        "API": {"service": "api", "value": "url"},
        "WRITTEN": "http://api:8080/",
        "DERIVED": "$(API)/index.html",
        "TOKEN": {"env": "GIVEN"},
        "PRICE": "$$5",
        "GREETING": "web",
    }
    wires = {"connections": ["orders"], "services": ["api"], "config": ["settings"]}
    env_from = [{"config": "settings", "prefix": "APP_"}]
    app.write(
        db=placed("postgres.server"),
        orders=instance("postgres.database", {"server": "db"}),
        settings=placed("k8s.config-map", data={"MODE": "quick"}),
        api=web("api", service={}),
        web=web(inputs=wires, env=env, env_from=env_from, service={}),
    ).run()
    local = app("exec", "web", "--", sys.executable, "-c", PROBE, status=7)
    assert local.out == "orders\napi api api\nquick hunter22 $5\n"
    assert "terminal" in app("exec", "orders", "--", "true", status=2).err

    # The one-off pod serves nothing, so a request that the Service sent there would fail.
    script = 'cat; for n in 1 2 3 4 5 6; do wget -qO- web:8080; done; echo "$TOKEN"; exit 5'
    remote = app("exec", "web", "--in-cluster", "--", "sh", "-c", script, status=5, stdin="in\n")
    assert remote.out == "in\n" + "web\n" * 6 + "hunter22\n"
    eventually(lambda: app.names("jobs") == [])
