"""A file that has become empty is an error, and never a deletion."""

import json
import os

import pytest

from stackwire import Invalid, Secret, load
from stackwire.graph.model import review_of
from stackwire_engine.secrets.keyring import Keyring
from tests.support.project import manifest, placed, web

CLUSTER = {"unit": "k8s.existing-cluster"}
MANIFESTS = placed("k8s.manifest", files=["input"])
VALUES = placed("k8s.helm-release", chart="oci://x/y", version="1", values_files=["input"])
SECRET = placed("k8s.secret", data={"token": {"file": "input"}})
BLANK = [b"", b" \r\n\n", b"\xef\xbb\xbf", "\r\n".encode("utf-16")]
BLANK_YAML = [*BLANK, b"# name: a\n", b"---\n", b"---\n# Source: a.yaml\n---\n...\n"]
EMPTY_LIST = b"apiVersion: v1\nkind: List\nitems: []\nmetadata: {resourceVersion: ''}\n"


def config_map(name):
    return json.dumps(manifest("v1", "ConfigMap", name))


def errors(project, subject):
    return review_of(load(project.write(cluster=CLUSTER, subject=subject).folder)).errors


@pytest.mark.parametrize(
    ("subject", "content", "remedy"),
    [
        *((MANIFESTS, each, "remove it") for each in [*BLANK_YAML, EMPTY_LIST]),
        *((VALUES, each, "`{}`") for each in [*BLANK, b"---\n"]),
        *((SECRET, each, "Write the secret") for each in BLANK),
        (web(env={"TOKEN": {"file": "input"}}), b"", "Write the secret"),
        (placed("traefik.controller", crds=["input"]), b"", "remove it"),
    ],
)
def test_check_refuses_an_empty_file(project, subject, content, remedy):
    (project.folder / "input").write_bytes(content)
    [problem] = errors(project, subject)
    assert str(project.folder / "input") in problem.cause
    assert "may have failed" in problem.remedy
    assert remedy in problem.remedy
    assert problem.line


@pytest.mark.parametrize(
    ("subject", "content"),
    [
        (MANIFESTS, f"---\n---\n{config_map('a')}"),
        (VALUES, "{}"),
        (VALUES, "# Nothing differs here.\n"),
        (SECRET, "# is a fine password"),
        (SECRET, "---"),
        (placed("k8s.config-map", files={"empty": "input"}), ""),
    ],
)
def test_check_takes(project, subject, content):
    project.put("input", content)
    assert errors(project, subject) == []


@pytest.mark.parametrize("subject", [MANIFESTS, VALUES, SECRET])
def test_check_passes_over_a_missing_file_and_reads_no_pipe(project, subject):
    assert errors(project, subject) == []
    os.mkfifo(project.folder / "input")
    assert errors(project, subject) == []


def test_check_refuses_a_folder_with_no_manifest_files_but_not_an_empty_file_in_one(project):
    project.put("input/README.md", "Generated.")
    [problem] = errors(project, MANIFESTS)
    assert "no YAML or JSON files" in problem.cause
    project.put("input/disabled.yaml", "")
    assert errors(project, MANIFESTS) == []


def test_a_secret_file_that_is_emptied_after_check_is_refused_when_it_is_read(project):
    project.put("input", "\n")
    keyring = Keyring(load(project.write().folder), print, None)
    with pytest.raises(Invalid, match="input is empty"):
        keyring.resolve(Secret.from_file("input"))


def test_an_empty_file_stops_a_run_before_any_change_but_no_rollback_or_destroy(spare_app):
    app = spare_app
    for name in ("first", "a"):
        app.put("input", config_map(name))
        app.write(cluster=app.cluster_instance(), subject=MANIFESTS).run()
    app.put("input", "")
    app.write(cluster=app.cluster_instance(), subject=MANIFESTS, other=placed("k8s.config-map"))
    for refused in (app("check", status=2), app.preview(status=2), app.run(status=2)):
        assert "input has no objects" in refused.err
    assert app.names("configmaps") == ["a"]
    app("rollback", "--to=1", "--yes")
    assert app.names("configmaps") == ["first"]
    app.destroy()
    assert app.names("configmaps") == []


def test_a_file_in_a_folder_is_refused_only_if_it_had_objects(spare_app):
    app = spare_app
    app.put("input/a.yaml", config_map("a"))
    app.put("input/b.yaml", "")
    app.put("input/always-empty.yaml", "")
    app.write(cluster=app.cluster_instance(), subject=MANIFESTS).run()
    app.put("input/b.yaml", config_map("b"))
    app.run()

    app.put("input/a.yaml", "")
    assert "input/a.yaml has no objects" in app.run(status=1).steps["subject"]["reason"]
    assert app.names("configmaps") == ["a", "b"]
    (app.folder / "input/a.yaml").unlink()
    app.run()
    assert app.names("configmaps") == ["b"]

    app("rollback", "--to=1", "--yes")
    assert app.names("configmaps") == ["a"]


def test_after_0_2_0_an_empty_file_is_refused_if_objects_would_go(spare_app, released_0_2_0):
    app = spare_app
    app.put("input/a.yaml", config_map("a"))
    app.put("input/always-empty.yaml", "")
    app.write(cluster=app.cluster_instance(), subject=MANIFESTS).run(env=released_0_2_0)
    app.put("input/a.yaml", "")
    reason = app.run(status=1).steps["subject"]["reason"]
    assert "input/a.yaml has no objects" in reason
    assert "ConfigMap a" in reason
    app.put("input/a.yaml", config_map("a"))
    app.run()
    assert app.names("configmaps") == ["a"]
