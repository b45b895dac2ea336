"""The API server is the judge of whether an import has lost anything."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.polling import eventually
from stackwire import load
from stackwire_engine.tools.catalogue import HELM
from tests.support.charts import put_chart
from tests.support.project import Project, manifest, stackwire

AWKWARD = Path(__file__).with_name("awkward.yaml")
APPLICATIONS = {
    "guestbook": "guestbook",
    "podinfo": "podinfo",
    "online-boutique": "online-boutique/kubernetes-manifests.yaml",
}
TYPED_KINDS = "deployments,statefulsets,cronjobs,services,ingresses,configmaps,secrets,pvc"


def as_the_server_has_them(cluster, *source, stdin=None):
    """With its defaults applied, and without what it allocates."""
    cluster.kubectl("create", "namespace", "webapp", check=False)  # Another test may have made it.
    output = cluster.kubectl(
        "apply", "--server-side", "--dry-run=server", "-ojson", *source, stdin=stdin
    )
    decoder = json.JSONDecoder()
    found = {}
    for each in decoder.raw_decode(output)[0]["items"]:
        metadata = each["metadata"]
        spec = each.get("spec", {})
        labels = {
            key: value for key, value in metadata.get("labels", {}).items() if value != "stackwire"
        }
        for port in spec.get("ports", ()):
            port.pop("nodePort", None)
        if spec.get("clusterIP") != "None":
            spec = {key: value for key, value in spec.items() if not key.startswith("clusterIP")}
        annotations = {
            key: value
            for key, value in metadata.get("annotations", {}).items()
            if "last-applied" not in key
        }
        found[each["kind"], metadata.get("namespace"), metadata["name"]] = each | {
            "metadata": (labels, annotations),
            "spec": spec,
        }
    return found


def point_at_its_cluster(app):
    graph = yaml.safe_load((app.folder / "graph.yaml").read_text())
    graph["instances"]["cluster"] = app.cluster_instance()
    app.put("graph.yaml", graph)


def round_trip(cluster, source, folder):
    said = stackwire("import", source, "-o", folder).out
    rendered = stackwire("render", folder, "--show-secrets").out
    assert as_the_server_has_them(cluster, "-f-", stdin=rendered) == as_the_server_has_them(
        cluster, "-f", source
    )
    return said, load(folder)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_a_public_application_comes_back_the_same_typed_and_half_as_long(
    spare, public_data, tmp_path, name
):
    source = public_data / "manifests" / APPLICATIONS[name]
    said, _ = round_trip(spare, source, tmp_path / name)
    assert [
        line
        for line in said.splitlines()
        if line.startswith(("Deployment", "StatefulSet", "Service "))
    ] == []
    original = sum(
        len(file.read_text().splitlines())
        for file in ([source] if source.is_file() else source.glob("*.yaml"))
    )
    assert len((tmp_path / name / "graph.yaml").read_text().splitlines()) <= original / 2
    assert (tmp_path / name / "graph.layout.json").exists()


def test_awkward_manifests_lose_nothing_and_become_wires(spare, tmp_path):
    said, graph = round_trip(spare, AWKWARD, tmp_path / "shop")
    sources = {
        name: sorted({wire.instance for wire in each.wires()} - {"cluster"})
        for name, each in graph.instances.items()
    }
    assert sources["shop"] == ["blue", "canary", "green"]
    assert sources["db-service"] == ["db"]
    assert sources["blue"] == ["db-auth", "db-service", "elsewhere", "settings"]
    assert sources["backup"] == ["db-service"]
    assert sources["shop-route"] == ["db", "shop"]
    assert [
        name for name, each in graph.instances.items() if each.unit.unit_type == "k8s.manifest"
    ] == ["mail-service"]
    assert "Service mail: kept as a plain manifest" in said
    assert not any(
        b"hunter22" in file.read_bytes() or b"aHVudGVyMjI" in file.read_bytes()
        for file in (tmp_path / "shop").rglob("*.*")
    )


def test_what_charts_commonly_use_needs_no_patch_and_no_manifest(spare, tmp_path):
    said, graph = round_trip(spare, AWKWARD.with_name("everything.yaml"), tmp_path / "all")
    assert ("patch" in said, "k8s.manifest" in said) == (False, False)
    assert graph.instances["outside"].unit.unit_type == "k8s.existing-secret"
    assert (tmp_path / "all/config/files/long.conf").read_bytes().endswith(b"9\r\n10 \n")


@pytest.mark.node
@pytest.mark.heavy("import")
def test_an_operator_deploys_to_an_empty_cluster_in_one_run(app):
    app.namespace += "-new"
    text = AWKWARD.with_name("operator.yaml").read_text().replace("NAMESPACE", app.namespace)
    stackwire("import", "-", "-o", app.folder, stdin=text)
    point_at_its_cluster(app)
    app.preview()
    assert app.cluster.kubectl("get", "namespace", app.namespace, "--ignore-not-found") == ""
    steps = app.run("--parallel=1").steps
    assert steps["first"]["unit"] == "crd.gadget"
    assert app.get("gadget", "first")["spec"] == {"size": 2}
    account = f"--as=system:serviceaccount:{app.namespace}:controller"
    assert app.kubectl("auth", "can-i", "list", "gadgets.example.test", account).strip() == "yes"
    app.destroy("--allow-data-loss=first")
    assert app.get("namespace", app.namespace)["status"]["phase"] == "Active"


@pytest.mark.node
@pytest.mark.heavy("import")
def test_an_installed_release_is_adopted_without_a_restart(app, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(app.kubeconfig))
    with Project(tmp_path / "chart") as source:
        put_chart(source)
        helm = [HELM.ensure(print).path, "install", "news", source.folder / "blog", "--wait"]
        subprocess.run([*helm, "-n", app.namespace, "--set=page.password=hunter22"], check=True)
    pods = app.names("pods")
    stackwire("import", "--helm-release=news", "-n", app.namespace, "-o", app.folder)
    assert not any(b"hunter22" in content for content in app.files().values())
    point_at_its_cluster(app)
    app.run("--adopt=*")
    assert app.names("pods") == pods
    missing = stackwire("import", "--helm-release=none", "-o", tmp_path / "none", status=2)
    assert "release: not found" in missing.err


@pytest.mark.node
@pytest.mark.heavy("import")
def test_a_running_application_is_imported_from_kubectl_and_adopted_without_a_restart(app):
    def pods():
        return app.kubectl("get", "pods,replicasets,controllerrevisions", "-oname").split()

    app.kubectl("apply", "-f", AWKWARD)
    app.kubectl("rollout", "status", "deployment/blue")
    before = eventually(pods)
    said = stackwire(
        "import", "-", "-o", app.folder, stdin=app.kubectl("get", f"{TYPED_KINDS},pods", "-oyaml")
    ).out
    assert re.search("skipped.*controller", said)
    file = app.folder / "graph.yaml"
    assert {"uid", "resourceVersion", "status", "clusterIP"}.isdisjoint(
        file.read_text().replace(":", " ").split()
    )
    point_at_its_cluster(app)
    app.run("--adopt=*")
    app.run("--force", "--only=blue")
    assert pods() == before


def test_an_imported_application_deploys_to_the_sandbox(spare, public_data, project):
    stackwire("import", public_data / "manifests/guestbook", "-o", project.folder)
    env = {"STACKWIRE_SANDBOX": str(spare.folder)}
    assert set(project.run("--sandbox", env=env).results.values()) == {"done"}
    project.destroy("--sandbox", env=env)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no objects"),
        ("kind: Pod\n", "standard input:1: the document is not a Kubernetes object"),
        ("kind: Pod\n", "no apiVersion"),
        ("a: {{ .Values.a }}\n", "template"),
        (
            "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata: {a: hunter2!}\n",
            "data.a is not base64",
        ),
        (
            "{apiVersion: v1, kind: A, metadata: {name: a}}\n---\n{apiVersion: v2, kind: A, "
            "metadata: {name: a}}",
            "defined twice",
        ),
    ],
)
def test_bad_input_writes_nothing(tmp_path, text, words):
    refused = stackwire("import", "-", "-o", tmp_path / "out", stdin=text, status=2)
    assert (words in refused.err, "hunter2" in refused.err, (tmp_path / "out").exists()) == (
        True,
        False,
        False,
    )


def test_what_looks_like_an_expression_stays_text(tmp_path):
    data = {"job.yaml": "run: echo ${{ github.sha }} $${{"}
    source = tmp_path / "map.yaml"
    source.write_text(yaml.safe_dump(manifest("v1", "ConfigMap", "ci", data=data)))
    stackwire("import", source, "-o", tmp_path / "graph")
    assert yaml.safe_load(stackwire("render", tmp_path / "graph").out)["data"] == data


@pytest.mark.heavy("values")
def test_imported_passwords_are_in_no_state_and_adopted_objects_stay_as_they_are(spare_app):
    app = spare_app

    def with_pods(api_version, kind, name, restart, **spec):
        env = [{"name": "DB_PASSWORD", "value": "hunter22"}]
        container = {"name": name, "image": "a:1", "env": env, "args": ["--token=hunter23"]}
        pod = {"containers": [container], "restartPolicy": restart}
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        return manifest(api_version, kind, name, spec=spec | {"template": template})

    objects = yaml.safe_dump_all(
        [
            with_pods(
                "apps/v1", "Deployment", "web", "Always", selector={"matchLabels": {"app": "web"}}
            ),
            with_pods("batch/v1", "Job", "once", "Never"),
            manifest("v1", "ConfigMap", "settings", data={"app.ini": "password = hunter24"}),
        ]
    )
    app.kubectl("apply", "-f-", stdin=objects)

    def live():
        specs = [app.get("deployment", "web")["spec"], app.get("job", "once")["spec"]]
        return specs, app.get("configmap", "settings")["data"]

    before = live()
    stackwire("import", "-", "-o", app.folder, stdin=objects)
    point_at_its_cluster(app)
    results = [app.preview("--adopt=*"), app.run("--adopt=*"), app.run("--force"), app("drift")]
    assert live() == before
    assert app.run().changed == {}

    app.destroy()
    results.append(app.run())
    job = app.uid("job", "once")
    results += [app.run("--force"), app("drift")]
    assert app.uid("job", "once") == job
    app("secret set", "settings.password", stdin="hunter25")
    results += [app.preview(), app.run()]
    assert app.get("configmap", "settings")["data"] == {"app.ini": "password = hunter25"}
    assert "hunter2" not in "".join(each.out + each.err for each in results)
    assert app.holding("hunter2") == []
