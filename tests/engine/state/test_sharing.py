"""Shared backends, stock Pulumi, and the Python API."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from threading import Thread

import pytest
from testing_units import NoteUnit, PasswordUnit

from harness import servers
from harness.polling import eventually
from stackwire import GraphBuilder
from stackwire_engine import Engine, Finished, Interrupted, Options, Refused, Started
from stackwire_engine.state.backend import Backend, remote_backend
from stackwire_engine.state.lock import Renewal
from stackwire_engine.state.metadata import read_document, write_document
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.storage import storage_at
from stackwire_engine.tools.catalogue import KUBERNETES_PLUGIN, PULUMI
from tests.support.project import COMMAND, REPOSITORY, Project, instance, note, web

pytestmark = pytest.mark.cluster


def test_two_checkouts_share_one_state(app, backend, tmp_path):
    def write(checkout, value, **more):
        objects = app.objects(app.config_map("m", key=value))
        return checkout.write(
            {"backend": backend},
            cluster=app.cluster_instance(),
            m=objects,
            p=instance("test.password"),
            **more,
        )

    write(app, "one").run()
    with Project(tmp_path / "second") as second:
        shutil.copy(app.folder / "graph.secrets.yaml", second.folder)
        assert write(second, "one").run().changed == {}
        assert second.outputs("--show-secrets") == app.outputs("--show-secrets")

        assert write(app, "two").run().changed == {"m": "update"}
        assert second.run().steps["m"]["reason"] == 'args.manifests[0].data.key "two" → "one"'
        assert app.get("configmap", "m")["data"] == {"key": "one"}

        (app.folder / "hold-a").touch()
        run = write(app, "one", a=note()).start("run-graph")
        eventually(lambda: app.has_started("a"))
        assert f"(pid {run.pid})" in second.run(status=1).err
        run.kill()
        run.wait()
        assert "is dead" in write(second, "one", a=note()).run("--force").err
        second.destroy()
    assert (app.names(), app.outputs()) == ([], {})


@pytest.mark.parametrize(
    "backend", ["postgres", pytest.param("s3", marks=pytest.mark.heavy("backends"))], indirect=True
)
def test_stackwire_and_the_pulumi_cli_see_the_same_stacks(backend, tmp_path):
    cli = PulumiCli("test", backend, Path(), "run", (PULUMI.ensure(print).path,)).within(tmp_path)
    direct = remote_backend(cli)
    through_cli = Backend(cli)
    assert direct.is_direct
    for writer, reader, stack in ((direct, through_cli, "a.b"), (through_cli, direct, "a.c")):
        writer.create(stack)
        write_document(writer, stack, Renewal(at=7), print)
        assert read_document(reader, stack, Renewal).at == 7
    assert direct.stacks() == sorted(through_cli.stacks()) == ["a.b", "a.c"]
    direct.remove("a.c", print)
    assert through_cli.stacks() == ["a.b"]
    direct.remove("a.b", print)
    assert storage_at(backend).keys(".pulumi/") == [".pulumi/meta.yaml"]

    # Only Pulumi knows the layout of its older releases, and settings such as encryption keys.
    storage_at(backend).write(".pulumi/meta.yaml", b"version: 0\n")
    assert not remote_backend(cli).is_direct
    assert storage_at(f"{backend}&kmskeyid=1") is None


def test_postgres_state_needs_tls_unless_the_url_says_otherwise(project):
    with servers.postgres() as url:
        refused = project.write({"backend": url.partition("?")[0]}, a=note()).run(status=None)
    assert refused.status != 0
    assert "SSL was required" in refused.out + refused.err


@pytest.mark.heavy("backends")
def test_stock_pulumi_opens_a_stack_as_the_docs_say(app, cluster):
    app.write(web=web(replicas=0, env={"TOKEN": {"env": "TOKEN"}})).run(env={"TOKEN": "hunter22"})
    page = (REPOSITORY / "docs/reference/formats.md").read_text()
    script = re.search(r"## Stock Pulumi.*?```sh\n(.*?)```", page, re.DOTALL)[1].replace(
        "hello", "test"
    )
    folders = [
        COMMAND.parent,
        PULUMI.ensure(print).path.parent,
        KUBERNETES_PLUGIN.ensure(print).path.parent,
        "/usr/bin:/bin",
    ]
    env = {
        "PATH": ":".join(map(str, folders)),
        "PULUMI_HOME": str(app.folder / "home"),
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=app.folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert '"name": "web"' in done.stdout
    assert "aHVudGVyMjI=" in done.stdout
    assert app.run(env={"TOKEN": "hunter22"}).changed == {}


def test_state_from_a_newer_release_is_refused(project):
    project.write(a=note()).run()
    file = project.folder / ".stackwire/state/.pulumi/stacks/test/default.a.json"
    file.write_text(
        file.read_text().replace(json.dumps('"format":2')[1:-1], json.dumps('"format":3')[1:-1])
    )
    assert "Upgrade Stackwire" in project.run(status=1).err


def test_the_python_api(tmp_path):
    builder = GraphBuilder("api", folder=tmp_path)
    first = builder.add("first", NoteUnit, NoteUnit.Args(text="a", late=True))
    builder.add("second", NoteUnit, NoteUnit.Args(text="b"), NoteUnit.Inputs(notes=[first.note]))
    builder.add("password", PasswordUnit)
    events = []
    engine = Engine(builder.build(), parallel=1, on_event=events.append)

    assert engine.preview(Options(only=["first"])).instances.keys() == {"first"}
    with pytest.raises(Refused):
        engine.run(confirm=lambda plan: not plan.has_changes)
    events.clear()
    assert engine.run().ok
    assert Started("second", "create") in events
    assert {
        event.step.instance
        for event in events
        if isinstance(event, Finished) and event.step.result == "done"
    } == {
        "first",
        "second",
        "password",
    }
    outputs = engine.outputs(show_secrets=True)
    assert isinstance(outputs["second"], NoteUnit.Outputs)
    assert outputs["second"].note.text == "(b a)"
    assert len(outputs["password"].password.value.reveal()) > 30

    Path(tmp_path, "journal").unlink()
    Path(tmp_path, "hold-first").touch()
    Thread(target=lambda: (eventually(Path(tmp_path, "journal").exists), engine.cancel())).start()
    with pytest.raises(Interrupted) as caught:
        engine.run(Options(force=True))
    assert caught.value.outcome.instances["second"].result == "blocked"
    assert engine.destroy().ok
    assert engine.outputs() == {}
