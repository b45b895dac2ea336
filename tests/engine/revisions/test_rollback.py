"""Revisions, rollbacks and atomic runs, through the real command."""

import json
import shutil
import signal
import subprocess

import pytest

from harness.polling import eventually
from tests.support.charts import VALUES, put_chart
from tests.support.project import Project, instance, note, placed, stackwire, volume, web

pytestmark = pytest.mark.cluster
TAGGED = {"format": 2, "vars": {"tag": None}}
TAG = "${{ vars.tag }}"


def revisions(project):
    found = project("history", "--json").json["revisions"]
    return [(each["number"], each["command"], each["result"]) for each in reversed(found)]


def rollback(project, *args, **options):
    return project("rollback", "--yes", "--json", *args, **options)


def texts(project):
    return {name: each["note"]["text"] for name, each in project.outputs().items()}


@pytest.mark.heavy("rollback")
def test_a_rollback_brings_back_args_vars_wires_and_what_from_reads(project):
    project.put(
        "twice.yaml",
        "vars: {of: }\ninstances: {n: {unit: test.note, args: {text: '${{ vars.of }}!'}}}",
    )
    top = TAGGED | {"units": {"my.twice": "twice.yaml"}}
    reader = instance("my.twice", of="${{ from.a.note.text }}")
    project.write(top, a=note(text=TAG, late=True), b=reader).run("--var=tag=one")
    (project.folder / "twice.yaml").unlink()
    project.write(TAGGED, a=note(text=f"new {TAG}"), c=note("a")).run("--var=tag=two", "--prune")
    written = (project.folder / "graph.yaml").read_bytes()

    assert project("history", "--diff=2").out.splitlines() == [
        "~ (vars)",
        '  - tag: "one"',
        '  + tag: "two"',
        "~ a",
        "    args:",
        '  -   text: "one"',
        '  +   text: "new two"',
        "  -   late: true",
        "  +   late: false",
        "- b/n",
        "+ c",
    ]
    back = rollback(project, env={"STACKWIRE_VAR_TAG": "ignored"})
    assert (back.changed, back.json["back_to"]) == (
        {"a": "update", "b/n": "create", "c": "delete"},
        1,
    )
    assert project("status", "--json").steps["b-n"]["status"]["text"] == "one!"
    assert (project.folder / "graph.yaml").read_bytes() == written
    assert "the file is ahead of what is deployed: a, c, b-n." in project("status").out
    assert "no earlier good revision" in rollback(project, status=1).err
    assert "revisions are: 1, 2, 3." in rollback(project, "--to=9", status=2).err

    assert project.run("--prune").steps["a"]["status"]["text"] == "new one"
    assert "ahead" not in project("status").out
    project.destroy()
    assert list((project.folder / ".stackwire/state/.pulumi/stacks/test").iterdir()) == []


@pytest.mark.heavy("rollback")
def test_a_partial_run_is_remembered_as_what_it_left_deployed(project):
    project.write(TAGGED, a=note(text=TAG), b=note(text=TAG)).run("--var=tag=one")
    project.run("--var=tag=two", "--only=a")
    project.run("--var=tag=three")
    rollback(project)
    assert texts(project) == {"a": "two", "b": "one"}
    rollback(project, "--to=3", "--keep=a")
    assert texts(project) == {"a": "two", "b": "three"}


@pytest.mark.heavy("rollback")
def test_secrets_keep_their_present_values_and_no_revision_shows_one(app):
    def write(text):
        app.put("files/conf.ini", f"password=in-a-file-{text}")
        given = instance("test.password", given={"env": "GIVEN"}, note=text)
        return app.write(
            p=given, conf=placed("k8s.config-map", files={"conf.ini": "files/conf.ini"})
        )

    write("old").run(env={"GIVEN": "first-secret"})
    write("new").run(env={"GIVEN": "second-secret"})
    shown = app("history", "--diff=1..2").out
    shutil.rmtree(app.folder / "files")
    rollback(app, env={"GIVEN": "third-secret"})
    assert app.get("configmap", "conf")["data"] == {"conf.ini": "password=in-a-file-old"}
    assert app.outputs("--show-secrets")["p"]["password"]["value"] == "third-secret"
    assert 'args.files["conf.ini"].digest' in shown
    assert "in-a-file" not in shown
    assert not (app.folder / "files").exists()
    for text in ("first-secret", "third-secret", "in-a-file"):
        assert [name for name in app.holding(text) if "conf" not in name] == []
    assert write("old").run(env={"GIVEN": "third-secret"}).changed == {}


def test_newer_instances_go_unless_something_would_be_lost(spare_app):
    app = spare_app
    app.write(a=note()).run()
    app.write(
        a=note(),
        plain=placed("k8s.config-map", data={"a": "b"}),
        data=volume(),
        keys=placed("k8s.secret", generated={"KEY": 8}),
        source=note(),
        guarded=note("source", settings={"protect": True}),
    ).run()
    back = rollback(app)
    assert back.changed == {"plain": "delete"}
    reasons = {
        "data": "holds data",
        "keys": "generated",
        "guarded": "protected",
        "source": "guarded",
    }
    for name, reason in reasons.items():
        assert reason in back.steps[name]["warnings"][-1]
    assert "'guarded' is protected" in rollback(app, "--to=1", "--prune", status=1).err
    assert app.names("pvc,secrets,configmaps") == ["data", "keys"]


def test_what_cannot_go_back_is_refused_or_kept_and_holds_up_no_reader(spare_app):
    app = spare_app

    def write(name, text, storage_class="slow", **more):
        reader = note(text=text) | {"inputs": {"after": "data"}}
        data = volume(name=name, storage_class=storage_class)
        return app.write({"format": 2}, data=data, reader=reader, **more)

    write("first", "old").run()
    uid = app.uid("pvc", "first")
    last = note("reader", fault="fail")
    failed = write("second", "new", last=last).run("--atomic", "--allow-data-loss=dat*", status=1)
    assert failed.json["rollback"]["ok"]
    assert (app.names("pvc"), app.uid("pvc", "first")) == (["first"], uid)

    bad = write("first", "new", "fast", last=last)
    back = bad.run("--atomic", "--allow-data-loss=dat*", status=1).json["rollback"]["instances"]
    assert "cannot be rolled back: this would replace" in back["data"]["warnings"][0]
    assert (back["reader"]["status"]["text"], back["last"]["action"]) == ("old", "delete")
    assert revisions(app)[-1][1:] == ("rollback", "partial")
    assert "rolled back yet: data." in app("status").out
    assert "holds data" in rollback(app, status=1).err
    assert rollback(app, "--allow-data-loss=data").json["ok"]
    assert app.get("pvc", "first")["spec"]["storageClassName"] == "slow"


@pytest.mark.node
def test_a_bad_image_is_taken_back_and_no_job_runs_twice(app):
    def write(word, **api):
        job = placed("k8s.workload", kind="Job", image="busybox:stable", command=["echo", word])
        return app.write({"format": 2}, migrate=job, api=web(word, {"after": "migrate"}, **api))

    def command():
        return app.get("job", "migrate")["spec"]["template"]["spec"]["containers"][0]["command"]

    write("old").run()
    failed = write("new", image="busybox:none", patience=1).run("--atomic", status=1)
    assert failed.json["rollback"]["ok"]
    assert failed.err.index("its effects are not undone") < failed.err.rindex("api: updating")
    assert command() == ["echo", "new"]
    assert "busybox:none" not in app.kubectl("get", "deployment", "-ojson")
    assert revisions(app) == [
        (1, "run-graph", "ok"),
        (2, "run-graph", "failed"),
        (3, "rollback", "ok"),
    ]
    write("old").run("--force", "--only=migrate")
    assert command() == ["echo", "new"]
    rollback(app, "--to=1", "--rerun=migrate")
    assert command() == ["echo", "old"]
    assert app.get("job", "migrate")["status"]["succeeded"] == 1


def test_an_atomic_run_changes_nothing_if_its_plan_fails_and_prunes_nothing_if_it_does(project):
    project.write(a=note(fault="fail"), b=note()).run("--atomic", status=1)
    assert project.outputs() == {}
    project.write(a=note(), b=note()).run()
    project.journal()
    refused = project.write(a=note(fault="refuse"), b=note(text="new")).run("--atomic", status=1)
    assert ("a: it refuses its inputs" in refused.err, project.journal()) == (True, [])
    failed = project.write(a=note(fault="fail")).run("--atomic", "--prune", status=1)
    assert failed.results == {"a": "failed", "b": "blocked"}
    assert "start b" not in project.journal()


@pytest.mark.heavy("rollback")
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_after_a_way_back_that_was_cut_off_the_next_command_says_so(project, blow):
    project.write(a=note(text="old"), b=note("a")).run()
    project.journal()
    (project.folder / "hold-b").touch()
    run = project.write(a=note(text="new"), b=note("a", fault="fail")).start(
        "run-graph", "--atomic"
    )
    eventually(lambda: project.has_started("b"))
    project.journal()
    (project.folder / "hold-b").rename(project.folder / "hold-a")
    eventually(lambda: project.has_started("a"))
    run.send_signal(blow)
    _, said = run.communicate()
    assert blow == signal.SIGKILL or "Run `stackwire rollback` to continue" in said
    (project.folder / "hold-a").unlink()

    refused = project("rotate", "a", "--yes", status=1).err
    for notice in (project("status").out, project.preview().err, refused):
        assert "rollback to revision 1 has not finished" in notice
        assert "rolled back yet: a, b." in notice
    assert revisions(project)[-1][2] == ("unfinished" if blow == signal.SIGKILL else "interrupted")
    rollback(project)
    assert texts(project) == {"a": "old", "b": "( old)"}


@pytest.mark.heavy("rollback")
def test_a_second_checkout_rolls_back_the_first_ones_run(project, backend, tmp_path):
    def git(*words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *who, *words], cwd=project.folder, text=True)

    project.write(TAGGED | {"backend": backend}, a=note(text=TAG)).run("--var=tag=one")
    git("init", "-q")
    git("add", "graph.yaml", "graph.secrets.yaml")
    git("commit", "-qm", "Begin")
    project.run("--var=tag=two", env={"GITLAB_USER_LOGIN": "first"})
    git("clone", "-q", ".", tmp_path / "second")
    second = Project(tmp_path / "unused")
    second.folder = tmp_path / "second"
    newest = second("history", "--json", env={"STACKWIRE_KEY_FILE": "none"}).json["revisions"][0]
    assert (newest["user"], newest["vars"]) == ("first", {"tag": "two"})
    assert (newest["commit"], newest["has_local_edits"]) == (
        git("rev-parse", "HEAD").strip(),
        False,
    )
    assert rollback(second).changed == {"a": "update"}
    assert (project.run().changed, texts(project)) == ({}, {"a": "one"})


@pytest.mark.heavy("rollback")
def test_state_of_release_0_1_0_gets_a_first_revision_to_go_back_to(spare_app, released):
    app = spare_app
    app.put("a.txt", "kept")
    config = placed("k8s.config-map", data={"key": "old"}, files={"a.txt": "a.txt"})
    app.write(config=config, web=web(replicas=0)).run(env=released)
    bad = app.write(
        config=placed("k8s.config-map", data={"key": "new"}),
        web=web(replicas=0),
        last=note(fault="fail"),
    )
    back = bad.run("--atomic", status=1).json["rollback"]
    assert (back["ok"], back["back_to"]) == (True, 1)
    assert "the code of k8s.config-map has changed" in json.dumps(back)
    assert app.get("configmap", "config")["data"] == {"key": "old", "a.txt": "kept"}
    assert app.get("deployment", "web")["metadata"]["generation"] == 1
    assert revisions(app)[0] == (1, "found", "ok")


def test_a_saved_plan_runs_only_while_nothing_has_moved(project, tmp_path):
    saved = tmp_path / "plan"
    env = {"GIVEN": "first-secret"}

    def refusal(*flags, **variables):
        return project.run(f"--plan={saved}", *flags, status=1, env=env | variables).json["error"]

    project.write(TAGGED, a=note(text=TAG), p=instance("test.password", given={"env": "GIVEN"}))
    project.preview("--var=tag=one", f"--save-plan={saved}", env=env)
    assert "the graph has changed" in refusal("--var=tag=two")
    project.run("--var=tag=one", f"--plan={saved}", env=env)
    assert "the state has changed" in refusal("--var=tag=one")
    project.preview("--var=tag=two", f"--save-plan={saved}", env=env)
    assert "the graph has changed" in refusal("--var=tag=two", GIVEN="second-secret")
    assert "its flags differ" in refusal("--var=tag=two", "--force")
    saved.write_bytes(saved.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert project.run("--var=tag=two", f"--plan={saved}", env=env).changed == {"a": "update"}
    saved.write_text("")
    assert "not a valid plan digest" in project.run(f"--plan={saved}", env=env, status=2).err


def test_a_chart_goes_back_with_its_files_and_its_definition_and_runs_no_hook(spare_app):
    app = spare_app
    hook = "{kind: ConfigMap, apiVersion: v1, metadata: {name: 'hook-{{ .Release.Revision }}', "
    hook += "annotations: {helm.sh/hook: pre-upgrade}}}"

    def release(version, **values):
        put_chart(
            app, version=version, values=VALUES.replace("hello", version) + "new: 1" * bool(values)
        )
        app.put("blog/templates/hook.yaml", hook)
        stackwire("add", "chart", "blog", cwd=app.folder)
        top = {"format": 2, "sources": {"chart.blog": {"chart": "blog"}}}
        app.write(top, blog=placed("chart.blog", values=values)).run()

    app.write({"format": 2})
    release("1.0.0")
    release("2.0.0", new=2)
    assert "hooks do not run" in rollback(app).err
    assert '"value": "1.0.0"' in app.kubectl("get", "deployment", "-ojson")
    assert app.names("configmaps") == ["hook-2"]
    app("drift")
    assert app.run().changed == {"blog": "update"}
    assert '"value": "2.0.0"' in app.kubectl("get", "deployment", "-ojson")


@pytest.mark.heavy("rollback")
def test_a_partial_run_does_not_make_a_failed_release_good(project):
    project.write(a=note(text="old"), b=note("a"), c=note()).run()
    project.write(a=note(text="bad"), b=note("a", fault="fail"), c=note()).run(status=1)
    project.run("--only=c", "--force")
    assert revisions(project)[-1] == (3, "run-graph", "partial")
    project.journal()
    assert rollback(project, "--keep=b").json["back_to"] == 1
    assert project.journal() == ["start a", "end a"]


@pytest.mark.heavy("rollback")
def test_an_instance_whose_secret_is_gone_holds_up_no_other(project):
    project.write(p=instance("test.password", given={"env": "OLD"}), a=note(text="old"))
    project.run(env={"OLD": "first-secret"})
    project.write(p=instance("test.password"), a=note(text="bad"), b=note("a", fault="fail"))
    back = project.run("--atomic", status=1).json["rollback"]["instances"]
    assert "cannot be rolled back: the environment variable OLD" in back["p"]["warnings"][0]
    assert back["a"]["status"]["text"] == "old"


@pytest.mark.heavy("rollback")
def test_a_first_deploys_plan_holds_what_it_imports_and_where_it_goes(spare_app, project, tmp_path):
    project.write(TAGGED | {"name": "up", "exports": {"text": "a.note"}}, a=note(text=TAG))
    project.run("--var=tag=reviewed")
    imports = {"format": 2, "imports": {"up": {"graph": "../project"}}}
    app = spare_app.write(imports, b=note("up.text"), keys=placed("k8s.secret", generated={"A": 8}))
    app.preview(f"--save-plan={tmp_path}/plan")
    project.run("--var=tag=other")
    assert "live objects have changed" in app.run(f"--plan={tmp_path}/plan", status=1).err
    project.run("--var=tag=reviewed")
    app.run(f"--plan={tmp_path}/plan")
