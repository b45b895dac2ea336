"""Day two: renames, departures, ownership and consent."""

from tests.support.project import instance, note, placed, web


def test_a_rename_recreates_nothing(app):
    graph = {"web": web(replicas=0), "svc": instance("k8s.service", {"workload": "web"})}
    app.write(**graph).run()
    app("rename", "web", "front")
    assert app.run().changed == {}
    app.write(web=graph["web"], by_hand=graph["svc"] | {"id": "svc"})
    assert app.run("--prune").changed == {}
    assert app.names() == ["svc", "web"]


def test_what_left_the_file_is_listed_until_pruned_even_without_its_package(app):
    app.write(
        a=app.objects(app.config_map("a")), b=app.objects(app.config_map("b"), after=["a"])
    ).run()
    app.write(cluster=None)
    uninstalled = {"PYTHONPATH": ""}
    for plan in (app.preview(env=uninstalled), app.run(env=uninstalled)):
        assert plan.changed == {}
        assert [name for name, step in plan.steps.items() if step["left_the_file"]] == [
            "b",
            "a",
            "cluster",
        ]
    assert "--prune destroys it" in app("preview", env=uninstalled).out
    assert app.names() == ["a", "b"]
    pruned = app.run("--prune", env=uninstalled)
    assert pruned.err.index("b: deleted") < pruned.err.index("a: deleting")
    assert (app.names(), app("status", "--json").steps) == ([], {})


def test_an_instance_is_not_pruned_while_a_failed_one_still_depends_on_it(app):
    app.write(a=note(), b=note("a")).run()
    assert app.write(b=note(fault="fail")).run("--prune", status=1).results["a"] == "blocked"
    assert app.write(b=note()).run("--prune").changed == {"b": "update", "a": "delete"}


def test_protect_refuses_every_way_to_destroy(app):
    def kept(name):
        return app.objects(app.config_map(name), settings={"protect": True})

    app.write(a=kept("a"), b=app.objects(app.config_map("b"))).run()
    assert "'a' is protected" in app.destroy(status=1).err
    assert "'a' is protected" in app.run("--recreate=a", status=1).err
    assert "would delete ConfigMap" in app.write(a=kept("renamed")).run(status=1).err
    assert "'a' is protected" in app.write().run("--prune", status=1).err
    assert app.names() == ["a", "b"]
    app.write(a=app.objects(app.config_map("a"))).destroy()
    assert app.names() == []


def test_replacing_what_holds_data_needs_its_own_consent(app):
    def claim(storage_class):
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage_class,
            "resources": {"requests": {"storage": "1Mi"}},
        }
        metadata = {"name": "data", "namespace": app.namespace}
        return app.objects(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": metadata,
                "spec": spec,
            }
        )

    app.write(data=claim("slow"), db=web(kind="StatefulSet", replicas=0), free=note()).run()
    uid = app.uid("pvc", "data")
    app.write(data=claim("fast"), db=web(replicas=0), free=note(text="changed"))
    shown = app("preview")
    assert "data  (replaced; its data is lost)" in shown.out
    assert "A run would be refused" in shown.err
    refused = app.run(status=1)
    assert refused.suggested_flags == ["--allow-data-loss", "data"]
    assert (app.uid("pvc", "data"), app.outputs()["free"]["note"]["text"]) == (uid, "")
    app.run("--allow-data-loss=data")
    assert app.uid("pvc", "data") != uid
    assert "--allow-data-loss data" in app.run("--recreate=data", status=1).err


def test_recreate_makes_new_objects(app):
    app.write(a=app.objects(app.config_map("a")), b=note("a.uid")).run()
    uid = app.uid("configmap", "a")
    assert app.run("--recreate=a").changed == {"a": "update", "b": "update"}
    assert uid != app.uid("configmap", "a") in app.outputs()["b"]["note"]["text"]


def test_someone_elses_object_is_refused_and_never_deleted_unless_adopted(app):
    app.cluster.create(app.config_map("taken", key="theirs"))
    uid = app.uid("configmap", "taken")
    in_the_clusters_namespace = app.config_map("taken") | {"metadata": {"name": "taken"}}
    app.write(a=app.objects(app.config_map("own"), in_the_clusters_namespace))
    for result in (app.preview(status=1), app.run(status=1)):
        assert "--adopt a" in result.steps["a"]["reason"]
    app.destroy()
    assert (app.names(), app.get("configmap", "taken")["data"]) == (["taken"], {"key": "theirs"})
    plan = app.preview("--adopt=a")
    [taken] = [change for change in plan.steps["a"]["changes"] if change["action"] == "update"]
    assert taken["fields"] == [{"path": "data.key", "before": '"theirs"', "after": '"value"'}]
    assert f"a takes over ConfigMap {app.namespace}/taken" in plan.err
    app.run("--adopt=a")
    assert (app.uid("configmap", "taken"), app.get("configmap", "taken")["data"]) == (
        uid,
        {"key": "value"},
    )
    app.destroy()
    assert app.names() == []


def test_an_adopted_secret_keeps_what_would_be_generated_and_shows_nothing(app):
    app.kubectl("create", "secret", "generic", "keys", "--from-literal=PASSWORD=in-use-still")
    before = app.get("secret", "keys")["data"]
    app.write(keys=placed("k8s.secret", generated={"PASSWORD": 16}))
    said = app.preview("--adopt=keys").out + app.run("--adopt=keys").out
    assert (app.get("secret", "keys")["data"], before["PASSWORD"] in said, "in-use" in said) == (
        before,
        False,
        False,
    )


def test_a_missing_namespace_fails_the_plan(app):
    plan = app.write(a=placed("k8s.config-map", namespace="nowhere")).preview(status=1)
    assert "has no namespace 'nowhere'" in plan.steps["a"]["reason"]


def test_an_object_that_someone_made_anew_is_theirs(app):
    app.write(a=app.objects(app.config_map("a"))).run()
    app.kubectl("delete", "configmap", "a")
    app.cluster.create(app.config_map("a", key="theirs"))
    app.destroy()
    assert app.get("configmap", "a")["data"] == {"key": "theirs"}


def test_another_environment_is_someone_else(app):
    app.write({"environments": {"prod": {}}}, a=app.objects(app.config_map("a"))).run()
    reason = app.run("--env=prod", status=1).steps["a"]["reason"]
    assert "already exists" in reason
    assert "in the environment 'default'" in reason
    assert "Do not adopt" in reason
    assert "in the environment 'default'" in app.preview("--env=prod", "--adopt=a").err


def test_forget_drops_the_state_and_leaves_the_objects(app):
    app.write(a=app.objects(app.config_map("a"))).run()
    assert "--yes" in app("forget", "a", status=1).err
    assert "Forget or destroy those" in app("forget", "cluster", "--yes", status=1).err
    app("forget", "a", "--yes")
    reason = app.run(status=1).steps["a"]["reason"]
    assert "made by an instance that was removed with `stackwire forget`" in reason
    assert "--adopt a" in reason
    app.destroy()
    assert app.names() == ["a"]


def test_two_instances_that_make_one_object_are_refused_before_any_change(app):
    app.write(
        a=app.objects(app.config_map("same")),
        b=app.objects(app.config_map("same")),
        c=app.objects(app.config_map("c")),
    )
    assert f"'a' and 'b' would both make ConfigMap {app.namespace}/same" in app.run(status=1).err
    assert app.names() == []


def test_an_object_passes_from_instance_to_instance_and_never_goes(app):
    def holding(*names, **data):
        return app.objects(*(app.config_map(name, **data) for name in names))

    app.write(a=holding("same", by="a")).run()
    uid = app.uid("configmap", "same")
    app.write(b=holding("same", by="b")).run()
    assert (
        "was taken over by b"
        in app.write(a=holding("same", by="a")).run("--prune").steps["a"]["reason"]
    )
    assert app.get("configmap", "same")["data"] == {"by": "a"}
    app.write(a=holding("other"), c=holding("same", by="c")).run()
    app.write(a=holding("same"), c=holding("other")).run()
    app.write(d=holding("same", by="d")).run("--prune")
    assert (app.names(), app.uid("configmap", "same")) == (["same"], uid)
    app.destroy()
    assert app.names() == []
