"""State that is copied, moved or damaged, and how a backend is named."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.tools.catalogue import PULUMI
from tests.support.project import Project, note

pytestmark = pytest.mark.cluster


@pytest.mark.heavy("recovery")
def test_a_copy_is_refused_until_it_is_said_to_be_meant_and_a_moved_folder_just_works(
    project, tmp_path
):
    project.write(a=note()).run()
    with Project(tmp_path / "copy") as copy:
        shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
        for refused in (copy.write().run("--prune", status=1), copy.destroy(status=1)):
            assert f"this state is a copy of the one in {project.folder}" in refused.err
        copy("relocate")
        assert copy.write(a=note()).run().changed == {}
        assert "is a copy" in project.run(status=1).err
        copy.folder = copy.folder.rename(tmp_path / "moved")
        assert copy.run().changed == {}


def test_a_copy_whose_original_has_moved_is_refused_until_it_is_relocated(project, tmp_path):
    project.write(a=note()).run()
    with Project(tmp_path / "copy") as copy:
        shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
        project.folder = project.folder.rename(tmp_path / "moved")
        assert "stackwire relocate" in copy.destroy(status=1).err
        assert project.run().changed == {}
        assert "now holds the state" in copy("relocate").out
        assert copy.run().changed == {}


@pytest.mark.heavy("recovery")
def test_a_damaged_stack_blocks_only_itself_and_its_readers(project):
    project.write(a=note(), reader=note("a"), other=note()).run()
    [file] = project.folder.glob(".stackwire/state/.pulumi/stacks/test/default.a.json")
    file.write_bytes(file.read_bytes()[:300])
    run = project.write(a=note(), reader=note("a"), other=note(text="edited")).run(status=1)
    assert run.results == {"a": "failed", "reader": "blocked", "other": "done"}
    assert "is damaged" in run.steps["a"]["reason"]
    assert project("status", "--json").steps["a"]["state"] == "unfinished"
    project("forget", "a", "--yes")
    assert project.run().changed == {"a": "create"}


def test_pulumi_takes_the_organisation_that_the_backend_names(tmp_path):
    url = "https://127.0.0.1:1?organization=acme"
    cli = PulumiCli("shop", url, tmp_path, "mark", (PULUMI.ensure(print).path,)).within(tmp_path)
    # A login that was checked just now spares the CLI every request.
    login = {
        "accessToken": "none",
        "username": "me",
        "lastValidatedAt": datetime.now(UTC).isoformat(),
    }
    (tmp_path / "home/credentials.json").write_text(
        json.dumps({"accounts": {"https://127.0.0.1:1": login}})
    )
    assert cli.run("org", "get-default").strip() == "acme"
