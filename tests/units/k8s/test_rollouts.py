"""The defaults with which a rollout loses no request, and gives no volume a second writer."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import urllib3
import yaml

from harness.polling import eventually
from stackwire import load
from stackwire.graph.model import review_of
from stackwire_engine.testing import simulate
from tests.support.project import instance, placed, volume, web

CLUSTER = instance("k8s.existing-cluster")
PAUSE = {"preStop": {"sleep": {"seconds": 5}}}
MOUNTED = {"mounts": {"/data": "data"}}
READ_ONLY = {"mounts": {"/data": {"source": "data", "read_only": True}}}
# This server starts listening late, and exits immediately on SIGTERM.
SERVER = (
    'echo "$GREETING" > /tmp/index.html; sleep 2; trap "exit 0" TERM; '
    "httpd -f -p 8080 -h /tmp & wait"
)


def workload(wires=None, **args):
    return placed("k8s.workload", wires, **{"image": "a", "ports": {"http": 8080}} | args)


def patched(**container):
    return {"spec": {"template": {"spec": {"containers": [{"name": "web", **container}]}}}}


def test_only_pods_that_serve_get_a_pause_and_a_probe(project):
    command = {"exec": {"command": ["true"]}}
    own_patch = patched(lifecycle={"preStop": command}, readinessProbe=command)
    cases = {
        "plain": (workload(), PAUSE, True),
        "stateful": (workload(kind="StatefulSet"), PAUSE, True),
        "unhardened": (workload(hardened=False), PAUSE, True),
        "probed": (workload(probes={"readiness": {"path": "/"}}), PAUSE, False),
        "brief": (workload(termination_grace=4), {"preStop": {"sleep": {"seconds": 2}}}, True),
        "own-hook": (workload(pre_stop=["true"]), {"preStop": command}, True),
        "no-hook": (workload(pre_stop=[]), None, True),
        "web": (workload(patch=own_patch), {"preStop": command}, False),
        "instant": (workload(termination_grace=0), None, False),
        "worker": (workload(ports={}), None, False),
        "job": (workload(kind="Job"), None, False),
        "imported": (workload(selector={"app": "a"}, hardened=False), None, False),
    }
    pair = workload(containers={"helper": {"image": "b"}})
    project.write(cluster=CLUSTER, pair=pair, **{name: case[0] for name, case in cases.items()})
    pods = {
        found["metadata"]["name"]: found["spec"]["template"]["spec"]["containers"]
        for found in yaml.safe_load_all(project("render").out)
        if "template" in found["spec"]
    }
    assert [container["lifecycle"] for container in pods.pop("pair")] == [PAUSE, PAUSE]
    assert {
        name: (container.get("lifecycle"), "startupProbe" in container)
        for name, [container] in pods.items()
    } == {name: case[1:] for name, case in cases.items()}


def test_a_deployment_on_a_volume_with_one_writer_is_recreated(project):
    own = {"volumes": ["data"]}
    project.write(
        cluster=CLUSTER,
        data=volume(),
        shared=volume(access_modes=["ReadWriteMany"]),
        writer=workload(own, **MOUNTED),
        preparer=workload(own, init_containers={"first": {"image": "a", **MOUNTED}}),
        readers=workload(own, replicas=2, **READ_ONLY),
        asked=workload(own, replicas=2, rollout={"strategy": "RollingUpdate"}, **MOUNTED),
        sharers=workload({"volumes": {"data": "shared"}}, replicas=2, **MOUNTED),
    )
    assert {
        found["metadata"]["name"]: found["spec"].get("strategy", {}).get("type")
        for found in simulate(load(project.folder)).objects.values()
        if found["kind"] == "Deployment"
    } == {
        "writer": "Recreate",
        "preparer": "Recreate",
        "readers": None,
        "asked": "RollingUpdate",
        "sharers": None,
    }


@pytest.mark.parametrize(
    ("mode", "args"),
    [
        ("ReadWriteOnce", MOUNTED | {"replicas": 2}),
        ("ReadWriteOnce", MOUNTED | {"replicas": 2, "rollout": {"strategy": "Recreate"}}),
        ("ReadWriteOnce", MOUNTED | {"replicas": 2, "kind": "StatefulSet"}),
        ("ReadWriteOnce", MOUNTED | {"autoscale": {"max": 2}}),
        ("ReadWriteOnce", MOUNTED | {"rollout": {"max_unavailable": 0}}),
        ("ReadWriteOncePod", READ_ONLY | {"replicas": 2}),
    ],
)
def test_several_pods_on_such_a_volume_are_refused(project, mode, args):
    web_pods = workload({"volumes": ["data"]}, **args)
    project.write(cluster=CLUSTER, data=volume(access_modes=[mode]), web=web_pods)
    [problem] = review_of(load(project.folder)).errors
    assert f"share the volume 'data', which is {mode}" in problem.cause


def test_a_running_deployment_changes_its_strategy_in_place(spare_app):
    app = spare_app
    app.write(data=volume(), web=web()).run()
    uid = app.uid("deployment", "web")
    app.write(data=volume(), web=web(inputs={"volumes": ["data"]}, **MOUNTED)).run()
    live = app.get("deployment", "web")
    assert (live["spec"]["strategy"], live["metadata"]["uid"]) == ({"type": "Recreate"}, uid)
    app.write(data=volume(), web=web(inputs={"volumes": ["data"]}, replicas=2, **MOUNTED))
    assert "several pods would share" in app.run(status=1).steps["web"]["reason"]


@pytest.mark.heavy("objects")
def test_a_patch_gives_such_a_volume_only_to_a_deployment_that_is_recreated(spare_app):
    app = spare_app
    app.kubectl("create", "deployment", "theirs", "--image=a")
    app.write(
        data=volume(),
        theirs=placed("k8s.existing-workload"),
        more=instance("k8s.workload", {"existing": "theirs", "volumes": ["data"]}, **MOUNTED),
    )
    assert "would share a ReadWriteOnce volume" in app.run(status=1).steps["more"]["reason"]
    recreate = '{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}'
    app.kubectl("patch", "deployment", "theirs", "--type=merge", "--patch", recreate)
    app.run()


@pytest.mark.node
@pytest.mark.heavy("objects")
def test_three_rollouts_lose_no_request(app):
    hosts = [f"{name}.{app.namespace}.localhost" for name in ("inline", "apart")]

    def deploy(greeting):
        server = {"command": ["sh", "-c", SERVER], "env": {"GREETING": greeting}}
        server["image"] = "busybox:stable"
        app.write(
            inline=workload(replicas=2, route={"hosts": hosts[:1]}, **server),
            apart=workload(**server),
            service=instance("k8s.service", {"workload": ["apart"]}),
            route=instance("k8s.http-route", {"service": "service"}, hosts=hosts[1:]),
        ).run()

    def ask(host):
        url = f"http://127.0.0.1:{app.cluster.ports['http']}/"
        answer = urllib3.request("GET", url, headers={"Host": host}, retries=False, timeout=10)
        return answer.status, answer.data.decode().strip()

    def poll(host):
        answers = Counter()
        while not (done.is_set() and answers.total() >= 1000):
            answers[ask(host)] += 1
            time.sleep(0.01)
        return answers

    done = Event()
    deploy("0")
    eventually(lambda: all(ask(host) == (200, "0") for host in hosts))
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(poll, host) for host in hosts]
        try:
            for greeting in "123":
                deploy(greeting)
            eventually(lambda: len(app.names("pods")) == 3)
        finally:
            done.set()
    for answers in polls:
        assert set(answers.result()) == {(200, greeting) for greeting in "0123"}


@pytest.mark.heavy("release")
def test_the_plan_of_an_upgrade_shows_why_pods_roll(spare_app, released_0_2_0):
    app = spare_app
    app.write(
        data=volume(),
        served=workload(),
        worker=workload(ports={}),
        writer=workload({"volumes": ["data"]}, **MOUNTED),
    ).run(env=released_0_2_0)
    plan = app.preview()
    assert "preStop" in str(plan.fields("served"))
    assert not [
        path for name in ("worker", "writer") for path in plan.fields(name) if "template" in path
    ]
    app.run()
    assert app.get("deployment", "writer")["spec"]["strategy"] == {"type": "Recreate"}
