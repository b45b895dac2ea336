from base64 import b64encode

import pytest

from stackwire import Invalid
from stackwire.document.files import files_under
from stackwire.kit.manifests import parse_manifests
from stackwire.values.redaction import (
    contains_any_secret,
    leaking_annotations,
    without_manifest_copies,
)


def read(body, kind="Thing"):
    return [
        each.content for each in parse_manifests(f"apiVersion: v1\nkind: {kind}\n{body}", "file")
    ]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("no", False),
        ("ON", True),
        ("y", True),
        ("tRue", "tRue"),
        ("'no'", "no"),
        ("0o400", 256),
        ("0400", 256),
        ("0x1F", 31),
        ("1_000", 1000),
        ("1e6", 1000000),
        ("1e999", "1e999"),
        ("1.5", 1.5),
        ("1:30", "1:30"),
        ("9007199254740993", 9007199254740993),
    ],
)
def test_a_scalar_is_what_kubectl_would_send(text, value):
    [found] = read(f"metadata: {{name: a}}\nvalue: {text}")
    assert (found["value"], type(found["value"])) == (value, type(value))


def test_a_number_that_json_lacks_is_refused():
    with pytest.raises(Invalid, match="cannot store"):
        read("metadata: {name: a}\nvalue: .inf")


def test_a_kind_that_ends_in_list_is_an_object_if_it_has_a_name():
    item = "{apiVersion: v1, kind: Pod, metadata: {name: b}}"
    assert [each["kind"] for each in read("metadata: {name: a}\nitems: []", "AllowList")] == [
        "AllowList"
    ]
    assert [each["kind"] for each in read(f"items: [{item}]", "PodList")] == ["Pod"]


def test_copies_of_a_secret_are_found_by_name_by_shape_and_by_content():
    annotations = {
        "objectset.rio.cattle.io/applied": "H4sIAAAA",
        "anyones/copy": '{"data": {"old": "b2xk"}}',
        "dsn": "postgres://me:long-enough@db",
        "basic": "Basic bWU6bG9uZy1lbm91Z2g=",
        "about": "the password of admin",
    }
    secret = {
        "metadata": {"annotations": annotations},
        "stringData": {"user": "admin", "password": "long-enough"},
    }
    assert list(without_manifest_copies(secret)["metadata"]["annotations"]) == [
        "dsn",
        "basic",
        "about",
    ]
    assert leaking_annotations(secret) == ["dsn", "basic"]


def test_a_folders_files_include_those_behind_links_and_a_loop_ends(tmp_path):
    (tmp_path / "chart").mkdir()
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/file").touch()
    (tmp_path / "chart/linked").symlink_to("../sub")
    (tmp_path / "sub/back").symlink_to("../chart")
    assert list(files_under(tmp_path / "chart")) == [tmp_path / "chart/linked/file"]


@pytest.mark.parametrize(
    "text",
    [
        "key: |\n    first line of it\n    second&line x",
        '{"key":"first line of it\\nsecond\\u0026line x"}',
        "?key=second%26line+x",
        "<key>second&amp;line x</key>",
        b64encode(b'{"key":"second\\u0026line x"}').decode(),
    ],
)
def test_a_secret_is_found_however_a_template_has_spelt_it(text):
    assert contains_any_secret(text, ["first line of it\nsecond&line x"])
    assert not contains_any_secret(text, ["first line of another\nthird&line x"])
