"""Nothing that the graph declares is deleted, whoever would delete it, and a plan lists all that
goes.
"""

import pytest

from harness.api_faults import no_fault
from harness.polling import eventually
from tests.support.project import Project, crd, manifest, placed, raw, volume, web

PROTECTED = {"protect": True}
corner = pytest.mark.heavy("loss")


def scaler(version):
    spec = {
        "maxReplicas": 3,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
    }
    return raw(manifest(f"autoscaling/{version}", "HorizontalPodAutoscaler", "moved", spec=spec))


def claims_in(app, namespace):
    return app.cluster.kubectl("get", "pvc", "-n", namespace, "-ojsonpath={.items[*].metadata.uid}")


def test_another_api_version_is_the_same_object(spare_app):
    app = spare_app
    app.write(scaler=scaler("v1")).run()
    uid = app.uid("hpa", "moved")
    assert app.write(scaler=scaler("v2")).preview().changes("scaler") == {
        "HorizontalPodAutoscaler moved": "update"
    }
    app.run()
    assert app.uid("hpa", "moved") == uid
    app.destroy()
    assert app.names("hpa") == []


def test_an_object_is_found_when_its_version_is_no_longer_served(spare_app):
    app = spare_app
    group = f"{spare_app.namespace}.example.org"
    app.cluster.create(crd(group, "Gadget", versions=("v2", "v1")))
    app.write(
        a=raw(manifest(f"{group}/v1", "Gadget", "a")), b=raw(manifest(f"{group}/v1", "Gadget", "b"))
    ).run()
    uid = app.uid(f"gadgets.{group}", "a")
    app.cluster.create(crd(group, "Gadget", versions=("v2",)))
    eventually(lambda: f"{group}/v1" not in app.cluster.kubectl("api-versions"))
    app.write(a=raw(manifest(f"{group}/v2", "Gadget", "a")))
    app.run("--prune", "--allow-data-loss=b")
    assert (app.names(f"gadgets.{group}"), app.uid(f"gadgets.{group}", "a")) == (["a"], uid)


def test_nothing_is_pruned_while_an_instance_that_might_want_it_is_unplanned(spare_app):
    app = spare_app
    app.write(old=volume(name="data")).run()
    uid = app.uid("pvc", "data")
    app.write(
        typo=placed("k8s.config-map", namespace="tpyo"),
        new=volume({"cluster": "cluster", "after": ["typo"]}, name="data"),
    )
    blocked = app.run("--prune", status=1).steps["old"]
    assert (blocked["result"], "might need it" in blocked["reason"]) == ("blocked", True)
    assert (
        "new takes over"
        in app.write(new=volume(name="data"))
        .run("--prune", "--only=old", status=1)
        .steps["old"]["reason"]
    )
    assert app.run("--prune").changes("old") == {}
    assert app.uid("pvc", "data") == uid


def test_nor_while_the_server_fails_to_answer_for_its_heir(spare_app, faulty):
    app = spare_app
    app.write(old=volume(name="data")).run()
    uid = app.uid("pvc", "data")
    faulty.fault = lambda method, path: (
        503 if "/persistentvolumeclaims/" in path and faulty.faults < 9 else None
    )
    assert app.write(new=volume(name="data")).run("--prune", status=1).results["old"] == "blocked"
    faulty.fault = no_fault
    app.run("--prune")
    assert app.uid("pvc", "data") == uid


def test_an_update_drops_nothing_that_an_instance_outside_the_run_wants(spare_app):
    app = spare_app
    app.write(a=raw(app.config_map("stays"), app.config_map("moves"))).run()
    uid = app.uid("configmap", "moves")
    app.write(a=raw(app.config_map("stays")), b=raw(app.config_map("moves")))
    assert "b takes over" in app.run("--only=a", status=1).steps["a"]["reason"]
    assert app.uid("configmap", "moves") == uid
    app.write(a=raw(app.config_map("stays")), b=raw(app.config_map("unrelated"))).run("--only=a")
    assert app.names() == ["stays"]


def test_an_object_that_the_graph_looks_up_is_not_deleted(spare_app):
    app = spare_app
    app.write(web=web(replicas=0)).run()
    assert (
        "which web looks up"
        in app.write(web=placed("k8s.existing-workload")).run(status=1).steps["web"]["reason"]
    )
    app.write(found=placed("k8s.existing-workload", name="web"))
    assert "which found looks up" in app.run("--prune", status=1).steps["web"]["reason"]
    assert app.names() == ["web"]


def test_a_claim_passes_between_two_instances_that_stay_with_no_consent(spare_app):
    app = spare_app
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec=spec)
    app.write(a=raw(claim, app.config_map("a")) | PROTECTED, b=raw(app.config_map("b"))).run()
    uid = app.uid("pvc", "data")
    plan = app.write(
        a=raw(app.config_map("a")) | PROTECTED, b=raw(claim, app.config_map("b"))
    ).preview()
    assert (plan.changes("a"), plan.changes("b"), plan.err) == (
        {},
        {"PersistentVolumeClaim data": "update"},
        "",
    )
    app.run()
    assert app.uid("pvc", "data") == uid


@pytest.mark.parametrize("placement", ["wire", pytest.param("arg", marks=corner)])
def test_a_protected_volume_does_not_go_with_its_namespace(spare_app, placement):
    app = spare_app
    name = f"{spare_app.namespace}-inner"
    space = placed("k8s.namespace", name=name)
    by_arg = volume(settings=PROTECTED, namespace=name)
    data = volume({"namespace": "space"}, PROTECTED) if placement == "wire" else by_arg
    app.write(space=space).run()
    app.write(space=space, data=data).run()
    uid = claims_in(app, name)
    consent = "--allow-data-loss=*"

    recreated = app.run("--recreate=space", consent, status=1)
    assert recreated.steps["space"]["changes"][1] == {
        "object": f"PersistentVolumeClaim {name}/data",
        "action": "delete",
        "fields": [{"path": "goes with", "before": None, "after": f"Namespace {name}"}],
        "holds_data": True,
    }
    renamed = app.write(space=placed("k8s.namespace", name=f"{name}2"), data=data).run(
        "--only=space", consent, status=1
    )
    pruned = app.write(data=by_arg).run("--prune", consent, status=1)
    for refused in (recreated, renamed, pruned):
        assert (
            f"'data' is protected, and PersistentVolumeClaim {name}/data would be deleted with"
            in refused.err
        )
    assert claims_in(app, name) == uid


def test_what_goes_with_a_namespace_by_consent_is_made_again_or_no_longer_counts_as_deployed(
    spare_app,
):
    app = spare_app
    name = f"{spare_app.namespace}-inner"
    space = placed("k8s.namespace", name=name)
    data = volume(namespace=name)
    app.write(space=space).run()
    app.write(space=space, data=data).run()
    uid = claims_in(app, name)
    assert app.run("--recreate=space", "--allow-data-loss=space").changed == {
        "space": "update",
        "data": "update",
    }
    assert claims_in(app, name) not in ("", uid)
    assert "--allow-data-loss space" in app.write(data=data).run("--prune", status=1).err
    assert app.run("--prune", "--allow-data-loss=space", status=1).results == {
        "cluster": "done",
        "data": "failed",
        "space": "done",
    }
    assert app("status", "--json").steps["data"]["state"] == "unfinished"


@pytest.mark.parametrize("container", ["namespace", pytest.param("crd", marks=corner)])
def test_another_graphs_objects_go_only_with_consent(spare_app, tmp_path, container):
    app = spare_app
    name = f"{spare_app.namespace}-shared"
    ours, theirs, label = {
        "namespace": (
            placed("k8s.namespace", name=name),
            web(replicas=0, namespace=name),
            f"Deployment {name}/theirs",
        ),
        "crd": (
            raw(crd(f"{name}.org", "Gadget")),
            raw(manifest(f"{name}.org/v1", "Gadget", "theirs")),
            "Gadget",
        ),
    }[container]
    app.write(ours=ours).run()
    with Project(tmp_path / "other") as other:
        other.write(cluster=app.cluster_instance(), theirs=theirs).run()
    for refused in (app.destroy(status=1), app.write().run("--prune", status=1)):
        assert label in refused.err
        assert "--allow-data-loss ours" in refused.err
    assert any(
        label in each["object"]
        for each in app.destroy("--allow-data-loss=ours").steps["ours"]["changes"]
    )


def mounted(app):
    reader = web(
        inputs={"volumes": ["data"]}, mounts={"/data": "data"}, probes={"readiness": {"period": 1}}
    )
    app.write(data=volume(), reader=reader).run()
    return app.uid("pvc", "data")


@pytest.mark.node
@pytest.mark.heavy("loss")
def test_a_mounted_volume_is_recreated_and_its_reader_comes_back(app):
    uid = mounted(app)
    app.run("--recreate=data", "--allow-data-loss=data")
    assert app.uid("pvc", "data") != uid
    app("terminal", "reader", "--", "touch", "/data/new")


@corner
@pytest.mark.node
def test_a_claim_that_is_being_deleted_is_never_healthy_and_what_holds_it_is_named(app):
    uid = mounted(app)
    app.kubectl("delete", "pvc", "data", "--wait=false")
    assert (
        "is being deleted, and is held by the pod reader-"
        in app("drift", "--json", status=3).steps["data"]["reason"]
    )
    assert (
        "is being deleted, and is held by the pod reader-"
        in app.run("--force", status=1).steps["data"]["reason"]
    )
    assert app.uid("pvc", "data") == uid
    app.run("--recreate=data", "--allow-data-loss=data")
    app("drift")


@corner
@pytest.mark.node
def test_a_recreate_that_is_killed_converges(app):
    uid = mounted(app)
    # The finalizer holds the run in the middle of the deletion.
    app.kubectl("patch", "pvc", "data", '--patch={"metadata": {"finalizers": ["test/hold"]}}')
    run = app.start("run-graph", "--recreate=data", "--allow-data-loss=data")
    eventually(lambda: "deletionTimestamp" in app.get("pvc", "data")["metadata"])
    run.kill()
    run.wait()
    release = '--patch={"metadata": {"$deleteFromPrimitiveList/finalizers": ["test/hold"]}}'
    app.kubectl("patch", "pvc", "data", release)
    app.run("--recreate=data", "--allow-data-loss=data")
    assert app.uid("pvc", "data") != uid
    app("drift")


def test_a_deletion_waits_for_a_reader_that_can_be_planned_only_in_the_run(spare_app):
    app = spare_app
    group = f"{app.namespace}.example.org"
    app.write(base=raw(app.config_map("moves"), app.config_map("goes"))).run()
    uid = app.uid("configmap", "moves")
    heir = raw(app.config_map("moves"), manifest(f"{group}/v1", "Gizmo", "one"))
    heir["inputs"]["after"] = ["base"]
    run = app.write(base=raw(crd(group, "Gizmo")), heir=heir).run()
    assert run.changes("base")["ConfigMap goes"] == "delete"
    assert (app.names("configmaps"), app.uid("configmap", "moves")) == (["moves"], uid)
    assert app.run().changed == {}


def test_and_is_put_off_for_as_long_as_that_reader_fails(spare_app):
    app = spare_app
    app.write(base=raw(app.config_map("stays"), app.config_map("moves"))).run()
    uid = app.uid("configmap", "moves")
    heir = raw(app.config_map("moves"), manifest("v1", "ConfigMapp", "typo"))
    heir["inputs"]["after"] = ["base"]
    app.write(base=raw(app.config_map("stays")), heir=heir)
    for _ in range(2):
        assert "might need it" in app.run(status=1).steps["base"]["reason"]
        assert app.uid("configmap", "moves") == uid
    app.write(base=raw(app.config_map("stays"))).run()
    assert app.names("configmaps") == ["stays"]


def test_a_volume_whose_state_is_damaged_does_not_go_with_its_namespace(spare_app):
    app = spare_app
    inner = f"{app.namespace}-inner"
    data = volume({"cluster": "cluster", "after": ["space"]}, PROTECTED, namespace=inner)
    app.write(space=placed("k8s.namespace", name=inner), data=data).run()
    uid = claims_in(app, inner)
    next(app.folder.rglob("default.data.json")).write_text("{")
    flags = ("--only=space", "--recreate=space", "--allow-data-loss=space")
    assert "whose state is damaged" in app.run(*flags, status=1).steps["space"]["reason"]
    assert claims_in(app, inner) == uid


def test_a_partial_destroy_keeps_what_the_rest_of_the_graph_wants(spare_app):
    app = spare_app
    service = manifest("v1", "Service", "db", spec={"ports": [{"port": 80}]})
    app.write(old=volume(name="data"), maker=raw(service)).run()
    uid = app.uid("pvc", "data")
    app.write(new=volume(name="data"), maker=raw(service), db=placed("k8s.existing-service"))
    steps = app.destroy("--only=old,maker", status=1).steps
    assert "new takes over" in steps["old"]["reason"]
    assert "which db looks up" in steps["maker"]["reason"]
    assert (app.uid("pvc", "data"), app.names("services")) == (uid, ["db"])


def test_an_object_that_is_looked_up_does_not_go_with_its_namespace(spare_app):
    app = spare_app
    inner = f"{app.namespace}-inner"
    app.write(space=placed("k8s.namespace", name=inner)).run()
    app.cluster.kubectl("create", "service", "clusterip", "theirs", "--tcp=80", "-n", inner)
    app.write(theirs=placed("k8s.existing-service", namespace=inner))
    assert "theirs looks it up" in app.run("--prune", status=1).steps["space"]["reason"]
    app.cluster.kubectl("get", "service", "theirs", "-n", inner)


@corner
@pytest.mark.node
def test_recreating_a_volume_restarts_a_bare_pod_that_mounts_it(app):
    container = {"name": "main", "image": "busybox:stable", "command": ["sleep", "1000"]}
    spec = {
        "containers": [container | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "terminationGracePeriodSeconds": 0,
    }
    app.write(data=volume(), bare=raw(manifest("v1", "Pod", "bare", spec=spec))).run()
    eventually(lambda: app.get("pod", "bare")["status"]["phase"] == "Running")
    before = app.uid("pod", "bare")
    app.run("--recreate=data", "--allow-data-loss=data")
    assert app.uid("pod", "bare") != before
