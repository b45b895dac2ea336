"""Raw manifests and Helm charts."""

import json
from base64 import b64decode

import pytest
import yaml

from harness.polling import eventually
from tests.support.project import placed


@pytest.mark.heavy("objects")
def test_manifests_bring_their_own_crd_and_namespace(app):
    group = f"{app.namespace}.example.org"
    inner = f"{app.namespace}-inner"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    documents = [
        {"apiVersion": f"{group}/v1", "kind": "Gadget", "metadata": {"name": "g"}},
        None,
        {
            "apiVersion": "v1",
            "kind": "List",
            "items": [
                {
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": {"name": "s", "namespace": inner},
                    "stringData": {"k": "hunter22"},
                }
            ],
        },
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"gadgets.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "Gadget", "plural": "gadgets"},
                "versions": [version],
            },
        },
    ]
    (app.folder / "raw").mkdir()
    (app.folder / "raw/all.yaml").write_text(yaml.safe_dump_all(documents))
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": inner}}
    later = {"apiVersion": f"{group}/v1", "kind": "Gadget", "metadata": {"name": "later"}}
    app.write(
        raw=placed("k8s.manifest", files=["raw"], objects=[namespace], labels={"team": "a"}),
        later=placed("k8s.manifest", {"after": ["raw"]}, objects=[later]),
    )
    plan = app.preview()
    assert (
        len(plan.steps["raw"]["changes"]),
        plan.steps["later"]["action"],
        "hunter22" in plan.out,
    ) == (
        4,
        "deferred",
        False,
    )
    app.run()
    assert app.get(f"gadgets.{group}", "g")["metadata"]["labels"] == {"team": "a"}
    assert not any(
        b"hunter22" in content
        for path, content in app.files().items()
        if ".stackwire" in path.parts
    )
    (app.folder / "raw/more.json").write_text(json.dumps(app.config_map("more")))
    assert app.run().steps["raw"]["reason"] == "args.files[0].content changed"
    app.destroy("--allow-data-loss=later", "--allow-data-loss=raw")
    assert app.names() == []


@pytest.fixture
def chart(app):
    (app.folder / "chart/templates").mkdir(parents=True)
    (app.folder / "chart/Chart.yaml").write_text("apiVersion: v2\nname: demo\nversion: 1.0.0\n")

    def template(name, text):
        (app.folder / f"chart/templates/{name}.yaml").write_text(text)

    template(
        "secret",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: demo}\n"
        "stringData: {text: '{{ .Values.word }} {{ .Values.auth.password }}'}",
    )
    return template


def release(word="one", **args):
    return placed(
        "k8s.helm-release",
        path="chart",
        values={"word": word, "auth": {"user": "me"}},
        secret_values={"auth.password": {"env": "PASSWORD"}},
        **args,
    )


@pytest.mark.heavy("helm")
def test_a_helm_release_is_installed_upgraded_and_removed(app, chart, monkeypatch):
    def text():
        return b64decode(app.get("secret", "demo")["data"]["text"]).decode()

    monkeypatch.setenv("PASSWORD", "hunter22")
    app.write(demo=release()).run()
    assert (text(), app.names()) == ("one hunter22", ["demo", "sh.helm.release.v1.demo.v1"])
    assert not any(b"hunter22" in content for content in app.files().values())
    app("drift")
    app.write(demo=release("two")).run()
    assert text() == "two hunter22"
    chart("more", json.dumps(app.config_map("more")))
    app.run()
    assert "more" in app.names()
    assert (
        "already exists"
        in app.write({"environments": {"b": {}}}, demo=release())
        .run("--env=b", status=1)
        .steps["demo"]["reason"]
    )
    app.destroy()
    assert app.names() == []


@pytest.mark.heavy("helm")
def test_helm_values_can_be_emptied_and_removed(app, chart):
    (app.folder / "chart/values.yaml").write_text("{text: default, password: default, list: [1]}")
    chart("secret", "")
    chart(
        "seen",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: seen}, data: {all: "
        "'{{ toJson .Values }}'}}",
    )

    def seen(**args):
        app.write(demo=placed("k8s.helm-release", path="chart", **args)).run(
            env={"PASSWORD": "hunter22"}
        )
        return json.loads(app.get("configmap", "seen")["data"]["all"])

    blanked = seen(values={"list": []}, secret_values={"password": {"env": "PASSWORD"}})
    assert blanked == {"text": "default", "password": "hunter22", "list": []}
    assert seen() == {"text": "default", "password": "default", "list": [1]}


@pytest.mark.parametrize("then", ["run", "destroy"])
@pytest.mark.heavy("helm")
def test_a_killed_helm_install_converges(app, chart, monkeypatch, then):
    monkeypatch.setenv("PASSWORD", "hunter22")
    chart(
        "never-ready",
        "apiVersion: v1\nkind: Service\nmetadata: {name: lb}\nspec: {type: LoadBalancer, ports: "
        "[{port: 80}], loadBalancerClass: example.com/nobody}",
    )
    run = app.write(cluster=app.cluster_instance(quirks={"runs_pods": True}), demo=release()).start(
        "run-graph"
    )
    eventually(lambda: app.get("service", "lb"))
    run.kill()
    run.wait()
    if then == "run":
        app.write(demo=release(wait=False)).run()
    app.destroy()
    assert app.names() == []
