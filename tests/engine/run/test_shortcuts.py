"""What `drift` and `destroy` do without Pulumi comes to the same as with it."""

from harness.polling import eventually
from tests.support.project import instance, manifest, raw

TYPED_UNIT = """
import pulumi, stackwire
from stackwire.kit import PlacedInputs, PlacedUnit

class TypedUnit(PlacedUnit, type="own.typed"):
    class Args(stackwire.Args):
        is_guarded: bool
    class Inputs(PlacedInputs):
        pass

def program(ctx):
    from pulumi_kubernetes.core import v1 as core
    metadata = {"name": ctx.id}
    if not ctx.args.is_guarded:
        metadata["annotations"] = pulumi.Output.secret({"token": "opensesame"})
    options = pulumi.ResourceOptions(protect=ctx.args.is_guarded)
    core.ConfigMap("map", metadata=metadata, data={"a": "b"}, opts=options)
"""


def test_drift_sees_that_a_false_value_was_removed(spare_app):
    app = spare_app
    account = manifest("v1", "ServiceAccount", "a", automountServiceAccountToken=False)
    app.write(a=raw(account)).run()
    app.kubectl("patch", "serviceaccount", "a", '--patch={"automountServiceAccountToken": null}')
    assert "automountServiceAccountToken" in app("drift", status=3).out
    app.run("--refresh")
    assert app.get("serviceaccount", "a")["automountServiceAccountToken"] is False


def test_objects_that_do_not_depend_on_each_other_go_together(spare_app):
    app = spare_app
    held = [app.config_map(name, {"finalizers": ["example.com/hold"]}) for name in "ab"]
    app.write(both=raw(*held)).run()
    destroy = app.start("destroy")
    for name in "ab":
        eventually(lambda name=name: "deletionTimestamp" in app.get("configmap", name)["metadata"])
    for name in "ab":
        app.kubectl("patch", "configmap", name, '--patch={"metadata": {"finalizers": null}}')
    assert destroy.wait(60) == 0


def test_destroy_heeds_pulumis_protect_and_takes_secret_annotations(spare_app):
    app = spare_app
    app.put("typed.py", TYPED_UNIT)
    guarded, annotated = (
        instance("own.typed", {"cluster": "cluster"}, is_guarded=each) for each in (True, False)
    )
    app.write({"modules": ["typed.py"]}, guarded=guarded, annotated=annotated).run()
    assert app.destroy(status=1).results["guarded"] == "failed"
    assert app.names() == ["guarded"]
