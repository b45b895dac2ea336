"""Updates converge on the declared object, whatever fields the server or other managers set."""

import json
from base64 import b64decode

import pytest

from harness.polling import eventually
from tests.support.project import crd, manifest, placed, raw, stackwire, web

corner = pytest.mark.heavy("objects")


def container(app, name="taken"):
    return app.get("deployment", name)["spec"]["template"]["spec"]["containers"][0]


def made_by_helm(app):
    main = {
        "name": "taken",
        "image": "a:1",
        "env": [{"name": "MODE", "value": "a"}, {"name": "DEBUG", "value": "on"}],
    }
    main["livenessProbe"] = {"httpGet": {"path": "/h", "port": 80}}
    template = {"metadata": {"labels": {"app": "taken"}}, "spec": {"containers": [main]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "taken"}}, "template": template}
    deployment = manifest("apps/v1", "Deployment", "taken", spec=spec)
    app.kubectl("create", "--field-manager=helm", "-f-", stdin=json.dumps(deployment))


def taken(env, probe):
    probes = {"liveness": probe} if probe else {}
    return placed(
        "k8s.workload", image="a:1", selector={"app": "taken"}, replicas=0, env=env, probes=probes
    )


@pytest.mark.heavy("objects")
def test_adoption_takes_the_fields_over_from_their_earlier_manager(spare_app):
    app = spare_app
    made_by_helm(app)
    app.write(taken=taken({"MODE": "a", "DEBUG": "on"}, {"path": "/h", "port": 80})).run(
        "--adopt=taken"
    )
    app.kubectl("set", "env", "deployment/taken", "MODE=edited", "THEIRS=1")
    app.write(taken=taken({"OTHER": "b"}, {"port": 80})).preview()
    app.run()
    assert sorted(each["name"] for each in container(app)["env"]) == ["OTHER", "THEIRS"]
    assert {"tcpSocket", "httpGet"} & container(app)["livenessProbe"].keys() == {"tcpSocket"}


@corner
def test_an_object_that_differs_is_adopted_as_its_plan_says(spare_app):
    app = spare_app
    made_by_helm(app)
    plan = app.write(taken=taken({"MODE": "a"}, {"port": 80})).preview("--adopt=taken")
    assert plan.fields("taken")["spec.template.spec.containers[taken].env[DEBUG].value"] == (
        '"on"',
        None,
    )
    app.run("--adopt=taken")
    assert (container(app)["env"], "httpGet" in container(app)["livenessProbe"]) == (
        [{"name": "MODE", "value": "a"}],
        False,
    )
    app.write(taken=taken({}, None)).run()
    assert container(app).keys().isdisjoint({"env", "livenessProbe"})


@pytest.mark.heavy("objects")
def test_what_the_server_completed_is_not_in_the_way_and_a_preview_fails_only_where_the_run_would(
    spare_app,
):
    app = spare_app
    app.write(web=web(replicas=0, service={}), pods=web(kind="StatefulSet", replicas=0)).run()
    uid = app.uid("deployment", "web")
    app.write(
        web=web(replicas=0, rollout={"strategy": "Recreate"}, service={"headless": True}),
        pods=web(kind="StatefulSet", replicas=0, rollout={"strategy": "OnDelete"}),
    )
    assert app.preview().changes("web") == {"Deployment web": "update", "Service web": "replace"}
    app.run()
    assert (app.get("deployment", "web")["spec"]["strategy"], app.uid("deployment", "web")) == (
        {"type": "Recreate"},
        uid,
    )
    assert app.get("statefulset", "pods")["spec"]["updateStrategy"] == {"type": "OnDelete"}
    assert app.get("service", "web")["spec"]["clusterIP"] == "None"


@corner
def test_a_preview_fails_where_the_run_would_and_nothing_is_replaced_by_what_is_invalid(spare_app):
    app = spare_app

    def priority(value):
        return raw(manifest("scheduling.k8s.io/v1", "PriorityClass", app.namespace, value=value))

    app.write(priority=priority(1), web=web(replicas=0)).run()
    uid = app.uid("deployment", "web")
    invalid = web(replicas=0, selector={"other": "label"}, patch={"spec": {"minReadySeconds": -1}})
    app.write(priority=priority(2), web=invalid)
    for result in (app.preview(status=1), app.run(status=1)):
        assert "may not be changed" in result.steps["priority"]["reason"]
        assert result.results["web"] == "failed"
    assert app.uid("deployment", "web") == uid
    app.destroy()


@corner
def test_a_preview_does_not_judge_an_object_by_the_crd_that_the_run_replaces(spare_app):
    app = spare_app
    group = f"{spare_app.namespace}.example.org"

    def graph(*fields):
        definition = crd(
            group,
            "Gadget",
            {"type": "object", "properties": {name: {"type": "string"} for name in fields}},
        )
        own, later = (
            manifest(f"{group}/v1", "Gadget", name, **dict.fromkeys(fields, "x"))
            for name in ("own", "later")
        )
        return app.write(
            first=raw(definition, own),
            later=placed("k8s.manifest", {"after": ["first"]}, objects=[later]),
        )

    graph("a").run()
    assert graph("a", "b").preview().changed == {"first": "update", "later": "deferred"}
    app.run()
    assert app.get(f"gadgets.{group}", "later")["b"] == "x"


@pytest.mark.heavy("loss")
def test_a_secret_that_comes_to_another_name_keeps_the_value_in_use_there_and_leaks_no_copy(
    spare_app,
):
    app = spare_app
    app.write(keys=placed("k8s.secret", generated={"password": 16})).run()
    app.cluster.create(
        {
            **app.config_map("live"),
            "kind": "Secret",
            "data": {},
            "stringData": {"password": "in-use-still"},
        }
    )
    app.write(keys=placed("k8s.secret", name="live", generated={"password": 16})).run(
        "--adopt=keys", "--allow-data-loss=keys"
    )
    assert b64decode(app.get("secret", "live")["data"]["password"]) == b"in-use-still"
    app.kubectl("annotate", "secret", "live", "backup/of=in-use-still")
    app.run("--force", "--refresh")
    assert app.holding("in-use-still") == []


@corner
def test_an_exported_secret_is_found_nowhere(spare_app, tmp_path):
    app = spare_app
    value = "exported-value"
    app.cluster.create(
        {**app.config_map("live"), "kind": "Secret", "data": {}, "stringData": {"password": value}}
    )
    export = app.get("secret", "live")
    export["metadata"]["annotations"]["kapp.k14s.io/original"] = json.dumps(
        {"stringData": {"password": value}}
    )
    app.put("export.json", export)
    stackwire("import", app.folder / "export.json", "-o", tmp_path / "imported")
    app.write(raw=placed("k8s.manifest", files=["export.json"]))
    said = [(tmp_path / "imported/graph.yaml").read_text(), app("render").out]
    said += [app.preview("--adopt=raw").out, app.run("--adopt=raw").out, app("drift").out]
    assert ([text for text in said if value in text], app.holding(value)) == ([], [])


@pytest.mark.heavy("objects")
def test_previews_and_drift_see_keys_that_look_like_bookkeeping_and_changes_of_order(spare_app):
    def graph(text, *order):
        files = placed("k8s.config-map", data={"__init__.py": text})
        return spare_app.write(files=files, web=web(replicas=0, env=dict.fromkeys(order, "x")))

    graph("one", "A", "B").run()
    plan = graph("two", "B", "A").preview()
    assert plan.fields("files") == {'data["__init__.py"]': ('"one"', '"two"')}
    assert list(plan.fields("web").values()) == [('["A", "B"]', '["B", "A"]')]
    spare_app.kubectl("patch", "configmap", "files", '--patch={"data": {"__init__.py": "edited"}}')
    assert spare_app("drift", "--json", "--only=files", status=3).fields("files") == {
        'data["__init__.py"]': ('"one"', '"edited"')
    }


@corner
def test_a_manifest_file_means_what_it_means_to_kubectl(spare_app):
    app = spare_app
    group = f"{spare_app.namespace}.example.org"
    app.cluster.create(crd(group, "AllowList"))
    values = (
        "[no, on, Y, tRue, 0o400, 0644, 0x1F, 1_000, 1e6, 1.5, .5, 08, 1:30, 2001-01-01, 'no', "
        "9007199254740992]"
    )
    text = (
        f"apiVersion: {group}/v1\nkind: AllowList\nmetadata: {{name: NAME}}\nspec: "
        f"{{values: {values}, on: 1, 010: 2}}"
    )
    eventually(
        lambda: app.kubectl("apply", "-f-", stdin=text.replace("NAME", "theirs"), check=False)
    )
    app.put("list.yaml", text.replace("NAME", "ours"))
    app.write(raw=placed("k8s.manifest", files=["list.yaml"])).run()
    assert (
        app.get(f"allowlists.{group}", "ours")["spec"]
        == app.get(f"allowlists.{group}", "theirs")["spec"]
    )
    app.write(
        raw=raw(
            manifest("apps/v1", "ControllerRevision", "large", data={}, revision=9007199254740993)
        )
    )
    assert (
        "9007199254740993, which Pulumi cannot represent"
        in app.run(status=1).steps["raw"]["reason"]
    )


def job(script, ttl=None, **args):
    patch = {} if ttl is None else {"spec": {"ttlSecondsAfterFinished": ttl}}
    settings = {
        "kind": "Job",
        "command": ["sh", "-c", script],
        "job": {"retries": 0},
        "patch": patch,
    }
    return placed("k8s.workload", image="busybox:stable", **settings | args)


def times_run(app):
    reasons = app.kubectl("get", "events", "-ojsonpath={.items[*].reason}")
    return reasons.split().count("SuccessfulCreate")


@pytest.mark.node
@pytest.mark.heavy("objects")
def test_a_job_that_its_ttl_has_removed_counts_as_done(app):
    app.write(once=job("true", ttl=0)).run()
    eventually(lambda: app.get("job", "once") is None)
    app("drift")
    app.run("--refresh", "--force")
    assert times_run(app) == 1
    app.write(once=job("true", ttl=0, labels={"changed": "yes"})).run()
    assert times_run(app) == 1
    app.write(once=job("echo changed", ttl=0)).run()
    assert times_run(app) == 2


@corner
@pytest.mark.node
@pytest.mark.parametrize("ttl", [None, 0])
def test_a_failed_job_is_tried_again(app, ttl):
    app.kubectl("create", "configmap", "outcome", "--from-literal=STATUS=1")
    source = {
        "spec": {
            "containers": [{"name": "once", "envFrom": [{"configMapRef": {"name": "outcome"}}]}]
        }
    }
    once = job("exit $STATUS", ttl)
    once["args"]["patch"].setdefault("spec", {})["template"] = source
    assert "failed" in app.write(once=once).run(status=1).steps["once"]["reason"]
    app.kubectl("patch", "configmap", "outcome", '--patch={"data": {"STATUS": "0"}}')
    app.run()
    assert times_run(app) == 2
