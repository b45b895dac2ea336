import os
import re
import shutil
import subprocess

import pytest

from scripts.reference import pages
from scripts.surface import PINNED
from stackwire import load
from stackwire_designer.cli.overview import MODULES
from stackwire_engine.tools.catalogue import KUBECTL, PULUMI
from tests.support.project import COMMAND, REPOSITORY, stackwire

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
PAGE_NAMES = [str(page.relative_to(REPOSITORY)) for page in PAGES]


@pytest.fixture
def guide(tmp_path):
    """A folder with the files of the guide to writing units, as their first lines name them."""
    for block in blocks("docs/how-to/writing-units.md", "(?:python|yaml)"):
        if block.startswith("# "):
            (tmp_path / block.split()[1]).write_text(block)
    return tmp_path


def test_the_guides_own_tests_pass(guide):
    done = subprocess.run([COMMAND.with_name("pytest")], cwd=guide, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_generated_pages_are_current():
    assert [path.name for path, text in pages().items() if path.read_text() != text] == [], (
        "run `make docs`"
    )


@pytest.mark.parametrize("page", PAGES, ids=PAGE_NAMES)
def test_graphs_in_the_manual_are_valid_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    for graph in re.findall(r"```yaml\n(format: [12]\n.*?)```", text, re.DOTALL):
        (tmp_path / "graph.yaml").write_text(graph)
        assert load(tmp_path).instances
    assert [
        link
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", text)
        if not (page.parent / link).exists()
    ] == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page)).read_text(), re.MULTILINE)
        assert anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a script as a reader would, with a sandbox of its own, and returns all that it said."""
    tools = [COMMAND.parent, *(tool.ensure(print).path.parent for tool in (KUBECTL, PULUMI))]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, tools), os.environ["PATH"]]))
    monkeypatch.setenv("STACKWIRE_SANDBOX", str(tmp_path / "sandbox"))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "pulumi"))
    monkeypatch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "kubectl"))
    monkeypatch.setenv("no_proxy", "*")

    def run(*parts):
        command = ["bash", "-euo", "pipefail", "-c", "exec 2>&1 < /dev/null\n" + "\n".join(parts)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    yield run
    stackwire("sandbox", "down")


@pytest.mark.node
@pytest.mark.heavy("docs")
def test_the_tutorial(shell):
    said = shell(*blocks("docs/tutorial.md"))
    marks = [
        "3 created",
        "welcome",
        "2 created",
        "('orders',)",
        "2 created",
        "Did you mean 'keys'?",
        "slep",
        "is gone",
        "left the file",
        "2 deleted",
    ]
    assert re.search(".*".join(map(re.escape, marks)), said, re.DOTALL), said
    assert "not-so-secret" not in said


@pytest.mark.node
@pytest.mark.heavy("docs")
def test_the_guides_unit_serves_its_page(guide, shell):
    said = shell(*blocks("docs/how-to/writing-units.md"))
    assert re.search("What the page says.*All about us\n.*deleted", said, re.DOTALL), said


@pytest.mark.cluster
@pytest.mark.heavy("docs")
def test_the_commands_of_the_other_pages(shell, tmp_path, monkeypatch):
    """The README's `make` is what runs this, and `design` and the hosted cluster's example have
    tests of their own.
    """
    stackwire("sandbox", "up", "--no-node")
    first_steps = without("stackwire design", blocks("README.md")[1]).replace(
        "run-graph", "run-graph --yes"
    )
    assert "4 created" in shell(first_steps, "stackwire destroy shop --sandbox --yes")

    shutil.copytree(REPOSITORY / "examples/hello", tmp_path / "examples/hello")
    (tmp_path / "snippet.py").write_text(blocks("docs/how-to/python.md", "python")[0])
    assert "hello.localhost" in shell("python snippet.py")

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "sandbox/kubeconfig"))
    graph = (tmp_path / "examples/hello/graph.yaml").read_text()
    graph = (
        graph.replace("context: my-cluster", "quirks: {runs_pods: false}").replace(
            "format: 1", "format: 2"
        )
        + "environments: {prod: {}, 'pr-*': {}}\n"
    )
    (tmp_path / "graph.yaml").write_text(graph)
    [make_key] = blocks("docs/how-to/ci.md")
    job = "stackwire run-graph --env prod --yes && stackwire drift --env prod"
    as_ci = 'export STACKWIRE_KEY="$(cat ci-key.txt)" STACKWIRE_KEY_FILE=/nowhere'
    assert "no drift" in shell(make_key, as_ci, job, "stackwire destroy --env prod --yes")

    [secrets] = blocks("docs/how-to/secrets.md")
    [stock_pulumi] = blocks("docs/reference/formats.md")
    teammate = shell("STACKWIRE_KEY_FILE=other.txt stackwire secret key 2> /dev/null").strip()
    shell("exec <<< hunter2", secrets.replace("age1…", teammate))
    assert "kubernetes:apps/v1:Deployment" in shell("stackwire run-graph --yes", stock_pulumi)

    importing, _ = blocks("docs/how-to/import.md")
    [rendering] = blocks("docs/how-to/render.md")
    shell("stackwire render -o deploy")
    for line in without(("helm ", "stackwire import --helm-release"), importing).splitlines():
        shell("rm -r shop", line)
    assert "web-service" in shell(rendering)


def without(start, script):
    return "".join(line for line in script.splitlines(keepends=True) if not line.startswith(start))


@pytest.mark.parametrize("page", PAGES, ids=PAGE_NAMES)
def test_the_commands_and_flags_that_the_text_names_exist(page):
    known = [
        line.split() for line in PINNED.read_text().splitlines() if line.startswith("command ")
    ]
    for span in re.findall(
        r"`([^`\n]+)`", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    ):
        first, *words = span.removeprefix("stackwire ").partition(" -- ")[0].split() or [""]
        if span.startswith("stackwire ") and first.isalpha() and first.islower():
            assert first in MODULES, span
        if first in MODULES or first.startswith(("--", "…")):
            offered = {
                line[-1].partition("=")[0]
                for line in known
                if first not in MODULES or line[2:3] == [first]
            }
            assert {word for word in (first, *words) if word.startswith("--")} - {
                "--help"
            } <= offered, span
