"""What release 0.1.0 itself has deployed carries on under this code."""

import json
from contextlib import nullcontext

import pytest

from harness import servers as backends
from harness.polling import eventually
from tests.support.project import instance, manifest, placed, raw, volume, web

CHART = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: charted}
spec:
  selector: {matchLabels: {app: charted}}
  template:
    metadata: {labels: {app: charted}, annotations: {rolls-at-each-upgrade: {{ randAlpha 8 }} }}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: main, image: "busybox:stable", command: [sleep, "999"]}]
"""


def scaler(version):
    spec = {
        "maxReplicas": 3,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"},
    }
    return raw(manifest(f"autoscaling/{version}", "HorizontalPodAutoscaler", "scaler", spec=spec))


@pytest.mark.node
@pytest.mark.long
def test_no_object_is_replaced_no_pod_rolled_and_no_job_run_again(app, released):
    name = f"{app.namespace}-old"
    here = {"namespace": "space"}

    def lasting():
        listed = app.cluster.kubectl(
            "get", "all,pvc,secrets,configmaps,networkpolicies", "-n", name, "-ojson"
        )
        return {
            each["metadata"]["uid"]: (each["kind"], each.get("data"))
            for each in json.loads(listed)["items"]
        }

    app.put("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}")
    app.put("chart/templates/all.yaml", CHART)
    once = {"kind": "Job", "image": "busybox:stable", "command": ["true"], "wait": False}
    graph = {
        "space": placed("k8s.namespace", name=name, isolated=True),
        "keys": instance("k8s.secret", here, generated={"password": 16}),
        "data": volume(here),
        "web": web(
            inputs=here | {"config": ["keys"], "volumes": ["data"]},
            mounts={"/data": "data"},
            service={},
        ),
        "once": instance(
            "k8s.workload", here, **once, patch={"spec": {"ttlSecondsAfterFinished": 0}}
        ),
        "demo": instance("k8s.helm-release", here, path="chart"),
    }
    app.write(**graph, scaler=scaler("v1")).run(env=released)
    eventually(lambda: {"Job", "Pod"} - {kind for kind, _ in lasting().values()} == {"Job"})
    eventually(lambda: [kind for kind, _ in lasting().values()].count("Pod") == 2)
    before = lasting()
    uid = app.uid("hpa", "scaler")
    assert {each["edits"] for each in app("status", "--json").steps.values()} == {""}

    run = app.write(**graph, scaler=scaler("v2")).run()
    assert not [each for each in run.steps.values() if "unset" in each["reason"]]
    assert run.changes("once") == {"NetworkPolicy once": "update"}, "the way to DNS is wider"
    assert run.changes("web") == {"NetworkPolicy web": "update", "Deployment web": "update"}
    assert app.cluster.kubectl("get", "deployment", "web", "-n", name, "-oyaml").count("Recreate")
    after = lasting()
    assert {key: after.pop(key, None) for key in before} == before
    assert list(after.values()) == [("NetworkPolicy", None)], "the chart's pods may use DNS"
    assert app.uid("hpa", "scaler") == uid
    app("drift")
    app.destroy("--allow-data-loss=data", "--allow-data-loss=keys")


@pytest.mark.heavy("release")
@pytest.mark.parametrize("backend", ["folder", "postgres"])
def test_a_secret_that_it_stored_in_the_clear_is_cleaned_from_the_history_too(
    spare_app, released, backend
):
    app = spare_app
    value = "stored-in-the-clear"
    app.cluster.create(
        {**app.config_map("keys"), "kind": "Secret", "data": {}, "stringData": {"password": value}}
    )
    with backends.postgres() if backend == "postgres" else nullcontext() as url:

        def leaks():
            return app.holding(value) + (backends.rows_holding(url, value) if url else [])

        app.write(
            {"backend": url} if url else {}, keys=placed("k8s.secret", generated={"password": 16})
        )
        app.run("--adopt=keys", env=released)
        assert leaks()
        assert value not in app.preview().out
        assert f"the values of the Secret {app.namespace}/keys in the clear" in app.run().err
        assert leaks() == []
        assert "rotate" not in app.run().err
        app.destroy("--allow-data-loss=keys")
    assert app.names() == []
