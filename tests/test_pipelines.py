"""The pipelines in docs/how-to/ci.md."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from stackwire_engine.tools.sources import Conda
from stackwire_engine.tools.tool import Tool
from tests.support.project import COMMAND, Project, placed, stackwire
from tests.test_docs import blocks

ACTIONLINT = Tool("actionlint", ("-version",), None, (Conda("actionlint", "1.7.12"),))
JQ = Tool("jq", ("--version",), None, (Conda("jq", "1"),))
ENVIRONMENTS, GITHUB, GITLAB = blocks("docs/how-to/ci.md", "yaml")
pytestmark = [pytest.mark.cluster, pytest.mark.heavy("docs")]


def test_they_pass_their_linters(tmp_path):
    subprocess.run([ACTIONLINT.ensure(print).path, "-"], input=GITHUB, text=True, check=True)
    (tmp_path / "ci.yml").write_text(GITLAB)
    checker = [COMMAND.with_name("check-jsonschema"), "--builtin-schema=vendor.gitlab-ci"]
    subprocess.run([*checker, tmp_path / "ci.yml"], check=True)


@pytest.mark.parametrize("pipeline", [GITHUB, GITLAB], ids=["github", "gitlab"])
def test_their_commands_run_each_in_a_fresh_checkout(pipeline, spare_app, tmp_path):
    project = Project(tmp_path / "deploy")
    top = {"format": 2, "vars": {"tag": None}, **yaml.safe_load(ENVIRONMENTS)}
    project.write(
        top | {"backend": "file://../state"},
        cluster=spare_app.cluster_instance(),
        tag=placed("k8s.config-map", name="${{ environment }}", data={"tag": "${{ vars.tag }}"}),
    )
    stackwire("secret", "set", project.folder, "unused", "--env=prod", stdin="x")
    variables = {"TAG": "abc", "CI_COMMIT_SHA": "abc", "PR": "7", "CI_MERGE_REQUEST_IID": "7"}
    variables |= {
        "GITHUB_STEP_SUMMARY": "summary",
        "PATH": f"{COMMAND.parent}:{os.environ['PATH']}",
    }
    seen = []
    for line in re.findall(r"- (?:run: )?(stackwire .*)", pipeline):
        subprocess.run(["bash", "-ec", line], cwd=tmp_path, env=os.environ | variables, check=True)
        shutil.rmtree(project.folder / ".stackwire", ignore_errors=True)
        seen.append((line.split()[1], spare_app.names("configmaps")))
    assert seen == [
        ("check", []),
        ("preview", []),
        ("run-graph", ["pr-7"]),
        ("destroy", []),
        ("preview", []),
        ("run-graph", ["prod"]),
        ("drift", ["prod"]),
    ]
    assert (tmp_path / "plan.md").read_text().startswith("### `test` in `prod`: 2 to create")


@pytest.mark.parametrize("pipeline", [GITHUB, GITLAB], ids=["github", "gitlab"])
def test_their_nightly_job_renews_and_deploys_no_edit(pipeline, spare_app, tmp_path):
    project = Project(tmp_path / "deploy")
    [script] = re.findall(r"stackwire status .*?\bfi\n", pipeline, re.DOTALL)
    variables = os.environ | {"PATH": f"{COMMAND.parent}:{JQ.ensure(print).path.parent}:/bin"}

    def write(host):
        project.write(
            {"format": 2, **yaml.safe_load(ENVIRONMENTS)},
            cluster=spare_app.cluster_instance(),
            cert=placed("k8s.certificate", hosts=[host]),
        )

    def is_due_after_the_job():
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=variables, check=True)
        return project("status", "--env=prod", "--json").steps["cert"]["is_due"]

    write("a.example.com")
    project.run("--env=prod")
    state = project.folder / ".stackwire/state/.pulumi/stacks/test/prod.cert.json"
    state.write_text(re.sub(r'(due\\":\\")\d{4}', r"\g<1>2001", state.read_text()))
    write("unreviewed.example.com")
    assert is_due_after_the_job()
    write("a.example.com")
    assert not is_due_after_the_job()
