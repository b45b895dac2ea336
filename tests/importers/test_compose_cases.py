"""What an import makes of particular Compose files."""

import re
from typing import NamedTuple

import pytest
import yaml

from tests.support.project import stackwire

LOGIN = {"POSTGRES_USER": "flow", "POSTGRES_PASSWORD": "hunter22"}
DB = {"image": "postgres:18", "environment": LOGIN}
CLIENT = {"DB_HOST": "db", "DB_USER": "flow", "DB_PASSWORD": "hunter22"}


class Imported(NamedTuple):
    said: str
    instances: dict
    everything: bytes

    @property
    def app(self):
        return self.instances["app"]["args"]


@pytest.fixture
def imported(project, tmp_path):
    def run(app, dot_env="", sections=None, files=None, **others):
        services = {"app": {"image": "a:1"} | app} | others
        project.put("compose.yaml", {"services": services} | (sections or {}))
        project.put(".env", dot_env)
        for name, text in (files or {}).items():
            project.put(name, text)
        out = tmp_path / "out"
        said = stackwire("import", project.folder, "-o", out).out
        if "will not work" not in said:
            stackwire("check", out)
        files = (file.read_bytes() for file in out.rglob("*") if file.is_file())
        instances = yaml.safe_load((out / "graph.yaml").read_text())["instances"]
        return Imported(said, instances, b"".join(files) + said.encode())

    return run


def test_a_secret_is_in_clear_nowhere(imported):
    app = {
        "command": "serve --token=${API_TOKEN} --n=${NEXT_TOKEN:?} ftp://me:hunter22@far/ $$(ID)",
        "healthcheck": {"test": ["CMD", "probe", "${API_TOKEN}"]},
        "environment": {
            "JAVA_OPTS": "-Dt=${API_TOKEN}",
            "SLACK_WEBHOOK_URL": "https://hooks.example.com/hunter22",
            "PASSWORD_MIN_LENGTH": "12",
        },
        "configs": ["settings"],
    }
    configs = {"configs": {"settings": {"content": "key: ${API_TOKEN}"}}}
    app["environment"]["EMPTY_TOKEN"] = "${EMPTY_TOKEN}"
    result = imported(app, "API_TOKEN=hunter22\n", configs)
    assert b"hunter22" not in result.everything
    assert result.app["args"] == [
        "serve",
        "--token=$(SECRET_API_TOKEN)",
        "--n=$(NEXT_TOKEN)",
        "ftp://me:$(SECRET_API_TOKEN)@far/",
        "$$(ID)",
    ]
    assert result.app["env"]["PASSWORD_MIN_LENGTH"] == "12"
    assert result.instances["settings"]["unit"] == "k8s.secret"
    assert "Run `stackwire secret set NEXT_TOKEN`" in result.said


def test_a_plain_database_becomes_a_server_if_every_client_can_use_its_connection(imported):
    result = imported({"environment": CLIENT | {"DB_NAME": "flow"}}, db=DB)
    assert result.instances["db"]["unit"] == "postgres.server"
    assert result.app["env"] == {
        "DB_HOST": {"connection": "db", "value": "host"},
        "DB_USER": {"connection": "db", "value": "user"},
        "DB_PASSWORD": {"connection": "db", "value": "password"},
        "DB_NAME": "flow",
    }


@pytest.mark.parametrize(
    ("app", "db"),
    [
        ({"environment": {"STORE_SEEDS": "db", "STORE_PWD": "hunter22"}}, {}),
        ({"environment": {"DSN": "flow:hunter22@tcp(db:5432)/flow"}}, {}),
        ({"environment": {"DB_HOST": "db"}}, {}),
        ({"depends_on": ["db"]}, {}),
        ({"environment": CLIENT, "command": "psql -h db"}, {}),
        ({"environment": CLIENT}, {"environment": LOGIN | {"PGPORT": "5433"}}),
        ({"environment": CLIENT}, {"environment": LOGIN | {"POSTGRES_INITDB_ARGS": "-k"}}),
        ({"environment": CLIENT}, {"command": "postgres -c wal_level=logical"}),
        ({"environment": CLIENT}, {"image": "postgres:12"}),
    ],
)
def test_any_other_database_stays_a_workload_with_its_password_and_a_volume(imported, app, db):
    result = imported(app, db=DB | db)
    server = result.instances["db"]
    assert server["unit"] == "k8s.workload"
    assert server["args"]["env"].keys() == (DB | db)["environment"].keys()
    assert result.instances[server["inputs"]["volumes"][0]]["unit"] == "k8s.volume"
    assert b"hunter22" not in result.everything


def test_bind_mounts_become_volumes_and_config_maps(imported):
    volumes = ["./data:/var/lib/mysql", "/cache", "./my.cnf:/etc/my.cnf", "./conf:/etc/app:ro"]
    files = {"my.cnf": "[mysqld]", "conf/a.ini": "a", "conf/deep/b.ini": "b"}
    result = imported({"volumes": volumes, "user": "1000:50"}, files=files)
    assert result.app["mounts"] == {
        "/var/lib/mysql": {"source": "data", "copy_from": "image"},
        "/cache": {"source": "app-cache", "copy_from": "image"},
        "/etc/my.cnf": {"source": "my-cnf", "sub_path": "my.cnf"},
        "/etc/app": "conf",
    }
    assert {result.instances[name]["unit"] for name in ("data", "app-cache")} == {"k8s.volume"}
    assert result.app["volumes"]["conf"]["items"].keys() == {"a.ini", "deep/b.ini"}
    assert result.app["pod_security"]["fs_group"] == 50


def test_what_the_graph_cannot_work_without_is_said_first(imported):
    volumes = ["/var/run/docker.sock:/var/run/docker.sock", "./gone.yml:/etc/gone.yml"]
    heading, socket, file, *_ = imported({"volumes": volumes}).said.splitlines()
    assert "will not work" in heading
    assert "docker.sock" in socket
    assert "./gone.yml does not exist" in file


def test_a_variable_without_a_value_is_unset_or_empty_as_in_compose(imported):
    result = imported({"environment": ["LOG_LEVEL", "SMTP_PASSWORD", "MODE=${MODE}"]})
    assert result.app["env"] == {"MODE": ""}
    assert re.search("empty .*: MODE", result.said)


def test_a_shared_network_makes_a_sidecar_and_a_one_shot_service_a_job(imported):
    back = {"image": "b:1", "network_mode": "service:app"}
    seed = {"image": "c:1", "restart": "on-failure"}
    result = imported({}, back=back, seed=seed)
    assert result.app["containers"]["back"]["image"] == "b:1"
    assert result.instances["seed"]["args"]["kind"] == "Job"


def test_includes_resets_and_env_files_are_read_as_compose_reads_them(imported):
    files = {
        "more/compose.yaml": "services: {more: {image: 'm:1'}}",
        "compose.override.yaml": "services: {app: {ports: !reset []}}",
        "app.env": 'MODE: fast\nQUOTED="a\\nb" # comment\n',
    }
    sections = {"include": ["more/compose.yaml"]}
    result = imported({"ports": ["80:80"], "env_file": "app.env"}, "", sections, files)
    assert result.instances["more"]["args"]["image"] == "m:1"
    assert result.app["env"] == {"MODE": "fast", "QUOTED": "a\nb"}
    assert "ports" not in result.app


def test_coolify_variables_become_generated_secrets_and_routes(imported):
    environment = [
        "SERVICE_FQDN_APP_3000",
        "BASE=${SERVICE_URL_APP}/x",
        "KEY=${SERVICE_HEX_64_KEY}",
        "DSN=${SERVICE_USER_DB}:${SERVICE_PASSWORD_DB}@far",
    ]
    inline = {"type": "bind", "source": "./a.conf", "target": "/a.conf", "content": "inline text"}
    result = imported({"environment": environment, "volumes": [inline], "exclude_from_hc": True})
    assert result.instances["generated"]["args"]["generated"] == {
        "SERVICE_HEX_64_KEY": {"length": 64, "format": "hex"},
        "SERVICE_USER_DB": 16,
        "SERVICE_PASSWORD_DB": 32,
    }
    assert result.app["env"]["DSN"] == "$(SERVICE_USER_DB):$(SERVICE_PASSWORD_DB)@far"
    assert result.app["env"]["BASE"] == "${{ vars.scheme }}://app.${{ vars.domain }}/x"
    route = {"hosts": ["app.${{ vars.domain }}"], "port": 3000}
    assert result.instances["app-route"]["args"] == route
    assert b"inline text" in result.everything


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
    assert re.search("api_v1: .*host name.*api-v1", result.said)


def test_nothing_is_dropped_in_silence(imported, project):
    (project.folder / "store.jks").write_bytes(b"\xfe\xed\xfe\xed")
    app = {
        "entrypoint": "",
        "command": ["once"],
        "restart": "no",
        "secrets": ["store"],
        "volumes": [
            {"type": "volume", "source": "old", "target": "/data", "volume": {"subpath": "mine"}}
        ],
        "deploy": {
            "mode": "global",
            "resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}},
        },
    }
    sections = {"volumes": {"old": {"external": True}}, "secrets": {"store": {"file": "store.jks"}}}
    result = imported(app, sections=sections)
    assert result.app["command"] == ["once"]
    assert result.app["mounts"]["/data"] == {
        "source": "old",
        "sub_path": "mine",
        "copy_from": "image",
    }
    assert result.instances["store"]["args"] == {"base64": {"store": {"secret": "store"}}}
    for words in ("`deploy.mode`", "reservations.devices`", "`external`", "`kind: Job`"):
        assert words in result.said


@pytest.mark.parametrize(
    ("service", "words"),
    [
        ({"ports": ["eighty"]}, "eighty"),
        ({"expose": ["${PORT:?}"]}, "is not a port"),
        ({"depends_on": ["gone"]}, "'gone'"),
        ({"env_file": "gone.env"}, "gone.env"),
        ({"imag": "a"}, "imag"),
    ],
)
def test_a_wrong_setting_is_named(project, tmp_path, service, words):
    project.put("compose.yaml", {"services": {"app": {"image": "a:1"} | service}})
    assert words in stackwire("import", project.folder, "-o", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_a_name_is_changed_only_where_it_is_a_host(imported):
    command = "gunicorn my_app:app -Q my_app --host my_app --url=http://my_app"
    environment = {"FLASK_APP": "my_app", "BACKEND": "my_app", "S3": "http://s3.example.test"}
    aliased = {"image": "b:1", "networks": {"default": {"aliases": ["s3.example.test"]}}}
    result = imported({"command": command, "environment": environment}, my_app=aliased)
    assert " ".join(result.app["args"]) == (
        "gunicorn my_app:app -Q my_app --host my-app --url=http://my-app"
    )
    assert result.app["env"] == environment | {"BACKEND": "my-app"}
    assert "s3.example.test does not resolve" in result.said.splitlines()[1]


@pytest.mark.parametrize(
    "script",
    [
        "CREATE USER app WITH PASSWORD 'hunter22';",
        "create user app identified by 'hunter22';",
        "db.createUser({user:'a', pwd:'hunter22'})",
    ],
)
def test_a_password_in_a_mounted_script_is_a_secret(imported, script):
    result = imported({"volumes": ["./init.sql:/init.sql"]}, files={"init.sql": script})
    assert b"hunter22" not in result.everything


@pytest.mark.parametrize(("copied", "is_mounted"), [(".", False), ("addons", False), ("a", True)])
def test_source_code_is_left_out_only_if_the_image_has_it(imported, copied, is_mounted):
    files = {"Dockerfile": f"FROM a\nCOPY --chown=1 {copied} /x", "addons/a.py": "1", "a": ""}
    result = imported({"build": ".", "volumes": ["./addons:/addons:ro"]}, files=files)
    assert ("mounts" in result.app) == is_mounted


def test_defaults_and_the_projects_name_are_those_of_compose(imported):
    environment = {"WHO": "${SERVICE_USER:-admin}", "NAME": "${COMPOSE_PROJECT_NAME}"}
    result = imported({"environment": environment}, sections={"name": "shop"})
    assert result.app["env"] == {"WHO": "admin", "NAME": "shop"}


def test_a_database_keeps_its_login_if_built_code_may_know_it(imported):
    result = imported({"environment": CLIENT}, db=DB, worker={"build": "."})
    assert result.instances["db"]["unit"] == "k8s.workload"


def test_pods_that_share_a_volume_share_a_node_and_a_script_is_a_job(imported):
    shared = {"volumes": ["./data:/data"]}
    script = {"image": "b:1", "entrypoint": "sh -c 'touch /data/a; exit 0'"} | shared
    result = imported(shared | {"ports": ["9229", "3000"]}, files={}, other=script)
    other = result.instances["other"]["args"]
    assert (other["kind"], result.app["ports"]) == ("Job", [3000, 9229])
    [term] = other["scheduling"]["affinity"]["podAffinity"].popitem()[1]
    assert term["labelSelector"]["matchLabels"] == result.app["pod_labels"] == other["pod_labels"]


def test_a_mount_that_is_only_read_is_never_silently_empty(imported):
    volumes = ["/var/log/nginx:/logs:ro", "/no/media:/media:ro", "./key:/root/.ssh/id:ro"]
    result = imported({"volumes": volumes}, files={"key": "text"})
    assert "/no/media has no files" in result.said.splitlines()[1]
    assert {"host_path": "/var/log/nginx"} in result.app["volumes"].values()
    assert result.app["volumes"]["key"]["mode"] == "0600"


def test_a_coolify_route_and_default_hold_although_other_services_use_them(imported):
    api = {"image": "a:1", "environment": ["PUBLIC=$SERVICE_URL_APP_8080", "DB=${NAME}"]}
    result = imported({"environment": ["SERVICE_URL_APP_8080", "DB=${NAME-blog}"]}, api=api)
    assert result.instances["app-route"]["args"]["port"] == 8080
    assert "api-route" not in result.instances
    assert result.instances["api"]["args"]["env"]["DB"] == "blog"


def test_a_variable_that_is_empty_in_one_place_is_listed(imported):
    result = imported({"environment": ["A=${NAME}", "B=${NAME-blog}"]})
    assert result.app["env"] == {"A": "", "B": "blog"}
    assert "does not set them: NAME" in result.said


@pytest.mark.parametrize("more", [{"profiles": ["setup"]}, {}])
def test_a_service_that_exits_is_no_sidecar(imported, more):
    result = imported({}, setup={"image": "b:1", "network_mode": "service:app"} | more)
    assert "containers" not in result.app
    assert result.instances["setup"]["args"]["kind"] == "Job"


def test_a_renamed_host_that_no_setting_names_is_reported_first(imported):
    result = imported({"depends_on": ["event_store"]}, event_store={"image": "b:1"})
    assert re.search(
        "(?s)will not work.*event_store, whose host name is now event-store", result.said
    )


def test_a_derived_image_of_postgres_gets_a_volume(imported):
    result = imported({"image": "pgvector/pgvector:pg16"})
    assert list(result.app["mounts"]) == ["/var/lib/postgresql/data"]


def test_an_env_file_is_read_in_any_locale_and_with_any_line_ends(imported, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    result = imported({"environment": ["CITY=$CITY"]}, dot_env="# A comment\rCITY=Köln\r")
    assert result.app["env"] == {"CITY": "Köln"}
