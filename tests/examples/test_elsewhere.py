"""Units in other projects: the examples, against the installed wheel."""

import json
import os
import shutil

import pytest

from harness.polling import eventually
from stackwire_engine.tools.catalogue import KUBERNETES_PLUGIN, PULUMI
from stackwire_engine.tools.sources import Conda
from stackwire_engine.tools.tool import Tool
from tests.support.installed import Installation
from tests.support.project import COMMAND, REPOSITORY, instance, note, placed, stackwire

LANGUAGE_HOST = Tool("pulumi-language-python", (), None, (Conda("pulumi-sdk-python", "3.125"),))


@pytest.mark.node
def test_a_plain_pulumi_program(app, cluster, tmp_path):
    installed = Installation(tmp_path, "pip", "pulumi-kubernetes")
    folder = installed.example("plain-pulumi")
    tools = [
        installed.bin,
        *(tool.ensure(print).path.parent for tool in (PULUMI, KUBERNETES_PLUGIN, LANGUAGE_HOST)),
    ]
    env = {
        "PATH": ":".join([*map(str, tools), os.environ["PATH"]]),
        "KUBECONFIG": cluster.kubeconfig,
        "TMPDIR": str(tmp_path),
        "PULUMI_HOME": str(tmp_path / "home"),
        "PULUMI_BACKEND_URL": folder.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
    }

    def pulumi(*args):
        return installed.run("pulumi", *args, "--non-interactive", cwd=folder, env=env)

    pulumi("stack", "init", "dev")
    pulumi("config", "set", "namespace", app.namespace)
    pulumi("up", "--yes")
    eventually(lambda: cluster.page("plain.localhost").startswith("hello from own-"))
    assert json.loads(pulumi("stack", "output", "--json")) == {
        "cluster_ip": app.get("service", "web")["spec"]["clusterIP"],
        "deployment_uid": app.uid("deployment", "web"),
    }
    assert cluster.config()["users"][0]["user"]["client-key-data"][40:100] not in pulumi(
        "stack", "export"
    )
    pulumi("destroy", "--yes", "--skip-preview")
    assert app.names() == []


@pytest.mark.heavy("examples")
def test_a_unit_pack_and_a_script(app, cluster, tmp_path):
    installed = Installation(
        tmp_path, shutil.copytree(REPOSITORY / "examples/unit-pack", tmp_path / "pack")
    )
    assert "A banner, and a server for it." in installed.run("stackwire", "units")
    assert "What the page says." in installed.run("stackwire", "schema")
    app.write(board=placed("acme.notice-board", title="Welcome"))
    assert "3 created" in installed.run("stackwire", "run-graph", app.folder, "--yes")
    assert app.get("configmap", "board-banner")["data"] == {"index.html": "Welcome"}

    [module] = tmp_path.glob("venv/lib/*/site-packages/acme_units.py")
    source = module.read_text()
    module.unlink()  # It may be a hard link into the installer's cache.
    module.write_text(source + "# edited\n")
    steps = json.loads(installed.run("stackwire", "preview", app.folder, "--json"))["instances"]
    assert {name: step["reason"] for name, step in steps.items() if step["action"] != "none"} == {
        "board/banner": "the unit's code changed"
    }

    folder = installed.example("script")
    installed.run("python", "tenants.py", cwd=folder)
    assert (
        cluster.kubectl("get", "configmap", "settings", "-nblue", "-ojsonpath={.data.tenant}")
        == "blue"
    )
    assert "no changes" in installed.run("stackwire", "preview", "--sandbox", cwd=folder)

    mypy = [COMMAND.with_name("mypy"), "--strict", "--python-executable", installed.bin / "python"]
    installed.run(*mypy, "tenants.py", tmp_path / "pack/acme_units.py", cwd=folder)
    (folder / "wrong.py").write_text(
        (folder / "tenants.py").read_text().replace("namespace=namespace", "namespace=cluster")
    )
    assert 'has incompatible type "Cluster"; expected "Namespace | None"' in installed.run(
        *mypy, "wrong.py", cwd=folder, status=1
    )


@pytest.mark.cluster
@pytest.mark.heavy("examples")
def test_a_local_module_needs_no_packaging_and_an_edit_reruns_its_instances_alone(project):
    module = shutil.copy(REPOSITORY / "examples/local-unit/logins.py", project.folder)
    project.write({"modules": ["logins.py"]}, admin=instance("local.login"), other=note()).run()
    assert "local.login" in stackwire("units", "--graph", project.folder).out
    with open(module, "a") as file:  # noqa: PTH123
        file.write("# edited\n")
    assert project.run().changed == {"admin": "update"}


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("mine", "raise SystemExit('oops')", "mine.py cannot be loaded: SystemExit: oops"),
        (
            "mine",
            "import stackwire\nclass A(stackwire.Unit, type='k8s.service'): ...",
            "already exists",
        ),
        (
            "mine",
            "import stackwire\nclass A(stackwire.Unit, type='a.b'):\n class Args: ...",
            "from stackwire.Args",
        ),
        ("mine", "\n\n1 / 0", "line 3 of mine.py"),
        ("json", "", "another module is already named 'json'"),
    ],
)
def test_a_bad_local_module_is_a_problem_like_any_other(project, name, source, words):
    (project.folder / f"{name}.py").write_text(source)
    said = project.write({"modules": [f"{name}.py"]}, a=instance("its.unit"))("check", status=2).err
    assert words in said
    assert "there is no unit" not in said


@pytest.mark.parametrize(
    ("command", "old", "new", "words"),
    [
        ("check", "def program", "def run", "has no function `program`"),
        (
            "render",
            "Login(user=ctx.args.user",
            "Login(user=__import__('pulumi').Output.secret('x')",
            "declared `Late[T]`",
        ),
    ],
)
def test_a_newcomers_mistake_in_a_program_has_a_remedy(project, command, old, new, words):
    source = (REPOSITORY / "examples/local-unit/logins.py").read_text()
    (project.folder / "logins.py").write_text(source.replace(old, new))
    assert (
        words
        in project.write({"modules": ["logins.py"]}, admin=instance("local.login"))(
            command, status=None
        ).err
    )


def test_a_broken_or_clashing_pack_does_not_take_the_rest_down(project, tmp_path):
    (tmp_path / "bad-1.dist-info").mkdir()
    (tmp_path / "bad-1.dist-info/METADATA").write_text("Name: bad\nVersion: 1\n")
    (tmp_path / "bad-1.dist-info/entry_points.txt").write_text(
        "[stackwire.units]\nbad.one = absent:A\nk8s.volume = other:B\n"
    )
    env = {"PYTHONPATH": str(tmp_path)}
    listed = stackwire("units", env=env)
    assert "k8s.workload" in listed.out
    assert "'bad.one' cannot be loaded: ModuleNotFoundError" in listed.err
    assert "'k8s.volume' is defined by both" in listed.err
    stackwire("check", REPOSITORY / "examples/hello", env=env)
    assert (
        "uninstall the package bad"
        in project.write(a=instance("bad.one"))("check", env=env, status=2).err
    )
