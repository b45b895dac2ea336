"""The objects of a Helm release are planned, protected and adopted individually."""

import json
import subprocess

import pytest
import yaml

from stackwire_engine.tools.catalogue import HELM
from tests.support.project import crd, manifest, placed, volume

corner = pytest.mark.heavy("helm")

SETTINGS = (
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {word: "
    "'{{ .Values.word }}'}}"
)
CLAIM = """
{{- if .Values.persistence }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, annotations: {{ toJson .Values.annotations }} }
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Ki}}}
{{- end }}
"""
HOOK = """
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: hook, image: "busybox:stable", command: ["{{ .Values.word }}"]}]
"""


def with_chart(app, **templates):
    app.put("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}")
    for name, text in ({"settings": SETTINGS, "claim": CLAIM} | templates).items():
        app.put(f"chart/templates/{name}.yaml", text)
    return app


@pytest.fixture
def charted(spare_app):
    return with_chart(spare_app)


def release(name="demo", secret_values=None, **values):
    values = {"word": "one", "persistence": True, "annotations": {}} | values
    return placed(
        "k8s.helm-release",
        path="chart",
        name=name,
        values=values,
        secret_values=secret_values or {},
    )


def helm(app, *args):
    command = [
        HELM.ensure(print).path,
        f"--kubeconfig={app.cluster.kubeconfig}",
        f"--namespace={app.namespace}",
        *args,
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def listed(app):
    return {
        each["name"]: each["status"]
        for each in json.loads(helm(app, "list", "--all", "--output=json"))
    }


def test_its_objects_are_planned_protected_and_checked_for_drift(charted):
    app = charted
    app.write(demo=release() | {"protect": True}).run()
    uid = app.uid("pvc", "data")
    assert listed(app) == {"demo": "deployed"}

    refused = app.write(demo=release(word="two", persistence=False) | {"protect": True}).run(
        status=1
    )
    assert "'demo' is protected" in refused.err
    assert f"would delete PersistentVolumeClaim {app.namespace}/data" in refused.err
    assert refused.changes("demo") == {
        "Release demo": "update",
        "ConfigMap settings": "update",
        "PersistentVolumeClaim data": "delete",
    }
    assert refused.fields("demo")["data.word"] == ('"one"', '"two"')
    assert "--allow-data-loss demo" in app.write(demo=release(persistence=False)).run(status=1).err

    app.write(demo=release() | {"protect": True}).kubectl("delete", "configmap", "settings")
    assert app("drift", "--json", status=3).changes("demo") == {"ConfigMap settings": "delete"}
    app.run("--refresh")
    app.kubectl(
        "patch", "configmap", "settings", '--patch={"data": {"word": "edited", "added": "theirs"}}'
    )
    assert app("drift", "--json", status=3).fields("demo") == {"data.word": ('"one"', '"edited"')}
    assert app.uid("pvc", "data") == uid


def test_it_renders_offline(project):
    with_chart(project, hook=HOOK).write(cluster={"unit": "k8s.existing-cluster"}, demo=release())
    rendered = list(yaml.safe_load_all(project("render").out))
    assert [(each["kind"], each["metadata"]["namespace"]) for each in rendered if each] == [
        ("ConfigMap", "default"),
        ("PersistentVolumeClaim", "default"),
    ]


def test_a_claim_passes_out_of_a_chart_and_back_and_outlasts_a_new_name(charted):
    app = charted
    app.write(demo=release()).run()
    uid = app.uid("pvc", "data")
    after = {"cluster": "cluster", "after": ["demo"]}
    app.write(demo=release(persistence=False), data=volume(after)).run()
    app.write(demo=release()).run("--prune")
    app.write(by_hand=release()).run("--prune")
    app.write(by_hand=release(name="other")).run("--allow-data-loss=by-hand")
    assert (listed(app), app.uid("pvc", "data")) == ({"other": "deployed"}, uid)
    app.write(data=volume()).run("--prune")
    assert (app.names("configmaps,secrets,pvc"), app.uid("pvc", "data")) == (["data"], uid)


@corner
def test_a_release_that_helm_installed_is_adopted_and_what_is_to_be_kept_stays(charted):
    app = charted
    keep = {"helm.sh/resource-policy": "keep"}
    app.put("values.json", release(annotations=keep)["args"]["values"])
    helm(app, "install", "demo", app.folder / "chart", f"--values={app.folder / 'values.json'}")
    uid = app.uid("pvc", "data")
    assert (
        "--adopt demo"
        in app.write(demo=release(word="two", annotations=keep))
        .run(status=1)
        .steps["demo"]["reason"]
    )
    app.run("--adopt=demo")
    assert (listed(app), app.get("configmap", "settings")["data"]) == (
        {"demo": "deployed"},
        {"word": "two"},
    )
    assert app.destroy().changes("demo") == {
        "Release demo": "delete",
        "ConfigMap settings": "delete",
    }
    app.run()
    assert app.uid("pvc", "data") == uid


@corner
def test_a_secret_value_is_masked_in_whatever_object_it_lands_and_a_custom_object_is_repaired(
    spare_app,
):
    group = f"{spare_app.namespace}.example.org"
    gadget = manifest(
        f"{group}/v1",
        "Gadget",
        "g",
        spec={"size": 1, "login": "{{ printf `me:%s` .Values.word | b64enc }}"},
    )
    app = with_chart(spare_app, gadget=json.dumps(gadget))
    app.put("chart/crds/gadget.yaml", crd(group, "Gadget"))
    app.write(demo=release(secret_values={"word": {"env": "WORD"}})).run(
        env={"WORD": "first-secret"}
    )
    plan = app.preview(env={"WORD": "second-secret"})
    assert {plan.fields("demo")[path] for path in ("data.word", "spec.login")} == {
        ("[secret]", "[secret]")
    }
    app.kubectl("patch", f"gadgets.{group}", "g", "--type=merge", '--patch={"spec": {"size": 2}}')
    assert app("drift", "--json", status=3).fields("demo") == {"spec.size": ("1", "2")}
    app.run("--refresh", env={"WORD": "first-secret"})
    assert (app.get(f"gadgets.{group}", "g")["spec"]["size"], app.holding("first-secret")) == (
        1,
        [],
    )


@corner
@pytest.mark.node
def test_a_hook_that_fails_twice_and_is_fixed_converges_and_is_destroyed(app):
    with_chart(app, hook=HOOK).write(demo=release(word="false", persistence=False))
    for _ in range(2):
        assert "BackoffLimitExceeded" in app.run(status=1).steps["demo"]["reason"]
    app.write(demo=release(word="true", persistence=False)).run()
    assert listed(app) == {"demo": "deployed"}
    app.destroy()
    assert app.names("configmaps,secrets,jobs") == []


@corner
def test_an_edit_behind_a_symbolic_link_reruns_it(charted):
    app = charted
    app.put("elsewhere/Chart.yaml", "{apiVersion: v2, name: linked, version: 1.0.0}")
    app.put("elsewhere/templates/a.yaml", app.config_map("linked", key="one"))
    (app.folder / "chart/charts").mkdir()
    (app.folder / "chart/charts/linked").symlink_to("../../elsewhere")
    app.write(demo=release()).run()
    app.put("elsewhere/templates/a.yaml", app.config_map("linked", key="two"))
    assert app.run().changed == {"demo": "update"}
    assert app.get("configmap", "linked")["data"] == {"key": "two"}


HOOKED_CLAIM = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: hooked, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
"""


def test_a_volume_that_a_hook_would_make_anew_takes_consent(spare_app):
    app = with_chart(spare_app, hooked=HOOKED_CLAIM)
    app.write(chart=release()).run()
    uid = app.uid("pvc", "hooked")
    refusal = app.write(chart=release(word="two")).run(status=1)
    assert refusal.changes("chart")["PersistentVolumeClaim hooked"] == "replace"
    assert "--allow-data-loss chart" in refusal.err
    assert app.uid("pvc", "hooked") == uid
    app.run("--allow-data-loss=chart")
    assert app.uid("pvc", "hooked") != uid


@corner
def test_a_file_that_only_moves_within_a_chart_upgrades_it(charted):
    app = charted
    app.put("chart/unused/x.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: x}}")
    app.write(chart=release()).run()
    (app.folder / "chart/unused/x.yaml").rename(app.folder / "chart/templates/x.yaml")
    app.run()
    assert app.names("configmaps") == ["settings", "x"]


def test_a_chart_keeps_what_it_drops_until_a_deferred_reader_has_run(spare_app):
    metadata = "{name: hook, annotations: {helm.sh/hook: pre-upgrade}}"
    app = with_chart(spare_app, hook=f"{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}}}")
    app.write(chart=release()).run()
    uid = app.uid("pvc", "data")
    typo = placed("k8s.manifest", {"after": ["chart"]}, objects=[manifest("v1", "Tpyo", "typo")])
    app.write(chart=release(persistence=False), typo=typo).run("--allow-data-loss=chart", status=1)
    assert app.uid("pvc", "data") == uid
    hook_uid = app.uid("configmap", "hook")
    assert "holds data" in app.write(chart=release(persistence=False)).run(status=1).err
    app.run("--allow-data-loss=chart")
    assert app.names("pvc") == []
    assert app.uid("configmap", "hook") == hook_uid, "a postponed deletion runs no hook again"


@corner
def test_values_come_from_files_and_from_wires(charted):
    settings = SETTINGS.replace("{word: '{{ .Values.word }}'}", "{{ toJson .Values.d }} ")
    app = with_chart(charted, settings=settings)
    app.put("chart/values.yaml", "d: {a: chart, b: chart, c: chart, d: chart}\nblank:")
    app.put("one.yaml", "d: {b: one, c: one, d: one}\nblank:")
    app.put("two.yaml", "\ufeffd:\r\n  c: two\r\n  d: two\r\n")
    demo = release(d={"d": "${{ from.first.uid.text }}"})
    demo["args"]["values_files"] = ["one.yaml", "two.yaml"]
    app.write({"format": 2}, first=app.objects(app.config_map("first")), demo=demo).run()
    uid = app.uid("configmap", "first")
    assert app.get("configmap", "settings")["data"] == {
        "a": "chart",
        "b": "one",
        "c": "two",
        "d": uid,
    }

    assert app.run().changed == {}
    app.put("two.yaml", "d: {c: three}")
    assert app.run().changed == {"demo": "update"}
    assert app.get("configmap", "settings")["data"]["c"] == "three"
    app.put("two.yaml", "d: [")
    assert "two.yaml:1: this is not valid YAML" in app.run(status=1).steps["demo"]["reason"]
