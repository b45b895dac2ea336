"""One graph's exports, read by another."""

import re

import pytest

from tests.support.project import Project, instance, note, placed, stackwire

pytestmark = pytest.mark.cluster
corner = pytest.mark.heavy("exports")


@pytest.fixture
def reader(tmp_path):
    with Project(tmp_path / "reader") as made:
        yield made


def importing(reader, source, **instances):
    return reader.write({"format": 2, "name": "reader", "imports": {"team": source}}, **instances)


@pytest.mark.parametrize(
    "backend",
    ["folder", pytest.param("postgres", marks=corner), pytest.param("s3", marks=corner)],
    indirect=True,
)
def test_a_reader_follows_an_export_and_the_exporter_knows_of_it(project, reader, backend):
    def exporting(text, exports):
        return project.write(
            {"format": 2, "backend": backend, "exports": exports}, a=note(text=text)
        )

    exporting("one", {"word": "a.note"})
    importing(reader, {"backend": backend, "name": "test"}, b=note("team.word"))
    assert reader.preview().changed == {"team/word": "deferred", "b": "deferred"}
    assert "has not deployed the export 'word'" in reader.run(status=1).steps["team/word"]["reason"]

    project.run()
    assert reader.run().steps["b"]["status"]["text"] == "( one)"
    changed = exporting("two", {"word": "a.note"}).run()
    assert changed.steps["a"]["warnings"] == [
        "export word changes, so next run the graphs that import it: reader (default)"
    ]
    assert reader.run().steps["b"]["status"]["text"] == "( two)"

    broken = ["export word is removed, which breaks the graphs that import it: reader (default)"]
    assert project("destroy", "--json", status=1).steps["a"]["warnings"] == broken
    assert exporting("two", {}).preview().steps["a"]["warnings"] == broken
    reader.destroy()
    removed = project.run()
    assert (removed.changed, removed.steps["a"]["warnings"]) == ({"a": "update"}, [])


@corner
def test_a_reader_opens_the_exports_and_no_other_secret(project, reader, tmp_path):
    other_key = {"STACKWIRE_KEY_FILE": str(tmp_path / "other.txt")}
    passwords = {"shared": instance("test.password"), "private": instance("test.password")}
    top = {"format": 2, "exports": {"password": "shared"}}
    project.write(top, **passwords).run()
    importing(
        reader, {"graph": "../project"}, p=instance("test.password", {"source": "team.password"})
    )
    assert "export_to" in reader.run(status=1, env=other_key).steps["team/password"]["reason"]

    public = stackwire("secret", "key", env=other_key).out.strip()
    resealed = project.write(top | {"export_to": [public]}, **passwords).run()
    assert re.fullmatch(
        "export password .* different recipients", resealed.steps["shared"]["reason"]
    )
    reader.run(env=other_key)
    value = project.outputs("--show-secrets")["shared"]["password"]["value"]
    assert value in reader("outputs", "--show-secrets", env=other_key).out
    assert project.holding(value) == reader.holding(value) == []
    project("outputs", "--show-secrets", env=other_key, status=1)


@corner
def test_two_graphs_of_one_pull_request_share_a_secret(project, reader):
    pulls = {"format": 2, "environments": {"pr-*": {}}}
    project.write(pulls | {"exports": {"x": "p"}}, p=instance("test.password")).run("--env=pr-2")
    importing = {"name": "reader", "imports": {"team": {"graph": "../project"}}}
    reader.write(pulls | importing, p=instance("test.password", {"source": "team.x"}))
    assert reader.run("--env=pr-2").changed == {"team/x": "create", "p": "create"}
    assert project.run("--env=pr-2").changed == {}


@corner
def test_an_export_of_another_type_is_refused(project, reader):
    backend = "file://../state"
    project.write({"format": 2, "backend": backend, "exports": {"x": "a.note"}}, a=note()).run()
    importing(
        reader,
        {"backend": backend, "name": "test"},
        p=instance("test.password", {"source": "team.x"}),
    )
    reason = reader.run(status=1).steps["p"]["reason"]
    assert (
        "the input 'source' takes test.password (optional), but the import team/x is test.note"
        in reason
    )


@corner
def test_a_reader_reaches_the_exporters_cluster_with_its_own_credentials(spare_app, reader):
    app = spare_app
    cluster = app.cluster_instance(kubeconfig={"file": app.cluster.kubeconfig})
    app.write({"format": 2, "exports": {"cluster": "cluster.cluster"}}, cluster=cluster).run()
    settings = placed("k8s.config-map", {"cluster": "team.cluster"})
    importing(reader, {"graph": "../spare-app"}, settings=settings)
    assert "Add a k8s.existing-cluster" in reader.run(status=1).steps["team/cluster"]["reason"]

    importing(
        reader, {"graph": "../spare-app"}, settings=settings, own=app.cluster_instance()
    ).run()
    assert app.names("configmaps") == ["settings"]
    assert reader.holding("client-key-data") == []

    app.destroy()
    reader.destroy()
    assert app.names("configmaps") == []


ISSUER = """
import stackwire
from stackwire.k8s import Cluster

class IssuerUnit(stackwire.Unit, type="my.issuer", program="program"):
    class Args(stackwire.Args):
        kubeconfig: stackwire.Secret
        namespace: str

    class Outputs(stackwire.Outputs):
        cluster: Cluster

def program(ctx):
    kubeconfig = ctx.credential("kubeconfig", ctx.args.kubeconfig.reveal())
    cluster = Cluster(id="made", kubeconfig=kubeconfig, namespace=ctx.args.namespace)
    return IssuerUnit.Outputs(cluster=cluster)
"""


@corner
def test_a_credential_that_the_exporter_issues_is_sealed_in_the_export(spare_app, reader):
    app = spare_app
    app.put("units.py", ISSUER)
    made = instance("my.issuer", kubeconfig={"file": app.kubeconfig}, namespace=app.namespace)
    top = {"format": 2, "modules": ["units.py"], "exports": {"made": "made"}}
    app.write(top, cluster=None, made=made).run()
    settings = placed("k8s.config-map", {"cluster": "team.made"})
    importing(reader, {"graph": "../spare-app"}, settings=settings).run()
    assert app.names("configmaps") == ["settings"]
    assert app.holding("client-key-data") == reader.holding("client-key-data") == []

    app.destroy()
    reader.destroy()
    assert app.names("configmaps") == []


@corner
def test_only_the_export_of_a_made_cluster_carries_its_kubeconfig(spare_app, reader):
    app = spare_app
    uid = app.uid("namespace", "kube-system")
    app.put("units.py", ISSUER.replace('id="made"', f'id="made", uid="{uid}"'))
    made = instance("my.issuer", kubeconfig={"file": app.kubeconfig}, namespace=app.namespace)
    space = instance("k8s.existing-namespace", {"cluster": "made"}, name=app.namespace)
    top = {"format": 2, "modules": ["units.py"], "exports": {"space": "space", "made": "made"}}
    app.write(top, cluster=None, made=made, space=space).run()

    def reading(**instances):
        return importing(reader, {"graph": "../spare-app"}, **instances)

    named = note(text="${{ from.team.space.name }}")
    assert reading(a=named).run().steps["a"]["status"]["text"] == app.namespace
    assert "client-key-data" not in reader("outputs", "--show-secrets").out

    settings = instance("k8s.config-map", {"namespace": "team.space"})
    reason = reading(a=named, settings=settings).run(status=1).steps["settings"]["reason"]
    assert "with your own kubeconfig" in reason
    assert app.names("configmaps") == []

    with_the_cluster = instance("k8s.config-map", {"namespace": "team.space", "after": "team.made"})
    assert reading(a=named, settings=with_the_cluster).preview().changed["settings"] == "create"
    reading(a=named, settings=settings, own=app.cluster_instance()).run()
    assert app.names("configmaps") == ["settings"]
    app.destroy()
    reader.destroy()
    assert app.names("configmaps") == []
