"""The state after a recipient has been removed."""

import json
import re

import pytest

from harness.polling import eventually
from stackwire_engine import SecretsFile
from stackwire_engine.secrets import age
from tests.support.project import instance, stackwire

pytestmark = [pytest.mark.cluster, pytest.mark.heavy("values")]

DERIVING = """
import stackwire

class DerivingUnit(stackwire.Unit, type="my.deriving", program="program"):
    class Outputs(stackwire.Outputs):
        pass

def program(ctx):
    ctx.status("derived", ctx.derived_secret("backups").reveal()[::-1])
    return DerivingUnit.Outputs()
"""


@pytest.fixture
def leaver(tmp_path):
    env = {"STACKWIRE_KEY_FILE": str(tmp_path / "leaver.txt")}
    return stackwire("secret", "key", env=env).out.strip(), env


def opened_by(folder, *keys):
    """The sealed texts in a folder of state that these keys open."""
    texts = (path.read_text() for path in folder.rglob("*") if path.is_file())
    sealed = [each for text in texts for each in re.findall(r"YWdlLWVuY3J5cHRpb24[\w+/=]+", text)]
    assert sealed
    identities = [age.parse_identity(key.strip()) for key in keys]
    return [each for each in sealed if age.decrypt(each, identities) is not None]


def test_the_state_gets_a_new_passphrase_and_nothing_runs(project, backend, leaver, tmp_path):
    public, as_leaver = leaver
    project.put("units.py", DERIVING)
    top = {"format": 2, "backend": backend, "modules": ["units.py"], "exports": {"a": "a"}}
    given = instance("test.password", given={"secret": "token"})
    project.write(top, a=instance("test.password"), b=given, c=instance("my.deriving"))
    project("secret set", "token", stdin="hunter2")
    project("secret add-recipient", public)
    derived = project.run().steps["c"]["status"]
    old = project("secret passphrase").out
    outputs = project.outputs("--show-secrets")
    earlier_file = (project.folder / "graph.secrets.yaml").read_text()

    listed = project("secret rm-recipient", public).out
    assert "graph.secrets.yaml: token" in listed
    assert "a: generated password" in listed
    assert project("secret passphrase").out != old
    assert project.run().changed == {}
    assert project.run("--force").steps["c"]["status"] == derived
    assert project.outputs("--show-secrets") == outputs

    project.put("graph.secrets.yaml", earlier_file)
    project("outputs", "--show-secrets", env=as_leaver, status=1)
    project.run("--force", "--only=a")
    assert (project.folder / "graph.secrets.yaml").read_text() == earlier_file
    if backend.startswith("file:"):
        leavers_key = (tmp_path / "leaver.txt").read_text()
        assert opened_by(tmp_path / "shared state", old, leavers_key) == []


def test_a_kill_leaves_a_patterns_state_that_opens_and_the_next_run_finishes(project, leaver):
    public, as_leaver = leaver
    passwords = {name: instance("test.password") for name in "abcde"}
    project.write({"format": 2, "environments": {"pr-*": {}}}, **passwords)
    project("secret add-recipient", public, "--env=pr-*")
    project.run("--env=pr-1")
    old = project("secret passphrase", "--env=pr-1").out
    outputs = project.outputs("--show-secrets", "--env=pr-1")

    def salts():
        stacks = project.folder.glob(".stackwire/state/.pulumi/stacks/test/pr-1.?.json")
        states = (json.loads(each.read_text())["checkpoint"]["latest"] for each in stacks)
        return {each["secrets_providers"]["state"]["salt"] for each in states}

    before = salts()
    SecretsFile(project.folder, "pr-*").remove_recipient(public)
    run = project.start("run-graph", "--env=pr-1", "--parallel=1")
    eventually(lambda: salts() != before)
    run.kill()
    run.communicate()
    assert salts() & before

    assert project.outputs("--show-secrets", "--env=pr-1") == outputs
    project.preview("--force", "--env=pr-1")
    assert "pr-1: a: generated" in project("secret rm-recipient", public, "--env=pr-*").out
    assert not salts() & before
    assert opened_by(project.folder / ".stackwire", old) == []
    assert project.run("--env=pr-1").changed == {}
    project("outputs", "--show-secrets", "--env=pr-1", env=as_leaver, status=1)
