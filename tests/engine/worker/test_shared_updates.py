"""A run with shared Pulumi updates leaves the same state and cluster as `--parallel 1` does."""

import json
import re
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import psutil
import pytest

from harness.api_faults import FaultyApi
from harness.polling import eventually
from stackwire_engine.state.checkpoint import SECRET_SIGNATURE
from tests.support.project import Project, instance, note, placed, web

pytestmark = pytest.mark.cluster

# What differs between any two runs. Records and live outputs are compared by other means.
_VARYING = ("created", "modified", "id", "outputs", "sourcePosition", "stackTrace")


@pytest.fixture
def twins(tmp_path, app):
    """Two projects with a namespace each: the first shares updates, and the second does not."""
    with ExitStack() as stack:
        alone = Project(tmp_path / "alone", app.cluster, f"{app.namespace}-alone")
        yield [(app, "--parallel=8"), (stack.enter_context(alone), "--parallel=1")]


def graph(project, version, **more):
    maps = {name: project.objects(project.config_map(name, key=version)) for name in "ab"}
    env = {"TOKEN": {"env": "TOKEN"}}
    return project.write(
        **maps,
        web=web(version, replicas=0, env=env | {"V": version}, service={}),
        keys=placed("k8s.secret", data={"token": {"env": "TOKEN"}}),
        **more,
    )


def stacks(project):
    """The resources of each stack, without what differs between two runs."""

    def plain(value):
        if isinstance(value, dict):
            is_secret = SECRET_SIGNATURE in value
            return "secret" if is_secret else {key: plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list) else value

    def comparable(resource):
        kept = {key: value for key, value in resource.items() if key not in _VARYING}
        kept["outputs"] = sorted(resource.get("outputs", ()))
        kept["provider"] = resource.get("provider", "").rpartition("::")[0]
        kept["dependencies"] = sorted(resource.get("dependencies", ()))
        if resource["type"].startswith("stackwire:"):
            claims = json.loads(kept.pop("inputs")["record"])["holdings"]["claims"]
            kept["claims"] = [claim["fields"]["key"] for claim in claims]
        return without_ids(project, plain(kept))

    found = {}
    for file in project.folder.glob(".stackwire/state/.pulumi/stacks/test/default.[!_]*.json"):
        resources = json.loads(file.read_text())["checkpoint"]["latest"]["resources"]
        earlier = set()
        for resource in resources:  # The order may differ, but Pulumi needs dependencies first.
            assert earlier.issuperset(resource.get("dependencies", ())), file
            earlier.add(resource["urn"])
        found[file.stem] = sorted(map(comparable, resources))
    return found


def without_ids(project, value):
    text = json.dumps(value, sort_keys=True).replace(project.namespace, "NAMESPACE")
    text = re.sub(r'("stackwire/[\w.-]*(?:checksum|secrets)[\w.-]*": )"[^"]*"', r'\1""', text)
    return re.sub(r"test/default/[0-9a-f]{8}", "OWNER", text)


def live(project):
    items = json.loads(project.kubectl("get", "configmaps,secrets,deployments", "-ojson"))["items"]
    return sorted(
        without_ids(project, [item["metadata"]["name"], item.get("data"), item.get("spec")])
        for item in items
    )


def run_both(twins, version, *flags, status=0, **more):
    results = []
    for project, parallel in twins:
        extra = {name: make(project) for name, make in more.items()}
        results.append(graph(project, version, **extra).run(parallel, *flags, status=status))
    assert results[0].results == results[1].results
    assert results[0].changed == results[1].changed
    assert_alike(twins)
    return results


def assert_alike(twins):
    (shared, _), (alone, _) = twins
    assert stacks(shared).keys() == stacks(alone).keys()
    for name, resources in stacks(shared).items():
        assert list(map(json.loads, resources)) == list(map(json.loads, stacks(alone)[name])), name
    assert live(shared) == live(alone)


def updates_with_history(project):
    """The stacks that the Pulumi CLI has updated itself, and so were not shared."""
    updates = project.folder.glob(".stackwire/state/.pulumi/history/*/*/*.history.json")
    return sorted({path.parent.name for path in updates})


@pytest.mark.long
def test_creating_failing_updating_and_destroying(twins, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22-token")
    (shared, _), (alone, _) = twins
    previews = [graph(project, "one").preview(parallel) for project, parallel in twins]
    assert previews[0].fields("web").keys() == previews[1].fields("web").keys() != set()
    run_both(twins, "one")
    assert updates_with_history(shared) == []
    assert len(updates_with_history(alone)) == 5

    failing = {
        "rejected": lambda project: project.objects(project.config_map("r", **{"bad key": "x"})),
        "careless": lambda _: instance("test.password", given={"env": "TOKEN"}, fail=True),
        "late": lambda _: note(fault="fail"),
        "slow": lambda _: note(seconds=60, settings={"timeout": 4}),
    }
    first, second = run_both(twins, "two", status=1, **failing)
    for name, step in first.steps.items():
        assert without_ids(shared, step["reason"]) == without_ids(
            alone, second.steps[name]["reason"]
        )
    assert [name for name, step in first.steps.items() if "bad key" in step["reason"]] == [
        "rejected"
    ]
    assert shared.journal().count("start late") == 1
    assert shared.holding("hunter22-token") == []

    run_both(twins, "three", "--prune", "--allow-data-loss=*")
    # Each way of running continues from the other's state, and can decrypt its secrets.
    for project, parallel in zip((alone, shared), ("--parallel=8", "--parallel=1"), strict=True):
        assert graph(project, "four").run(parallel, "--force").changed.keys() >= {"keys", "web"}
        assert project.run().changed == {}
        project.destroy(parallel)
        assert (project.names(), stacks(project)) == ([], {})


@pytest.mark.heavy("recovery")
def test_an_interrupted_member(twins, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22-token")
    for project, parallel in twins:
        project.put("hold-z", "")
        run = graph(project, "one", z=note()).start("run-graph", parallel)
        eventually(lambda project=project: project.has_started("z"))
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
        (project.folder / "hold-z").unlink()
    for project, parallel in twins:
        assert "z" in project.run(parallel).changed
    assert_alike(twins)


def test_a_waiting_member_does_not_hold_up_the_others_and_runs_once(app):
    app.put("hold-slow", "")
    first = app.objects(app.config_map("first"))
    second = app.objects(app.config_map("second"), after=["first.uid"])
    run = app.write(slow=note(), first=first, second=second).start("run-graph")
    eventually(lambda: "second" in app.names())
    (app.folder / "hold-slow").unlink()
    assert run.wait() == 0
    assert app.journal() == ["start slow", "end slow"]
    assert app.run().changed == {}


def test_a_stuck_deletion_does_not_hold_up_the_others(app):
    stuck = app.config_map("stuck", {"finalizers": ["example.com/never"]})
    first = app.objects(app.config_map("first"))
    second = app.objects(app.config_map("second", severity="error"), after=["first.uid"])
    app.write(stuck=app.objects(stuck), first=first, second=second)
    assert app.preview().changes("second") == {"ConfigMap second": "create"}
    app.run()
    destroy = app.start("destroy")
    eventually(lambda: app.names() == ["stuck"])
    app.kubectl(
        "patch", "configmap", "stuck", "--type=merge", '-p={"metadata":{"finalizers":null}}'
    )
    assert (destroy.wait(), app.names()) == (0, [])


def test_a_damaged_stack_is_restored_from_the_history_of_a_shared_update(app):
    app.write(a=app.objects(app.config_map("a")), b=app.objects(app.config_map("b"))).run()
    state = app.folder / ".stackwire/state/.pulumi"
    stack = state / "stacks/test/default.a.json"
    stack.write_text("{")
    assert "history/test/default.a" in str(app("status", status=None))
    [earlier] = state.glob("history/test/default.a/*.checkpoint.json")
    stack.write_bytes(earlier.read_bytes())
    assert app.run().changed == {}


def test_a_program_that_cannot_share_gets_an_update_of_its_own(project):
    project.write(own=note(has_alias=True), other=note()).run()
    assert updates_with_history(project) == ["default.own"]
    assert sorted(project.journal()) == ["end other", "end own", "start other", "start own"]
    assert project.run().changed == {}


@pytest.mark.parametrize(
    "victim",
    [
        "command",
        "pulumi",
        *(
            pytest.param(name, marks=pytest.mark.heavy("recovery"))
            for name in ("interrupt", "host")
        ),
    ],
)
def test_no_object_is_lost_when_a_shared_update_is_killed(app, victim):
    def write(version, names, **more):
        maps = {name: app.objects(app.config_map(name, key=version)) for name in names}
        return app.write(**maps, **more)

    def cli():
        found = (each for each in app.processes() if "--stack=shared" in each.info["cmdline"])
        return next(found, None)

    app.kubeconfig = "proxied"
    with FaultyApi(Path(app.cluster.kubeconfig)) as proxy:
        app.put("proxied", proxy.kubeconfig())
        write("old", "ab").run()
        # Pulumi waits for the answer about `held`, so its checkpoint is not stored yet.
        release = Event()

        def hold(method, path):
            if method != "GET" and "/held" in path and "dryRun" not in path:
                release.wait()

        proxy.fault = hold
        run = write("new", ["a", "b", "c", "held"]).start("run-graph")
        eventually(lambda: "c" in app.names() and app.get("cm", "a")["data"] == {"key": "new"})
        kill(victim, run, eventually(cli))
        if victim == "interrupt":  # The run ends even though the provider's request does not.
            run.wait()
        release.set()
        run.wait()
        eventually(lambda: not app.processes())
        if victim == "pulumi":
            assert (run.returncode, app.run().changed) == (0, {})

        write("old", "ab").run("--prune")
        assert app.names() == ["a", "b"]
        assert app.get("cm", "a")["data"] == {"key": "old"}
        app.destroy()
        assert app.names() == []


@pytest.mark.heavy("recovery")
def test_a_slow_member_of_a_preview_goes_on_alone(spare_app, faulty):
    app = spare_app
    app.write(**{name: app.objects(app.config_map(name)) for name in ("quick", "slow")})
    faulty.fault = lambda method, path: (
        time.sleep(7) if method != "GET" and "/slow" in path else None
    )
    assert app.preview().changed.keys() >= {"quick", "slow"}


def kill(victim, run, process):
    match victim:
        case "command":
            run.kill()
        case "interrupt":
            run.send_signal(signal.SIGINT)
        case "pulumi":
            process.kill()
        case "host":
            psutil.Process(process.ppid()).kill()
