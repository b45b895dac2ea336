"""What counts towards a build's fingerprint."""

import os
import shutil

import pytest

from stackwire import Invalid, load
from stackwire.graph.model import secret_files
from stackwire.image import BuildUnit
from stackwire_units.image import context
from stackwire_units.image.builders import _Output
from tests.support.images import IGNORE_CASES, write_ignore_case
from tests.support.project import instance, placed


def files_of(folder, **args):
    listing = context.BuildContext(BuildUnit.Args(**args), folder).listing()
    return {path for path in listing if (folder / path).is_file()} - {"Dockerfile", ".dockerignore"}


def fingerprint(folder):
    return context.fingerprint(BuildUnit.Args(), folder, ())


@pytest.mark.parametrize("patterns", IGNORE_CASES)
def test_patterns_mean_what_they_mean_to_docker(project, patterns):
    expected = write_ignore_case(project, patterns)
    assert files_of(project.folder) == expected


@pytest.mark.parametrize("pattern", ["!", "[a", "[z-a]"])
def test_a_malformed_pattern_is_reported_with_its_line(project, pattern):
    project.put("Dockerfile", "")
    project.put(".dockerignore", f"fine\n{pattern}\n")
    with pytest.raises(Invalid, match=r"\.dockerignore:2"):
        fingerprint(project.folder)


def test_state_and_secret_files_are_never_in_the_context(project):
    for name in ("Dockerfile", "app", "deploy/.stackwire/state", "[k]ey*"):
        project.put(name, "")
    project.put(".dockerignore", "!**\n")
    assert files_of(project.folder, secrets={"key": {"file": "[k]ey*"}}) == {"app"}


def test_the_file_of_another_secret_must_be_ignored(project):
    for name in ("Dockerfile", "stripe.key"):
        project.put(name, "x")
    keys = placed("k8s.secret", data={"key": {"file": "stripe.key"}})
    project.write(cluster=instance("k8s.existing-cluster"), code=instance("image.build"), keys=keys)
    secrets = secret_files(load(project.folder))
    with pytest.raises(Invalid, match=r"stripe\.key is in the build context"):
        context.fingerprint(BuildUnit.Args(), project.folder, secrets)
    project.put(".dockerignore", "**.key")
    assert context.fingerprint(BuildUnit.Args(), project.folder, secrets)


def test_a_kubeconfig_in_the_context_must_be_ignored(project):
    for name in ("Dockerfile", "admin.conf"):
        project.put(name, "x")
    project.write(cluster=instance("k8s.existing-cluster", kubeconfig="admin.conf"))
    with pytest.raises(Invalid, match=r"admin\.conf is in the build context"):
        context.fingerprint(BuildUnit.Args(), project.folder, secret_files(load(project.folder)))


def test_only_content_counts_also_with_the_cache(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(context, "_SETTLED_NANOSECONDS", 0)
    for name in ("Dockerfile", "ignored", *(f"src/{number}" for number in range(60))):
        project.put(name, "one")
    project.put(".dockerignore", "ignored\nDockerfile")
    folder = project.folder
    file = folder / "src/1"
    seen = [fingerprint(folder)]
    assert list((tmp_path / "cache").rglob("*.json"))

    os.utime(file, (1, 1))
    file.chmod(0o664)
    project.put("ignored", "two")
    assert fingerprint(folder) == fingerprint(shutil.copytree(folder, tmp_path / "b")) == seen[0]

    for change in (
        lambda: (file.write_text("two"), os.utime(file, (1, 1))),
        lambda: file.chmod(0o755),
        lambda: file.rename(folder / "src/other"),
        lambda: (folder / "empty").mkdir(),
        lambda: (folder / "link").symlink_to("nowhere"),
        lambda: os.mkfifo(folder / "pipe"),
        lambda: project.put("Dockerfile", "two"),
    ):
        change()
        seen.append(fingerprint(folder))
    assert len(set(seen)) == len(seen)


def test_buildkits_failed_step_is_picked_from_parallel_steps():
    output = _Output()
    for line in (
        "#5 [assets 2/3] RUN npm ci",
        "#6 [app 2/4] RUN make",
        "#5 0.41 npm: not found",
        "#6 0.50 compiling",
        '#5 ERROR: process "/bin/sh -c npm ci" did not complete successfully: exit code: 127',
        "#6 CANCELED",
        "------",
    ):
        output.add(line)
    title, first, _ = output.failure("the build").splitlines()
    assert title.endswith("[assets 2/3] RUN npm ci")
    assert "npm: not found" in first
