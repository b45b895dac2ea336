"""Images are built with the real buildah and Podman, and run in real pods."""

import json
import shutil
import subprocess
import tarfile
from secrets import token_hex

import pytest

from harness.polling import eventually
from harness.servers import registry, registry_command
from stackwire_engine.system import tools_folder
from stackwire_engine.tools.catalogue import BUILDAH, CRANE
from stackwire_sandbox import isolation
from stackwire_sandbox.layout import free_port
from tests.support.images import IGNORE_CASES, private_podman, site, write_ignore_case, write_site
from tests.support.project import COMMAND, Project, instance, placed

pytestmark = pytest.mark.node

FORMAT_2 = {"format": 2}
TOKEN = "s3cr3t-build-token"


@pytest.fixture(autouse=True)
def private_build_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKWIRE_TOOLS", str(tools_folder()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    yield
    if (tmp_path / "cache").exists():
        isolation.remove_folder(tmp_path / "cache")


def serves(app, page):
    eventually(lambda: app.cluster.page(f"{app.namespace}.localhost") == page)


def has_built(result):
    return "the build" in result.err or "STEP" in result.err


def image_of(app, *flags):
    return app.outputs(*flags)["code"]["image"]


def login(port, password="PASSWORD"):
    prefix = f"127.0.0.1:{port}/team"
    return instance("image.registry", prefix=prefix, user="me", password={"env": password})


@pytest.mark.long
def test_from_source_to_a_page_and_back(app):
    app.put("app/token", TOKEN)
    code = instance(
        "image.build",
        context="app",
        build_args={"WORD": "a b;$c"},
        secrets={"token": {"file": "app/token"}},
        name=app.namespace,
    )
    steps = [
        "ARG WORD",
        'RUN --mount=type=secret,id=token cat /run/secrets/token && echo "$WORD" > /word',
        "RUN --mount=type=bind,target=/src cat /src/token > /leak || true",
    ]
    write_site(app, "one", *steps)
    (app.folder / "app/index.html").chmod(0o600)
    app.write(FORMAT_2, code=code, web=site(app))
    assert not has_built(app.preview("--sandbox"))
    first = app.run("--sandbox")
    assert has_built(first)
    serves(app, "one")
    assert app("terminal", "--sandbox", "web", "--", "cat", "/word").out == "a b;$c\n"
    mode = "stat", "-c%a", "/site/index.html"
    assert app("terminal", "--sandbox", "web", "--", *mode).out == "644\n"
    (app.folder / "app/index.html").touch()
    assert app.run("--sandbox").changed == {}
    one = image_of(app, "--sandbox")

    write_site(app, "two", *steps)
    assert app.run("--sandbox").changed == {"code": "update", "web": "update"}
    serves(app, "two")

    write_site(app, "three", "RUN --mount=type=secret,id=token cat /run/secrets/token; exit 7")
    failed = app.run("--sandbox", status=1)
    assert failed.results == {"cluster": "done", "code": "failed", "web": "blocked"}
    assert "at STEP 4/6: RUN" in failed.steps["code"]["reason"]
    assert "[secret]" in failed.steps["code"]["reason"]
    serves(app, "two")
    said = first.err + failed.err + failed.out + app("logs", "--sandbox", "code", "--run").out
    assert (TOKEN in said, app.holding(TOKEN)) == (False, [])
    assert not any(TOKEN.encode() in layer for layer in blobs(app, one["digest"]))

    leftovers = (app.cluster.folder / "images/builds").glob("buildah*")
    assert not any(file.is_file() and TOKEN in file.read_text() for file in leftovers)

    shutil.rmtree(app.folder / "app")
    app.put("app/token", TOKEN)
    assert not has_built(app("rollback", "--sandbox", "--yes", "--to=1"))
    assert image_of(app, "--sandbox") == one
    serves(app, "one")
    app.destroy("--sandbox")


def blobs(app, digest):
    """The image's configuration, and the content of every file in its layers."""
    folder = app.cluster.folder / "images/blobs"
    manifest = json.loads(folder.joinpath(*digest.split(":")).read_bytes())
    yield folder.joinpath(*manifest["config"]["digest"].split(":")).read_bytes()
    for layer in manifest["layers"]:
        with tarfile.open(folder.joinpath(*layer["digest"].split(":"))) as archive:
            yield from (archive.extractfile(each).read() for each in archive if each.isfile())


def test_a_second_checkout_reuses_the_registrys_image(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter22")
    monkeypatch.setenv("WRONG", "hunter23")
    port = free_port()
    code = instance("image.build", {"registry": "registry"}, context="app")
    write_site(project, "one", "RUN head -c 9 /dev/urandom > /never-the-same")
    unwired = project.write(FORMAT_2, code=instance("image.build", context="app")).run(status=1)
    assert "image.registry" in unwired.steps["code"]["reason"]
    with registry(tmp_path, port):
        refused = project.write(FORMAT_2, registry=login(port, "WRONG"), code=code).run(status=1)
        assert "`password`" in refused.steps["code"]["reason"]
        assert has_built(project.write(FORMAT_2, registry=login(port), code=code).run())
        first = image_of(project)

        other = Project(tmp_path / "other").write(FORMAT_2, registry=login(port), code=code)
        shutil.copytree(project.folder / "app", other.folder / "app", copy_function=shutil.copy)
        assert not has_built(other.run())
        assert image_of(other) == first

        # A fresh build moves the tag, and a rollback still returns to the digest.
        revision = project.run("--force").json["revision"]
        assert has_built(project.run("--recreate=code"))
        assert image_of(project)["tag"] == first["tag"]
        assert image_of(project)["digest"] != first["digest"]
        project("rollback", "--yes", f"--to={revision}")
        assert image_of(project) == first
    assert project.holding("hunter22") == project.holding("me:hunter22") == []


@pytest.mark.heavy("images")
def test_pods_pull_with_the_registrys_pull_secret(app, tmp_path, monkeypatch):
    """The registry listens inside the sandbox, where only the node itself can pull from it."""
    monkeypatch.setenv("PASSWORD", "hunter22")
    for tool in (BUILDAH, CRANE):
        tool.ensure(print)
    port = free_port()
    app.prefix = COMMAND, "sandbox", "exec", "--"
    write_site(app, "private")
    code = instance("image.build", {"registry": "registry"}, context="app")
    stranger = placed("k8s.workload", image="${{ from.code.image.reference }}", patience=0)
    stranger["args"]["pull_policy"] = "Always"
    server = subprocess.Popen([*app.prefix, *registry_command(tmp_path, port)])
    try:
        probe = "exec", "--", "curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{port}"
        eventually(lambda: app.cluster.sandbox(*probe, status=None).status == 0)
        app.write(FORMAT_2, registry=login(port), code=code, web=site(app), stranger=stranger)
        results = app.run(status=1).results
        assert (results["web"], results["stranger"]) == ("done", "failed")
        serves(app, "private")
    finally:
        server.kill()
        server.wait()


@pytest.mark.heavy("images")
def test_a_file_that_is_saved_during_the_build_is_not_stored_under_the_old_tag(app):
    write_site(app, "one", f"RUN sleep 3 # {token_hex(4)}")
    app.write(FORMAT_2, code=instance("image.build", context="app"))
    run = app.start("run-graph", "--sandbox")
    next(line for line in run.stderr if "RUN sleep" in line)
    app.put("app/index.html", "two")
    assert run.wait() == 0
    content = list(blobs(app, image_of(app, "--sandbox")["digest"]))
    assert (b"one" in content, b"two" in content) == (True, False)
    assert has_built(app.run("--sandbox"))


@pytest.mark.heavy("images")
def test_buildah_reads_ignore_files_as_the_fingerprint_does(app):
    instances, expected = {}, {}
    for number, patterns in enumerate(IGNORE_CASES):
        name = f"case-{number}"
        expected[name] = write_ignore_case(Project(app.folder / name), patterns)
        instances[name] = instance("image.build", context=name)
    app.write(FORMAT_2, **instances).run("--sandbox")
    folder = app.cluster.folder / "images/blobs"
    for name, outputs in app.outputs("--sandbox").items():
        if name in expected:
            manifest = json.loads(
                folder.joinpath(*outputs["image"]["digest"].split(":")).read_text()
            )
            with tarfile.open(
                folder.joinpath(*manifest["layers"][0]["digest"].split(":"))
            ) as layer:
                files = {each.name for each in layer if each.isfile()}
            assert files - {"Dockerfile", ".dockerignore"} == expected[name], name


@pytest.mark.heavy("images")
def test_podman_builds_for_the_sandbox_and_for_a_registry(app, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter22")
    monkeypatch.delenv("STACKWIRE_BUILDER")
    port = free_port()
    write_site(app, "podman", "RUN --mount=type=secret,id=key grep -q hunter22 /run/secrets/key")
    secrets = {"key": {"env": "PASSWORD"}}
    code = instance("image.build", {"registry": "registry"}, context="app", secrets=secrets)
    app.write(FORMAT_2, registry=login(port), code=code, web=site(app))
    with private_podman(tmp_path / "podman", monkeypatch), registry(tmp_path, port):
        assert "with podman" in app.run("--sandbox").err
        serves(app, "podman")
        app.destroy("--sandbox")
        app.run("--only=code")
        digest = image_of(app)["digest"]
        assert list((tmp_path / "registry").rglob(digest.partition(":")[2]))
