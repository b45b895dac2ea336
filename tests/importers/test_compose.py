from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.polling import eventually
from stackwire import Invalid
from stackwire_importers.compose.importer import import_compose
from stackwire_importers.sources import Sources
from tests.importers.test_manifests import point_at_its_cluster
from tests.support.project import stackwire

COMPOSE = """
services:
  web:
    image: busybox:${TAG:-stable}
    command: sh -c 'echo "$$GREETING" > /tmp/index.html; exec httpd -f -p 8080 -h /tmp'
    ports: ["80:8080"]
    env_file: web.env
    environment:
      DATABASE_URL: postgres://app:${DB_PASSWORD}@db:5432/shop_data
      CACHE: redis://cache:6379/1
      WORKER_URL: http://the_worker:9000/jobs
      FLAG: no
    volumes: ["uploads:/data", "./site:/site:ro"]
    secrets: [licence]
    stop_grace_period: 100ms
    healthcheck: {test: "wget -qO- localhost:8080", interval: 1s}
    depends_on:
      migrate: {condition: service_completed_successfully}
      db: {condition: service_healthy}
  migrate:
    image: postgres:18-alpine
    entrypoint: [psql, -c, create table if not exists orders ()]
    environment: [PGHOST=db, PGUSER=app, "PGPASSWORD=${DB_PASSWORD}", PGDATABASE=shop_data]
  the_worker:
    image: busybox:stable
    command: [httpd, -f, -p, "9000", -h, /etc]
    stop_grace_period: 0s
    mem_limit: 64m
  db:
    image: postgres:18-alpine
    environment: {POSTGRES_USER: app, POSTGRES_PASSWORD: "${DB_PASSWORD}", POSTGRES_DB: shop_data}
    volumes: ["pg:/var/lib/postgresql"]
  cache:
    image: redis:7
volumes: {uploads: , pg: }
secrets: {licence: {file: licence.txt}}
"""


@pytest.fixture
def source(project):
    project.put("compose.yaml", COMPOSE)
    project.put(".env", "DB_PASSWORD=hunter22\n")
    project.put("web.env", "# Ours\r\nexport GREETING='hello $USER'\r\nAPI_KEY=\"opensesame\"\r\n")
    project.put("licence.txt", "licensed")
    project.put("site/motd", "welcome")
    return project


def test_services_become_workloads_servers_and_connections(source, tmp_path):
    source.put("compose.override.yaml", {"services": {"web": {"build": "."}}})
    said = stackwire("import", source.folder, "-o", tmp_path / "out").out
    graph = yaml.safe_load((tmp_path / "out/graph.yaml").read_text())
    instances = graph["instances"]
    assert instances["db"] == {"unit": "postgres.server", "args": {"version": "18"}}
    assert instances["web"]["args"]["env"] == {
        "GREETING": "hello $USER",
        "API_KEY": {"secret": "web.API_KEY"},
        "DATABASE_URL": {
            "connection": "db",
            "value": "postgres://{user}:{password}@{host}:{port}/shop_data",
        },
        "CACHE": "redis://cache:6379/1",
        "WORKER_URL": "http://the-worker:9000/jobs",
        "FLAG": "no",
    }
    assert instances["migrate"]["args"]["kind"] == "Job"
    assert instances["migrate"]["args"]["env"]["PGPASSWORD"] == {
        "connection": "db",
        "value": "password",
    }
    assert instances["web"]["inputs"]["image"] == "web-image"
    assert instances["web-image"]["args"] == {"context": f"../{source.folder.name}"}
    assert (tmp_path / "out/config/site/motd").read_text() == "welcome"
    written = (
        b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*.*")) + said.encode()
    )
    assert [word for word in (b"hunter22", b"opensesame", b"licensed") if word in written] == []
    stackwire("check", tmp_path / "out")


def test_builds_become_instances(project):
    build = {
        "context": "app",
        "dockerfile": "prod.Dockerfile",
        "target": "run",
        "args": ["MODE=fast", "UNSET", "NPM_TOKEN=hunter22"],
        "secrets": [{"source": "rc", "target": "npmrc"}],
        "ssh": ["default"],
    }
    services = {
        "web": {"build": build, "image": "shop"},
        "worker": {"image": "shop"},
        "inline": {"build": {"dockerfile_inline": "FROM busybox"}},
        "remote": {"build": "https://example.com/app.git"},
    }
    project.put("compose.yaml", {"services": services, "secrets": {"rc": {"file": ".npmrc"}}})
    said = stackwire("import", project.folder, "-o", out := project.folder / "deploy").out
    instances = yaml.safe_load((out / "graph.yaml").read_text())["instances"]
    assert instances["web-image"]["args"] == {
        "context": "../app",
        "dockerfile": "prod.Dockerfile",
        "target": "run",
        "build_args": {"MODE": "fast"},
        "secrets": {"NPM_TOKEN": {"secret": "build.NPM_TOKEN"}, "npmrc": {"file": "../.npmrc"}},
    }
    assert {instances[name]["inputs"]["image"] for name in ("web", "worker")} == {"web-image"}
    inline = instances["inline-image"]["args"]
    assert (out / inline["context"] / inline["dockerfile"]).read_text() == "FROM busybox"
    assert all(text in said for text in ("`build.ssh`", "id=NPM_TOKEN", "--var remote_image="))
    assert "hunter22" not in said + (out / "graph.yaml").read_text()


def deploy(source, app):
    stackwire("import", source.folder, "-o", app.folder)
    point_at_its_cluster(app)
    app.run()


@pytest.mark.node
@pytest.mark.heavy("import")
def test_an_imported_project_runs(source, app):
    deploy(source, app)
    script = """wget -qO- web:8080; cat /run/secrets/licence /site/motd
        (echo PING; sleep 1) | nc cache 6379; wget -qO- the-worker:9000/hostname"""
    expected = "hello $USER\nlicensedwelcome+PONG\nthe-worker-"
    assert app.inside("web", "sh", "-c", script).out.startswith(expected)
    assert "CREATE TABLE" in app("logs", "migrate").out


PASSWORD_FILE = """
services:
  db:
    image: postgres:18
    environment: {POSTGRES_DB: shop, POSTGRES_PASSWORD_FILE: /run/secrets/pw, PGPORT: 5433}
    secrets: [pw]
    healthcheck: {test: pg_isready, interval: 1s}
  client:
    image: postgres:18
    entrypoint: [sleep, "9999"]
    environment: {STORE: db}
    secrets: [pw]
    stop_grace_period: 0s
secrets: {pw: {file: pw.txt}}
"""


@pytest.mark.node
def test_a_client_logs_in_with_a_password_file_and_its_rows_outlive_the_pod(project, app):
    project.put("compose.yaml", PASSWORD_FILE)
    project.put("pw.txt", "hunter22\n")
    deploy(project, app)

    def query(sql, password="$(cat /run/secrets/pw)", status=0):
        psql = f'PGPASSWORD={password} psql -h $STORE -p 5433 -U postgres shop -Atc "$0" 2>&1'
        return app.inside("client", "sh", "-c", psql, sql, status=status).out

    query("create table orders as select 42 as id")
    assert "authentication failed" in query("select 1", "wrong", status=2)
    app.kubectl("rollout", "restart", "deployment/db")
    app.kubectl("rollout", "status", "deployment/db")
    eventually(lambda: query("select id from orders", status=None).strip() == "42")


GITEA = """
services:
  server:
    image: gitea/gitea:1.25
    volumes: ["./gitea:/data", "/etc/localtime:/etc/localtime:ro"]
    ports: ["3000:3000"]
    healthcheck: {test: "wget -qO- localhost:3000/api/healthz", interval: 1s}
  client: {image: "busybox:stable", command: [sleep, "9999"], stop_grace_period: 0s}
"""
APP_INI = "[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n"


@pytest.mark.node
@pytest.mark.heavy("import")
def test_gitea_keeps_its_data_in_what_was_a_bind_mount(project, app):
    project.put("compose.yaml", GITEA)
    project.put("gitea/gitea/conf/app.ini", APP_INI)
    deploy(project, app)
    create = "gitea admin user create --admin --username ada --password hunter22 --email a@b.test"
    app.inside("server", "su", "git", "-c", f"/usr/local/bin/{create}")
    app.kubectl("rollout", "restart", "deployment/server")
    app.kubectl("rollout", "status", "deployment/server")
    login = "wget", "-qO-", "http://ada:hunter22@server:3000/api/v1/user"
    eventually(lambda: '"login":"ada"' in app.inside("client", *login, status=None).out)


KEYS = (
    "image build command environment env_file ports volumes healthcheck depends_on secrets "
    "deploy extends user networks links tmpfs test target source file"
)
WORDS = [
    "",
    "a",
    "b",
    "postgres",
    "80:80",
    "${",
    "${X}",
    "a:/b",
    "/",
    "1s",
    "'",
    "x=http://b:1",
    "²",
]
VALUES = st.recursive(
    st.none() | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=2)
    ),
    max_leaves=5,
)
SERVICES = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=3).map(
    lambda service: {"image": "a"} | service
)


@settings(max_examples=30)
@given(SERVICES, SERVICES)
def test_any_file_gives_a_graph_or_a_message(tmp_path_factory, one, other):
    file = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    file.write_text(yaml.safe_dump({"services": {"a": one, "b": other}}))
    sources = Sources(print)
    with suppress(Invalid):
        sources.add(str(file))
        assert {"a", "b"} <= import_compose(sources, is_inlining=True).instances.keys()


@pytest.mark.parametrize("name", ["V", "PASSWORD"])
def test_variables_that_double_on_every_line_are_refused(project, name):
    doubling = (f"{name}{at + 1}=${{{name}{at}}}${{{name}{at}}}\n" for at in range(40))
    project.put(".env", f"{name}0=x\n{''.join(doubling)}")
    project.put("compose.yaml", "services: {a: {image: a}}")
    refusal = stackwire("import", "compose.yaml", "-o", "out", cwd=project.folder, status=2).err
    assert "compose.yaml: " in refusal
    assert "more than the limit" in refusal
