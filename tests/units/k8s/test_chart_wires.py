"""A chart takes wires, nulls and new CRDs, and its objects are tried on the server."""

import json

import pytest
import yaml

from harness.polling import eventually
from tests.support.charts import DEPLOYMENT, put_chart
from tests.support.project import crd, instance, manifest, placed, raw, web
from tests.support.stores import FORMAT_2
from tests.units.kit.test_helm_release import helm

heavy = pytest.mark.heavy("helm")

ALL_VALUES = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Chart.Name }} }
data: {values: {{ toJson .Values | quote }} }
"""
FROM_SECRET = """
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: {{ .Values.existingSecret }}, key: pw}}
"""


def chart(wires=None, **args):
    return placed("k8s.helm-release", wires, path="blog", **args)


def test_nulls_give_the_values_that_helm_gives(spare_app):
    app = spare_app
    files = {
        "Chart.yaml": "{apiVersion: v2, name: top, version: 1.0.0}",
        "values.yaml": "{probe: {http: 1, delay: 2}, word: a, global: {x: 1, y: 2}, list: [1]}",
        "templates/values.yaml": ALL_VALUES,
        "charts/sub/Chart.yaml": "{apiVersion: v2, name: sub, version: 1.0.0}",
        "charts/sub/values.yaml": "{port: 1, limits: {cpu: 1}}",
        "charts/sub/templates/values.yaml": ALL_VALUES,
    }
    for name, text in files.items():
        app.put(f"blog/{name}", text)
    app.put("given.yaml", "word:\nsub: {limits: null}\nlist: [{a: null}]\n")
    values = {"probe": {"http": None, "tcp": 3}, "unknown": None, "global": {"x": None}}
    app.put("values.json", values)
    app.write(demo=chart(values=values, values_files=["given.yaml"])).run()

    flags = (f"--values={app.folder / name}" for name in ("given.yaml", "values.json"))
    expected = yaml.safe_load_all(helm(app, "template", app.folder / "blog", *flags))
    for each in expected:
        live = app.get("configmap", each["metadata"]["name"])
        assert json.loads(live["data"]["values"]) == json.loads(each["data"]["values"])
    assert app.preview().changed == {}

    app.write(demo=chart()).run()
    assert json.loads(app.get("configmap", "top")["data"]["values"])["word"] == "a"


def test_a_null_stays_in_a_free_form_field_of_a_custom_resource(spare_app):
    app = spare_app
    group = f"{app.namespace}.test"
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {"values": free, "note": {"type": "string"}, "more": {"type": "object"}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}

    def deployed(**values):
        spec = {"values": values, "note": None, "more": None}
        app.put("thing.json", manifest(f"{group}/v1", "Thing", "it", spec=spec))
        things = raw(crd(group, "Thing", schema), files=["thing.json"], holds_data=False)
        app.write(things=things).run()
        return app.get(f"things.{group}", "it")["spec"]

    values = {"limits": None, "list": [{"a": None, "b": 1}]}
    assert deployed(**values) == {"values": values}
    assert app.preview().changed == {}
    assert deployed(**values, size=2) == {"values": values | {"size": 2}}
    assert deployed(list=[{"b": 1}], size=2) == {"values": {"list": [{"b": 1}], "size": 2}}
    app.destroy()


@pytest.mark.node
def test_the_pods_get_a_connections_secret_and_restart_when_it_changes(app):
    def deployed(password):
        app.put("password", password)
        login = {"host": "db.test", "user": "me", "password": {"file": "password"}, "tls": False}
        app.write(
            FORMAT_2,
            db=instance("valkey.existing-server", **login),
            demo=chart(
                {"connections": ["db"]},
                values={"existingSecret": "<connection:db>"},
                connection_keys={"db": {"pw": "password"}},
            ),
        ).run()
        return app.kubectl("exec", "deployment/demo-blog", "--", "sh", "-c", "echo $PASSWORD")

    put_chart(app)
    server = app.folder / "blog/templates/server.yaml"
    server.write_text(server.read_text().partition(DEPLOYMENT.splitlines()[-1])[0])
    server.write_text(f"{server.read_text()}          env:{FROM_SECRET}")
    assert deployed("first-password").strip() == "first-password"
    assert app.preview().changed == {}
    eventually(lambda: deployed("second-password").strip() == "second-password")
    assert app.holding("second-password") == []
    assert app.preview().changed == {}


@heavy
def test_a_new_secret_value_restarts_the_pods(spare_app):
    def pods(password):
        app.put("password", password)
        app.write(demo=chart(secret_values={"page.password": {"file": "password"}})).run()
        return app.get("deployment", "demo-blog")["spec"]["template"]

    put_chart(app := spare_app)
    first = pods("first-password")
    assert "annotations" not in first["metadata"]
    second = pods("second-password")
    assert first != second == pods("second-password") != pods("first-password")


@pytest.mark.heavy("policies")
def test_wires_and_expressions_open_the_policies_of_an_isolated_namespace(policed_app):
    def reaches(caller, callee):
        script = f"nc -w 2 {callee} -e true; echo $?"
        words = ["exec", f"-n{space}", f"deployment/{caller}", "--", "sh", "-c", script]
        return app.cluster.kubectl(*words).strip() == "0"

    put_chart(app := policed_app)
    space = f"{app.namespace}-isolated"
    here = {"namespace": "space"}
    app.write(
        FORMAT_2,
        space=placed("k8s.namespace", name=space, isolated=True),
        **{name: web(inputs=here, service={}) for name in ("wired", "read", "other")},
        demo=instance(
            "k8s.helm-release",
            here | {"services": ["wired"]},
            path="blog",
            values={"page": {"greeting": "${{ from.read.service.url }}"}},
        ),
        client=web("${{ from.read.service.url }}", inputs=here),
    ).run()
    eventually(lambda: not reaches("demo-blog", "other 8080"), 60)
    eventually(lambda: reaches("demo-blog", "wired 8080") and reaches("demo-blog", "read 8080"), 60)
    assert (reaches("client", "read 8080"), reaches("client", "wired 8080")) == (True, False)
    app.destroy()


@heavy
def test_a_preview_tries_the_objects_on_the_server(spare_app):
    put_chart(app := spare_app)
    refused = app.write(demo=chart(values={"replicas": -1})).run(status=1)
    assert "spec.replicas: Invalid value" in refused.steps["demo"]["reason"]
    assert app.names() == []


@heavy
def test_crds_are_upgraded_unless_a_stored_version_would_go(spare_app):
    def run(*versions, status=0):
        app.put("blog/crds/thing.json", crd(group, "Thing", versions=versions))
        return app.write(demo=chart()).run(status=status).steps["demo"]

    def served():
        return [each["name"] for each in app.get("crd", f"things.{group}")["spec"]["versions"]]

    put_chart(app := spare_app)
    group = f"{app.namespace}.test"
    run("v1")
    app.put("blog/crds/thing.json", crd(group, "Thing", versions=("v1", "v2")))
    assert "upgrades CustomResourceDefinition" in str(app.preview().steps["demo"]["warnings"])
    assert served() == ["v1"]
    run("v1", "v2")
    assert served() == ["v1", "v2"]
    assert "drops v1" in run("v2", status=1)["reason"]
    assert served() == ["v1", "v2"]


@heavy
def test_a_chart_can_bring_routing_crds(own_app):
    put_chart(app := own_app)
    app.put("blog/crds/middleware.json", crd("traefik.io", "Middleware", versions=["v1alpha1"]))
    compress = placed("traefik.middleware", {"after": ["demo"]}, compress=True)
    app.write(demo=chart(), compress=compress).run()
    assert app.names("middlewares") == ["compress"]
    assert app.preview().changed == {}


@pytest.mark.cluster
def test_unusual_values_and_kinds_render_and_wrong_connection_names_are_refused(project):
    def write(wires=None, **args):
        server = instance(
            "valkey.existing-server", host="cache.example.com", password={"env": "HOME"}
        )
        cluster = instance("k8s.existing-cluster")
        return project.write(cluster=cluster, db=server, demo=chart(wires, **args))

    project.put("blog/Chart.yaml", "{apiVersion: v2, name: top, version: 1.0.0}")
    project.put("blog/templates/values.yaml", ALL_VALUES)
    project.put("blog/templates/job.yaml", manifest("example.com/v1", "Job", "it", spec={}))
    rendered = yaml.safe_load_all(write(values={"a": "🙂"})("render").out)
    assert {"values": '{"a":"🙂"}'} in [each.get("data") for each in rendered]

    project.put("given.yaml", "secret: <connection:bd>")
    write({"connections": ["db"]}, values_files=["given.yaml"])
    assert "no wire named 'bd'" in project("render", status=1).err
    write({"connections": {"my_db": "db", "my-db": "db"}})
    assert "the same Secret" in project("check", status=2).err
