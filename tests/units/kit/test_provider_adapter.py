"""Units that are written with Pulumi's own classes."""

import pytest
import yaml

from harness.polling import eventually
from stackwire import load
from stackwire_engine.testing import simulate
from tests.support.project import instance, placed

TYPED = """
import stackwire
from stackwire import Context, Unit
from stackwire.k8s import Cluster


class Typed(Unit, type="co.typed"):
    class Args(stackwire.Args):
        name: str = "typed"
        text: str = "one"
        waits: bool = False

    class Inputs(stackwire.Inputs):
        cluster: Cluster


def program(ctx: Context[Typed]):
    import pulumi_kubernetes as k8s

    never = {"pulumi.com/waitFor": "condition=Never"} if ctx.args.waits else None
    metadata = k8s.meta.v1.ObjectMetaArgs(name=ctx.args.name, annotations=never)
    k8s.core.v1.ConfigMap("settings", metadata=metadata, data={"text": ctx.args.text})
    spec = {"access_modes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    skip = {"name": ctx.args.name, "annotations": {"pulumi.com/skipAwait": "true"}}
    k8s.core.v1.PersistentVolumeClaim("data", metadata=skip, spec=spec)
"""
DYNAMIC = """
import stackwire
from stackwire import Context, Unit


class Touch(Unit, type="co.touch", providers=[]):
    class Args(stackwire.Args):
        name: str


def program(ctx: Context[Touch]):
    from pathlib import Path

    from pulumi import dynamic

    class Files(dynamic.ResourceProvider):
        def create(self, props):
            Path(props["path"]).touch()
            return dynamic.CreateResult(props["path"], props)

        def diff(self, id, old, new):
            return dynamic.DiffResult(id != new["path"], ["path"] if id != new["path"] else [])

        def delete(self, id, props):
            Path(id).unlink()

    class File(dynamic.Resource):
        pass

    File(Files(), "file", {"path": str(ctx.folder / ctx.args.name)})
"""


def write(project, **args):
    project.put("own_units.py", TYPED)
    cluster = {} if project.cluster else {"cluster": instance("k8s.existing-cluster")}
    return project.write({"modules": ["own_units.py"]}, **cluster, it=placed("co.typed", **args))


def test_it_renders_and_simulates_and_check_does_not_import_the_sdk(project):
    rendered = list(yaml.safe_load_all(write(project)("render").out))
    assert rendered[0]["metadata"] == {"name": "typed", "namespace": "default"}
    assert rendered[1]["spec"]["accessModes"] == ["ReadWriteOnce"]
    objects = simulate(load(project.folder)).objects
    assert list(objects) == ["ConfigMap default/typed", "PersistentVolumeClaim default/typed"]
    assert objects["ConfigMap default/typed"]["data"] == {"text": "one"}
    assert "pulumi" not in project("check", env={"PYTHONPROFILEIMPORTTIME": "1"}).err


@pytest.mark.heavy("providers")
def test_it_owns_its_objects_and_they_are_found_after_a_kill(spare_app):
    app = spare_app
    app.cluster.create(app.config_map("theirs"))
    reason = write(app, name="theirs").run(status=1).steps["it"]["reason"]
    assert "does not belong to this graph" in reason
    process = write(app, waits=True).start("run-graph")
    eventually(lambda: app.get("configmap", "typed"))
    process.kill()
    eventually(lambda: not app.processes())
    uid = app.uid("configmap", "typed")
    write(app, text="two").run()
    assert app.uid("configmap", "typed") == uid
    assert "it holds data" in write(app, name="other").run(status=1).json["error"]
    app.destroy("--allow-data-loss=it")
    assert app.names("configmaps,pvc") == ["theirs"]


@pytest.mark.heavy("release")
def test_what_release_0_1_0_deployed_with_it_stays_in_place(spare_app, released):
    app = spare_app
    config = app.cluster.config()
    config["contexts"][0]["context"]["namespace"] = app.namespace
    app.put("ambient", config)
    write(app).run(env=released | {"KUBECONFIG": str(app.folder / "ambient")})
    uids = app.uid("configmap", "typed"), app.uid("pvc", "typed")
    write(app, text="two").run()
    assert (app.uid("configmap", "typed"), app.uid("pvc", "typed")) == uids
    app.destroy("--allow-data-loss=it")
    assert app.names("configmaps,pvc") == []


@pytest.mark.cluster
@pytest.mark.heavy("providers")
def test_a_dynamic_provider_runs_and_its_resource_is_taken_to_hold_data(project):
    def touching(name):
        return project.write({"modules": ["own_units.py"]}, it=instance("co.touch", name=name))

    project.put("own_units.py", DYNAMIC)
    touching("first").run()
    assert (project.folder / "first").exists()
    assert "Resource file: it holds data" in touching("second").run(status=1).json["error"]
    project.destroy("--allow-data-loss=it")
    assert not (project.folder / "first").exists()


@pytest.mark.cluster
def test_a_provider_that_is_not_declared_is_named(project):
    use = 'import pulumi; pulumi.CustomResource("acme:index:Thing", "thing", {})'
    project.put("own_units.py", DYNAMIC.partition("    from pathlib")[0] + f"    {use}")
    project.write({"modules": ["own_units.py"]}, it=instance("co.touch", name=""))
    assert 'Provider.plugin("acme@VERSION")' in project.run(status=1).steps["it"]["reason"]
