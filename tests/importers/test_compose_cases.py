"""What an import makes of particular Compose files."""

import re
from typing import NamedTuple

import pytest
import yaml

from tests.support.project import stackwire

DB = {"image": "postgres:18", "environment": {"POSTGRES_PASSWORD": "p", "POSTGRES_DB": "shop"}}


class Imported(NamedTuple):
    said: str
    instances: dict
    everything: bytes

    @property
    def app(self):
        return self.instances["app"]["args"]


@pytest.fixture
def imported(project, tmp_path):
    def run(app, dot_env="", sections=None, **others):
        services = {"app": {"image": "a:1"} | app} | others
        project.put("compose.yaml", {"services": services} | (sections or {}))
        project.put(".env", dot_env)
        out = tmp_path / "out"
        said = stackwire("import", project.folder, "-o", out).out
        stackwire("check", out)
        files = (file.read_bytes() for file in out.rglob("*") if file.is_file())
        instances = yaml.safe_load((out / "graph.yaml").read_text())["instances"]
        return Imported(said, instances, b"".join(files) + said.encode())

    return run


def test_a_secret_is_in_clear_nowhere(imported):
    app = {
        "command": "serve --token=${API_TOKEN} --next=${NEXT_TOKEN} ftp://me:hunter22@far/ $$(ID)",
        "healthcheck": {"test": ["CMD", "probe", "${API_TOKEN}"]},
        "environment": {
            "JAVA_OPTS": "-Dt=${API_TOKEN}",
            "SLACK_WEBHOOK_URL": "https://hooks.example.com/hunter22",
            "PASSWORD_MIN_LENGTH": "12",
        },
        "configs": ["settings"],
    }
    configs = {"configs": {"settings": {"content": "key: ${API_TOKEN}"}}}
    result = imported(app, "API_TOKEN=hunter22\n", configs)
    assert b"hunter22" not in result.everything
    assert result.app["args"] == [
        "serve",
        "--token=$(API_TOKEN)",
        "--next=$(NEXT_TOKEN)",
        "$(SECRET_URL)",
        "$$(ID)",
    ]
    assert result.app["env"]["PASSWORD_MIN_LENGTH"] == "12"
    assert result.instances["settings"]["unit"] == "k8s.secret"
    assert "Run `stackwire secret set app.NEXT_TOKEN`" in result.said


def test_a_command_takes_a_servers_url_from_its_connection(imported):
    result = imported({"command": "sh -c 'migrate postgresql://u:p@db/shop; psql -h db'"}, db=DB)
    assert result.app["args"][-1] == "migrate $(DB_URL); psql -h db"
    assert result.app["env"] == {"DB_URL": {"connection": "shop"}}
    assert re.search("app: .* db, .*new credentials", result.said)


def test_only_a_servers_own_variables_lead_to_it_and_each_to_its_database(imported):
    environment = {
        "DB_HOST": "db",
        "DB_NAME": "other",
        "DB_PASSWORD": "",
        "POSTGRES_PASSWORD": "p",
        "SPRING_DATASOURCE_URL": "jdbc:postgresql://db/third",
        "SPRING_DATASOURCE_USERNAME": "postgres",
        "ADMIN_PASSWORD": "p",
        "MAIL_USERNAME": "root",
        "REDIS_HOST": "cache",
        "REDIS_PASSWORD": "q",
        "REDIS_DB": "2",
    }
    cache = {"image": "redis", "command": "redis-server --requirepass q"}
    env = imported({"environment": environment}, db=DB, cache=cache).app["env"]
    connected = {name: value["connection"] for name, value in env.items() if "connection" in value}
    assert connected == {
        **dict.fromkeys(["DB_HOST", "DB_NAME", "DB_PASSWORD", "POSTGRES_PASSWORD"], "other"),
        **dict.fromkeys(["SPRING_DATASOURCE_URL", "SPRING_DATASOURCE_USERNAME"], "third"),
        **dict.fromkeys(["REDIS_HOST", "REDIS_PASSWORD"], "cache"),
    }


@pytest.mark.parametrize(
    ("service", "unit", "version"),
    [
        ({"image": "postgres:17", "command": "sh -c 'pg_dump -U postgres'"}, "k8s.workload", None),
        ({"image": "postgres:17", "command": "postgres -c fsync=off"}, "postgres.server", "17"),
        ({"image": "mysql:8.0", "command": "--skip-log-bin"}, "mysql.server", "8.0"),
        ({"image": "mysql:5.7"}, "mysql.server", None),
    ],
)
def test_a_servers_image_is_a_server_unless_it_runs_a_client(imported, service, unit, version):
    body = imported({}, other=service).instances["other"]
    assert (body["unit"], body.get("args", {}).get("version")) == (unit, version)


def test_hosts_in_configs_are_renamed_wired_and_opened(imported):
    content = "proxy_pass http://api_v1:8080;\nmirror http://api_v1/;\n"
    result = imported(
        {"configs": ["site"], "command": "wait-for api_v1 8080"},
        sections={"configs": {"site": {"content": content}}},
        api_v1={"image": "a:1"},
    )
    assert content.replace("api_v1", "api-v1").encode() in result.everything
    assert result.instances["app"]["inputs"]["services"] == ["api-v1"]
    assert result.instances["api-v1"]["args"]["ports"] == [8080, 80]
    assert re.search("app: .*api_v1.*host name.*api-v1", result.said)


def test_nothing_is_dropped_in_silence(imported, project):
    (project.folder / "store.jks").write_bytes(b"\xfe\xed\xfe\xed")
    app = {
        "entrypoint": "",
        "command": ["once"],
        "restart": "no",
        "secrets": ["store"],
        "volumes": [{"source": "old", "target": "/data", "volume": {"subpath": "mine"}}],
        "deploy": {"mode": "global", "resources": {"reservations": {"devices": [{"count": 1}]}}},
    }
    sections = {"volumes": {"old": {"external": True}}, "secrets": {"store": {"file": "store.jks"}}}
    result = imported(app, sections=sections)
    assert result.app["command"] == ["once"]
    assert result.app["mounts"]["/data"] == {"source": "old", "sub_path": "mine"}
    assert result.instances["store"]["args"] == {"base64": {"store": {"secret": "store"}}}
    for words in ("`deploy.mode`", "reservations.devices`", "`external`", "`kind: Job`"):
        assert words in result.said


@pytest.mark.parametrize(
    ("port", "words"), [("${PORT}", "which `.env` does not set"), ("1-999", "1 to 100 ports")]
)
def test_a_port_that_cannot_be_taken_is_named(project, tmp_path, port, words):
    project.put("compose.yaml", {"services": {"app": {"image": "a:1", "ports": [port]}}})
    assert words in stackwire("import", project.folder, "-o", tmp_path / "out", status=2).err
