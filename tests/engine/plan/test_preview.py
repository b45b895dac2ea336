import re

import pytest

from tests.support.project import instance, note, web


def hello(service=None, **args):
    return {
        "web": web(**{"replicas": 0} | args),
        "svc": instance("k8s.service", {"workload": "web"}, **service or {}),
        "site": instance("k8s.http-route", {"service": "svc"}, hosts=["preview.localhost"]),
    }


def fields(step):
    return {
        field["path"]: (field["before"], field["after"])
        for change in step["changes"]
        for field in change["fields"]
    }


def test_a_graph_that_was_never_deployed_is_previewed_whole_and_nothing_is_invented(app):
    before = app.write(**hello({"type": "NodePort"})).files()
    result = app.preview("--detailed-exit-code", status=3)
    assert result.changed == dict.fromkeys(["cluster", "web", "svc", "site"], "create")
    assert set(result.results.values()) == {"planned"}
    assert fields(result.steps["site"])["spec.rules[0].host"] == (None, '"preview.localhost"')
    assert "(known after apply)" in result.steps["svc"]["status"]["endpoints"]
    assert not re.search(r"10\.96\.\d", result.out)
    assert (app.names(), app.files()) == ([], before)


def test_a_change_shows_its_reason_its_fields_and_what_follows_from_it(app):
    app.write(**hello()).run()
    app.preview("--detailed-exit-code")
    before = app.write(**hello(ports={"http": 9090}, replicas=3)).files()
    steps = app.preview().steps
    assert "args.replicas 0 → 3" in steps["web"]["reason"]
    assert fields(steps["web"])["spec.replicas"] == ("0", "3")
    assert steps["svc"]["reason"] == "input workload changed"
    assert fields(steps["svc"])["spec.ports[http].port"] == ("8080", "9090")
    assert "-   replicas: 0\n      +   replicas: 3" in app("preview").out
    assert (app.get("deployment", "web")["spec"]["replicas"], app.files()) == (0, before)


@pytest.mark.heavy("values")
def test_a_late_value_is_unknown_until_its_object_exists(app):
    graph = {"a": app.objects(app.config_map("a")), "b": note("a.uid")}
    assert app.write(**graph).preview().steps["b"]["status"]["text"] == "(known after apply)"
    app.run()
    assert app.uid("configmap", "a") in app.preview("--force").steps["b"]["status"]["text"]
    assert app.preview("--recreate=a").steps["b"]["status"]["text"] == "(known after apply)"


def test_a_changed_secret_shows_masked(app):
    app.write(web=web(replicas=0, env={"TOKEN": {"env": "TOKEN"}})).run(
        env={"TOKEN": "first-value"}
    )
    result = app.preview(env={"TOKEN": "second-value"})
    assert ("[secret]", "[secret]") in fields(result.steps["web"]).values()
    assert "-value" not in result.out + result.err


@pytest.mark.heavy("objects")
def test_an_object_whose_crd_is_yet_to_come_is_deferred_and_then_made(app):
    group = f"{app.namespace}.example.com"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version],
        },
    }
    widget = {
        "apiVersion": f"{group}/v1",
        "kind": "Widget",
        "metadata": {"name": "w", "namespace": app.namespace},
    }
    app.write(widget=app.objects(widget))
    assert "does not serve Widget" in app.run(status=1).steps["widget"]["reason"]
    steps = (
        app.write(
            crd=app.objects(crd), widget=app.objects(widget, after=["crd"]), last=note("widget.uid")
        )
        .preview()
        .steps
    )
    assert (steps["widget"]["action"], steps["last"]["action"]) == ("deferred", "deferred")
    assert "does not serve Widget" in steps["widget"]["reason"]
    app.run()
    assert app.get(f"widgets.{group}", "w")
    app.destroy("--allow-data-loss=widget")


def test_drift_names_the_fields_and_refresh_puts_them_back(app):
    app.write(**hello()).run()
    assert "no drift" in app("drift").out
    app.kubectl("scale", "deployment/web", "--replicas=1")
    app.kubectl("set", "env", "deployment/web", "GREETING=tampered")
    app.kubectl("delete", "ingress", "site")
    before = app.files()
    steps = app("drift", "--json", status=3).steps
    assert fields(steps["web"]) == {
        "spec.replicas": ("0", "1"),
        "spec.template.spec.containers[web].env[GREETING].value": ('"hello"', '"tampered"'),
    }
    assert steps["site"]["reason"] == f"Ingress {app.namespace}/site is gone"
    assert app.files() == before
    assert app.run("--no-refresh").changed == {}
    assert fields(app.preview("--refresh").steps["web"])["spec.replicas"] == ("1", "0")
    assert app.run("--refresh").changed == {"web": "update", "site": "update"}
    spec = app.get("deployment", "web")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["env"][0]["value"]) == (
        0,
        "hello",
    )
    app("drift")


@pytest.mark.heavy("objects")
def test_drift_in_a_secret_is_found_and_not_shown(app):
    env = {"TOKEN": "declared-value"}
    app.write(web=web(replicas=0, env={"TOKEN": {"env": "TOKEN"}})).run(env=env)
    app("drift")
    app.kubectl(
        "patch", "secret", "web-env", "-p", '{"stringData": {"web.TOKEN": "tampered-value"}}'
    )
    result = app("drift", "--json", status=3)
    assert set(fields(result.steps["web"]).values()) == {("[secret]", "[secret]")}
    app.run("--refresh", env=env)
    app("drift")
