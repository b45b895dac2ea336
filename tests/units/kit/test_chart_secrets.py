"""A secret can go anywhere in a chart's values, and a plain value is secret by where it goes."""

import json
from base64 import b64decode, b64encode
from contextlib import nullcontext
from urllib.parse import quote

import pytest
import yaml

from harness import servers as backends
from stackwire_units.kit.k8s.sensitive import sensitive_values
from tests.support.project import manifest, placed
from tests.support.providers import FORMAT_2, add, write

CLUSTER = {"unit": "k8s.existing-cluster"}
DEFAULTS = """
grafana.ini: {database: {password: ""}}
env: [{name: FIRST, value: ""}]
pin: 1234
tls: {secret: ""}
labels: {}
key: {}
"""
DUMP = """
{apiVersion: v1, kind: Secret, metadata: {name: all}, data: {all: {{ toJson .Values | b64enc }} }}
"""
LOGIN = """
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  url: "postgres://app:{{ urlquery .Values.db.first }}@{{ .Values.db.host }}:{{ .Values.db.port }}"
  hashed: {{ sha256sum .Values.adminPassword }}
data:
  inline: {{ b64enc (index .Values.items 0) }}
  declared: {{ b64enc .Values.declared }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {host: {{ .Values.db.host }}, size: "{{ .Values.size }}"}
"""
SECRET = {"env": "PASSWORD"}


def put_chart(project, template, defaults="{}"):
    project.put("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}")
    project.put("chart/values.yaml", defaults)
    project.put("chart/templates/all.yaml", template)


def seen_by_helm(project, *flags):
    shown = project("render", "--show-secrets", *flags, env={"PASSWORD": "hunter22"})
    [secret] = filter(None, yaml.safe_load_all(shown.out))
    return json.loads(b64decode(secret["data"]["all"]))


@pytest.mark.cluster
class TestPlaces:
    """They need Helm, and no cluster."""

    def test_secret_values_reach_list_items_and_keys_with_dots(self, project):
        put_chart(project, DUMP, DEFAULTS)
        paths = [
            "grafana.ini.database.password",
            "env[0].value",
            "env.1.value",
            "users.0.password",
            r"labels.example\.com/a",
            'labels["example.com/b"]',
            "new[0]",
        ]
        values = {"users": [{"name": "me"}]}
        release = placed(
            "k8s.helm-release",
            path="chart",
            values=values,
            secret_values={path: dict(SECRET) for path in paths},
        )
        assert seen_by_helm(project.write(cluster=CLUSTER, demo=release)) == yaml.safe_load(
            DEFAULTS
        ) | {
            "grafana.ini": {"database": {"password": "hunter22"}},
            "env": [{"name": "FIRST", "value": "hunter22"}, {"value": "hunter22"}],
            "users": [{"name": "me", "password": "hunter22"}],
            "labels": {"example.com/a": "hunter22", "example.com/b": "hunter22"},
            "new": ["hunter22"],
        }

    @pytest.mark.parametrize(
        "path",
        ["a..b", "labels.example.com/a", "a[x]", "[0]", "users[3].password", "users.password"],
    )
    def test_a_path_that_leads_nowhere_is_an_error_from_check(self, project, path):
        put_chart(project, DUMP)
        args = {"values": {"users": [{"name": "me"}]}, "secret_values": {path: SECRET}}
        project.write(cluster=CLUSTER, demo=placed("k8s.helm-release", path="chart", **args))
        assert "secret_values" in project("check", status=2).err

    def test_a_charts_unit_takes_a_secret_anywhere_and_keeps_maps_that_are_none(self, project):
        put_chart(project, DUMP, DEFAULTS)
        add(project, "chart", "chart")

        def values(secret):
            return {
                "grafana.ini": {"database": {"password": secret}},
                "env": [{"name": "A", "value": secret}, secret],
                "pin": secret,
                "key": secret,
                "unknown": {"a.b": [[secret]]},
                "tls": {"secret": "a-name"},
                "labels": {"env": "prod"},
                "volume": "MAP",
            }

        write(project, cluster=CLUSTER, demo=placed("chart.demo", values=values(SECRET)))
        text = (project.folder / "graph.yaml").read_text()
        project.put("graph.yaml", text.replace("MAP", "!!map {secret: a-name}"))
        assert seen_by_helm(project) == values("hunter22") | {"volume": {"secret": "a-name"}}

    def test_an_environment_replaces_one_kind_of_secret_by_another(self, project):
        put_chart(project, DUMP)
        add(project, "chart", "chart")
        prod = {"instances": {"demo": {"args": {"values": {"key": SECRET}}}}}
        demo = placed("chart.demo", values={"key": {"secret": "stored"}})
        write(project, {"environments": {"prod": prod}}, cluster=CLUSTER, demo=demo)
        assert seen_by_helm(project, "--env=prod") == {"key": "hunter22"}


def test_what_goes_into_a_secret_is_sensitive_unless_it_is_an_address_or_a_name():
    login = b64encode(b"me:in-base64").decode()
    texts = {"url": "db://shop:a%2Fb%20c@db.internal:5432", "auth": login, "pin": "123"}
    texts["user"] = "of-the-user"
    values = {
        "db": {"host": "db.internal", "port": 5432, "userName": "shop", "word": "a/b c"},
        "env": [{"name": "DB_HOST", "value": "db.internal"}, {"name": "X", "value": "in-base64"}],
        "passwords": {"user": "of-the-user"},
        "pin": 123,
        "replicas": 1,
        "rootPassword": "only-hashed",
        "dsn": "me:in-base64@elsewhere",
        "greeting": "hello",
    }
    assert sensitive_values(values, [manifest("v1", "Secret", "s", stringData=texts)]) == {
        "a/b c",
        "in-base64",
        "123",
        "only-hashed",
        "of-the-user",
        "me:in-base64@elsewhere",
    }


def password(way, round_):
    return f"{way}/{round_}+planted"


def plant(app, round_, top=None):
    """Write a graph that is given a password in each way. Return the variables that it needs."""
    put_chart(app, LOGIN)
    db = {"host": "db.internal", "port": 5432, "first": password("values-file", round_)}
    app.put("values.yaml", {"db": db, "adminPassword": password("hashed", round_)})
    texts = {"stringData": {"a": password("manifest", round_)}}
    data = {"data": {"b": b64encode(password("manifest-data", round_).encode()).decode()}}
    app.put("secret.yaml", manifest("v1", "Secret", "from-file", **texts, **data))
    app.put("password.txt", password("file", round_))
    env = {"A": {"env": "IN_ENV"}, "B": {"file": "password.txt"}, "C": {"secret": "stored"}}
    app.write(
        FORMAT_2 | (top or {}),
        demo=placed(
            "k8s.helm-release",
            path="chart",
            values_files=["values.yaml"],
            values={"items": [password("values", round_)], "size": round_},
            secret_values={"declared": {"env": "DECLARED"}},
        ),
        raw=placed("k8s.manifest", files=["secret.yaml"]),
        keys=placed(
            "k8s.secret",
            data={"a": {"env": "KEYS"}},
            patch={"stringData": {"b": password("patch", round_)}},
        ),
        web=placed("k8s.workload", image="busybox:stable", env=env),
    )
    app("secret set", "stored", stdin=password("stored", round_))
    return {name: password(name, round_) for name in ("IN_ENV", "DECLARED", "KEYS")}


def planted_in(texts):
    """Return the names of the texts that have a planted password, as it is or encoded."""
    ways = "values-file hashed manifest manifest-data file values patch stored IN_ENV DECLARED KEYS"
    plain = [password(way, round_) for way in ways.split() for round_ in (1, 2)]
    forms = {
        form
        for each in plain
        for form in (each, quote(each, safe=""), b64encode(each.encode()).decode().rstrip("="))
    }
    return {
        name: found for name, text in texts.items() if (found := [f for f in forms if f in text])
    }


def state_of(app):
    files = app.files().items()
    return {path: it.decode(errors="replace") for path, it in files if ".stackwire" in path.parts}


@pytest.mark.heavy("helm")
def test_a_password_given_in_any_way_is_in_no_state_log_plan_or_revision(spare_app):
    app = spare_app
    said = {}

    def say(*command, **options):
        result = app(*command, **options)
        said[len(said), *command] = result.out + result.err
        return result

    for round_ in (1, 2):
        env = plant(app, round_)
        say("status")
        say("preview", "--format=markdown", env=env)
        plan = say("preview", "--json", env=env)
        assert "rotate" not in say("run-graph", "--yes", env=env).err
        if round_ == 1:
            assert plan.fields("demo")["values.db.host"] == (None, '"db.internal"')
            assert plan.fields("demo")["data.host"] == (None, '"db.internal"')
            assert plan.fields("demo")["values.db.port"] == (None, "5432")
    assert plan.fields("demo")["values.size"] == ("1", "2")
    assert b64decode(app.get("secret", "login")["data"]["inline"]).decode() == password("values", 2)
    assert app.run(env=env).changed == {}
    assert {each["edits"] for each in app("status", "--json").steps.values()} == {""}
    assert "+     size: 2" in say("history", "--diff", "2").out
    app.kubectl("patch", "secret", "login", '--patch={"data": {"inline": "eA=="}}')
    say("drift", env=env, status=3)
    say("rollback", "--to=1", "--yes", env=env)
    assert b64decode(app.get("secret", "login")["data"]["inline"]).decode() == password("values", 1)
    assert planted_in(said | state_of(app)) == {}


@pytest.mark.heavy("release")
@pytest.mark.parametrize("backend", ["folder", "postgres"])
def test_state_of_0_2_0_is_cleaned_and_the_user_is_told_to_rotate(
    spare_app, released_0_2_0, backend
):
    app = spare_app
    with backends.postgres() if backend == "postgres" else nullcontext() as url:

        def leaks():
            ways = ("values-file", "values", "hashed", "patch")
            plain = [password(way, round_) for way in ways for round_ in (1, 2)]
            rows = [row for each in plain if url for row in backends.rows_holding(url, each)]
            return [*planted_in(state_of(app)), *rows]

        for round_ in (1, 2):
            env = plant(app, round_, {"backend": url} if url else {})
            app.run(env=env | released_0_2_0)
        assert leaks()
        said = {"history": app("history", "--diff", "2").out, "plan": app.preview(env=env).out}
        assert planted_in(said) == {}
        told = app.run(env=env).err
        assert "plain values of demo" in told
        assert "plain values of keys" in told
        assert "rotate" in told
        assert leaks() == []
        assert "sh.helm.release.v1.demo.v3" not in app.names()
        again = app.run(env=env)
        assert (again.changed, "rotate" in again.err) == ({}, False)
        app.destroy(env=env)
    assert app.names() == []
