"""`rotate`, and what else is said of generated secrets."""

from base64 import b64decode

import pytest

from tests.support.project import instance, placed, web


@pytest.mark.heavy("values")
def test_a_secret_is_kept_with_a_word_until_it_is_rotated(spare_app):
    app = spare_app

    def write(length):
        return app.write(
            keys=placed("k8s.secret", generated={"password": length}),
            tls=placed("k8s.certificate", hosts=["a.test"]),
            web=web(inputs={"config": ["keys"]}, env_from=["keys"]),
        )

    def value(name="keys", key="password"):
        return b64decode(app.get("secret", name)["data"][key])

    assert "has no generated secret" in write(16).rotate("keys", status=1).err
    app.run()
    first = value()
    generation = app.get("deployment", "web")["metadata"]["generation"]

    assert "16 characters instead of 24" in write(24).run().steps["keys"]["warnings"][0]
    recreated = app.run("--recreate=keys", "--allow-data-loss=keys")
    assert "secrets are kept" in recreated.steps["keys"]["warnings"][-1]
    assert value() == first

    rotation = app.rotate("keys")
    assert rotation.changed == {"keys": "update", "web": "update"}
    assert (len(value()), rotation.steps["keys"]["warnings"]) == (24, [])
    assert app.get("deployment", "web")["metadata"]["generation"] > generation

    key = value("tls", "tls.key")
    app.rotate("tls")
    assert value("tls", "tls.key") != key
    assert "has no generated secret" in app.rotate("web", status=1).err
    assert app.run().changed == {}
    pruned = app.write().preview("--prune").steps
    assert "generated secrets are deleted" in pruned["keys"]["warnings"][0]
    assert pruned["web"]["warnings"] == []


def password_of(project, name):
    return project.outputs("--show-secrets")[name]["password"]["value"]


@pytest.mark.cluster
def test_a_rotation_keeps_the_deployed_vars_and_deploys_no_edit(project):
    def write(note):
        reader = instance("test.password", {"source": "a"}, note=note)
        other = instance("test.password", note="${{ vars.other }}")
        top = {"format": 2, "vars": {"tag": "v1", "other": "x"}}
        return project.write(top, a=instance("test.password"), b=reader, other=other)

    write("${{ vars.tag }}").run("--var=tag=v2")
    project.run("--only=other", "--var=other=y")
    first = password_of(project, "b")
    assert project.rotate("a").steps["b"]["reason"] == "input source changed"
    assert password_of(project, "b") != first
    assert project.preview("--var=tag=v2", "--var=other=y").changed == {}
    assert "'b' has changes that are not deployed" in write("edited").rotate("a", status=1).err


FRAGILE = """
import pulumi
import stackwire

class KeyUnit(stackwire.Unit, type="my.key", program="program"):
    class Outputs(stackwire.Outputs):
        pass

def program(ctx):
    digest = sum(ord(each) << index for index, each in enumerate(ctx.generated("key").reveal()))
    ctx.status("digest", str(digest))
    if (ctx.folder / "full").exists() and not pulumi.runtime.is_dry_run():
        raise OSError(28, "No space left on device")
    return KeyUnit.Outputs()
"""


def test_a_rotation_that_fails_before_its_secret_is_stored_is_finished_by_the_next_run(project):
    project.put("units.py", FRAGILE)
    project.write({"format": 2, "modules": ["units.py"]}, a=instance("my.key"))
    first = project.run().steps["a"]["status"]
    project.put("full", "")
    assert "No space left" in project.rotate("a", status=1).steps["a"]["reason"]
    (project.folder / "full").unlink()
    assert "secrets are regenerated" in project.preview().steps["a"]["reason"]
    assert project.run().steps["a"]["status"] != first
    assert project.run().changed == {}


@pytest.mark.heavy("values")
def test_a_rotation_deploys_no_edited_file(spare_app):
    app = spare_app
    app.put("app.ini", "one")
    settings = placed("k8s.config-map", {"after": "keys"}, files={"app.ini": "app.ini"})
    app.write(keys=placed("k8s.secret", generated={"password": 16}), settings=settings).run()
    app.put("app.ini", "two")
    assert "app.ini changed" in app.rotate("keys", status=1).err


@pytest.mark.heavy("values")
def test_the_run_that_finishes_a_rotation_runs_no_job(spare_app, faulty):
    app = spare_app
    job = placed("k8s.workload", {"config": ["keys"]}, kind="Job", image="a", env_from=["keys"])
    app.write(keys=placed("k8s.secret", generated={"password": 16}), job=job).run()
    before = app.uid("job", "job"), app.get("secret", "keys")["data"]
    faulty.fault = lambda method, path: 403 if method == "PATCH" and "dryRun" not in path else None
    app.rotate("keys", status=1)
    faulty.fault = lambda method, path: None
    app.run()
    assert app.uid("job", "job") == before[0]
    assert app.get("secret", "keys")["data"] != before[1]
