"""Vars, loops, value wires and patterns, on the real engine."""

import signal

import pytest

from harness.polling import eventually
from tests.support.project import instance, note, placed, stackwire

pytestmark = pytest.mark.cluster
corner = pytest.mark.heavy("values")

TAG = "${{ vars.tag }}"


def write(project, top=None, **instances):
    return project.write({"format": 2, "vars": {"tag": None}} | (top or {}), **instances)


def text_of(project, name, *flags):
    return project.outputs(*flags)[name]["note"]["text"]


@pytest.mark.heavy("values")
def test_a_pull_requests_environment_keeps_its_tag_and_leaves_nothing(project):
    pull = "--env=pr-7"
    write(project, {"environments": {"pr-*": {}}}, a=note(text=TAG, late=True))
    assert "--var tag=VALUE" in project.run(pull, status=2).err
    project.run(pull, "--var=tag=1.10")
    assert project.preview(pull).changed == {}
    assert text_of(project, "a", pull) == "1.10"
    [listed] = project("environments", "--json").json["environments"]
    assert (listed["name"], listed["instances"], listed["declared_as"]) == ("pr-7", 1, "pr-*")

    project.destroy(pull)
    assert sorted(path.name for path in project.files()) == [
        ".gitignore",
        "graph.yaml",
        "journal",
        "meta.yaml",
    ]
    assert project("environments", "--json").json["environments"] == []


def test_values_flow_into_a_config_map_a_variable_and_a_manifest(spare_app):
    app = spare_app
    uid = "${{ from.first.uid.text }}"
    write(
        app,
        first=app.objects(app.config_map("first")),
        password=instance("test.password"),
        map=placed("k8s.config-map", data={"UID": f"is {uid}"}),
        raw=placed("k8s.manifest", objects=[app.config_map("raw", UID=uid)]),
        secret=placed("k8s.secret", data={"URL": "me:${{ from.password.password.value }}@db"}),
    )
    assert app.preview().changed["raw"] == "deferred"
    run = app.run()
    assert app.get("configmap", "map")["data"] == {"UID": f"is {app.uid('configmap', 'first')}"}
    assert app.get("configmap", "raw")["data"] == {"UID": app.uid("configmap", "first")}
    password = app.outputs("--show-secrets")["password"]["password"]["value"]
    template = '--template={{index .data "URL" | base64decode}}'
    assert app.kubectl("get", "secret/secret", template) == f"me:{password}@db"
    assert password not in run.out + run.err
    assert app.holding(password) == []

    stackwire("rename", app.folder, "first", "renamed")
    assert app.run().changed == {}
    assert [name for name, each in app("status", "--json").steps.items() if each["edits"]] == []


@corner
def test_a_reader_reruns_only_for_the_field_that_it_reads(project):
    reader = note(text="<${{ from.a.note.text }}>")
    write(project, a=note(text="one"), b=reader).run()
    assert write(project, a=note(text="one", unseen="x"), b=reader).run().changed == {"a": "update"}
    run = write(project, a=note(text="two"), b=reader).run()
    assert run.steps["b"]["reason"] == 'args.text "<one>" → "<two>"'
    assert list(project.destroy().changed) == ["b", "a"]


@corner
def test_removing_one_tenant_touches_no_other(project):
    def tenants(*names):
        return write(project, t=note(text="${{ each.key }}", settings={"for_each": list(names)}))

    tenants("a", "b", "c").run()
    assert tenants("c", "b").run("--prune").changed == {"t-a": "delete"}


@corner
def test_a_tag_counts_once_it_is_deployed_even_if_the_run_is_killed(project):
    write(project, a=note(text=TAG, late=True), b=note("a", late=True)).run("--var=tag=one")
    project.journal()
    for held, deployed in (("a", "one"), ("b", "two")):
        (project.folder / f"hold-{held}").touch()
        process = project.start("run-graph", "--var=tag=two")
        eventually(lambda held=held: project.has_started(held))
        process.send_signal(signal.SIGKILL)
        process.communicate()
        (project.folder / f"hold-{held}").unlink()
        project.run()
        project.journal()
        assert text_of(project, "a") == deployed


@corner
def test_a_tag_that_failed_to_roll_out_is_not_the_deployed_one(project):
    project.put(
        "app.yaml",
        "vars: {fault: }\ninstances:\n  calm: {unit: test.note}\n"
        "  web: {unit: test.password, args: {fail: '${{ vars.fault }}'}}",
    )
    write(project, {"units": {"my.app": "app.yaml"}}, app=instance("my.app", fault=TAG))
    project.run("--var=tag=false")
    project.run("--var=tag=true", status=1)
    assert project.run().json["ok"]


@corner
def test_a_patterns_environments_share_its_secrets(project):
    password = instance("test.password", given={"secret": "shared"})
    write(project, {"environments": {"pr-*": {}}}, p=password)
    assert "--env 'pr-*'" in project.run("--env=pr-1", status=2).err
    project("secret set", "shared", "--env=pr-*", stdin="hunter2")
    project.run("--env=pr-1")
    assert project.outputs("--env=pr-1", "--show-secrets")["p"]["password"]["value"] == "hunter2"
    assert [path.name for path in project.folder.glob("*.secrets.yaml")] == [
        "graph.pr-_.secrets.yaml"
    ]
