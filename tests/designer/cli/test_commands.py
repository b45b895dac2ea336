"""Commands that need neither Pulumi nor a cluster."""

import subprocess
import sys

import pytest

from stackwire import load
from tests.support.project import REPOSITORY, note, stackwire

HELLO = (REPOSITORY / "examples/hello/graph.yaml").read_text()


def test_init_writes_a_valid_graph_and_never_overwrites(tmp_path):
    stackwire("init", tmp_path / "My Shop")
    assert (
        stackwire("check", cwd=tmp_path / "My Shop").out
        == "my-shop is valid: 4 instances, 3 wires\n"
    )
    assert "already exists" in stackwire("init", tmp_path / "My Shop", status=2).err


def test_bad_input_exits_with_2_and_touches_nothing(project):
    (project.folder / "graph.yaml").write_text(HELLO.replace("replicas", "replica"))
    result = project.run(status=2)
    assert result.err.startswith(f"{project.folder}/graph.yaml:14: ")
    assert [each["line"] for each in result.json["problems"]] == [14]
    assert [path.name for path in project.files()] == ["graph.yaml"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["status", "--env", "prod"], "there is no environment 'prod'"),
        (["status", "--env", ""], "there is no environment ''"),
        (["status", "--env", "prod", "--sandbox"], "either"),
        (["outputs", "--only", "b"], "no instance 'b'"),
        (["terminal", ".", "b"], "no instance 'b'"),
        (["run-graph", "--parallel", "0"], "--parallel"),
        (["check", "elsewhere"], "there is no such file"),
        (["units", "k8s.workloads"], "Did you mean 'k8s.workload'?"),
        (["deploy"], "No such command"),
    ],
)
def test_a_mistake_gets_words_and_no_traceback(project, args, words):
    result = stackwire(*args, cwd=project.write(a=note()).folder, status=2)
    assert words in result.err
    assert "Traceback" not in result.err


def test_text_from_a_file_cannot_steer_the_terminal(project):
    (project.folder / "graph.yaml").write_text(
        'format: 1\nname: g\ninstances:\n  "\\e[2J": {unit: "[red]\\e]0;x"}\n'
    )
    assert "\x1b" not in project("check", status=2).err


def test_units_lists_and_describes():
    assert {"k8s.workload", "k8s.http-route", "test.note"} <= {
        each["type"] for each in stackwire("units", "--json").json["units"]
    }
    assert "The number of pods." in stackwire("units", "k8s.workload").out


def test_doctor_says_what_is_missing_and_fetches_nothing(tmp_path):
    found = stackwire(
        "doctor", "--json", env={"STACKWIRE_TOOLS": str(tmp_path / "tools"), "PATH": ""}
    ).json
    assert {"name": "pulumi", "version": "", "origin": "", "path": ""} in found["tools"]
    assert not (tmp_path / "tools").exists()


def test_rename_changes_only_the_lines_concerned(project):
    file = project.folder / "graph.yaml"
    file.write_bytes(HELLO.replace("\n", "\r\n").encode())
    project("rename", "web", "front")
    expected = HELLO.replace("  web:\n", "  front:\n    id: web\n").replace(
        "workload: web", "workload: front"
    )
    assert file.read_bytes() == expected.replace("\n", "\r\n").encode()
    project("rename", "front", "shop")
    assert load(file).instances["shop"].id == "web"
    assert "already has" in project("rename", "shop", "site", status=2).err


@pytest.mark.parametrize(
    ("args", "absent"),
    [
        (["--help"], {"click", "pydantic", "networkx"}),
        (["run-graph", "--help"], {"pulumi", "networkx"}),
        (["status"], {"pulumi", "grpc", "textual"}),
    ],
)
def test_commands_import_only_what_they_need(project, args, absent):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    script += "from stackwire_designer.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *args],
        cwd=project.write(a=note()).folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert absent.isdisjoint(done.stdout.split())
