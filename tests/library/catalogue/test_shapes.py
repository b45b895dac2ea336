"""One description of a field feeds the reader, the JSON Schema, `units` and the forms."""

import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from stackwire import GraphError, load
from stackwire.catalogue.catalogue import describe
from stackwire.catalogue.shapes import as_written
from stackwire.graph.model import catalogue_of
from stackwire.graph.schema import graph_schema
from stackwire_designer.tui.forms.rows import expanded_rows, instance_rows
from stackwire_engine.testing import simulate


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    shutil.copy(Path(__file__).with_name("declared.py"), folder)

    def read(args):
        instance = f"it: {{unit: test.generated, args: {{{args}}}}}"
        text = f"format: 1\nname: g\nmodules: [declared.py]\ninstances: {{{instance}}}\n"
        (folder / "graph.yaml").write_text(text)
        return load(folder)

    return read


@pytest.fixture(scope="module")
def unit(read):
    return catalogue_of(read("")).unit("test.generated")


def schema_errors(unit, args):
    instances = {"it": {"unit": unit.unit_type, "args": yaml.safe_load(f"{{{args}}}")}}
    validator = jsonschema.Draft7Validator(graph_schema([unit]))
    return list(validator.iter_errors({"format": 1, "name": "g", "instances": instances}))


@pytest.mark.parametrize(
    ("args", "seen"),
    [
        ("store: {kind: disk, path: 007, size: 10}", {"store": {"path": "007", "size": 10}}),
        ("store: {kind: bucket, bucket: b, size: 10}", {"store": {"bucket": "b", "size": "10"}}),
        ("release: {version: 1.10}", {"release": {"version": "1.10"}}),
        ("release: {oldest: 1, newest: 2}", {"release": {"oldest": 1, "newest": 2}}),
        ("apiVersion: 2", {"apiVersion": "2"}),
        (
            "match: {name: a, anyOf: [{name: 1, anyOf: [{name: 2}]}]}",
            {"match": {"name": "a", "anyOf": [{"name": "1", "anyOf": [{"name": "2"}]}]}},
        ),
        ("extras: {known: 1, other: {n: 1}}", {"extras": {"known": "1", "other": {"n": 1}}}),
        ("nested: [1, [2, [3]]]", {"nested": ["1", ["2", ["3"]]]}),
        ("tier: cold", {"tier": "cold"}),
        ("loose: {any: 1}", {"loose": {"any": "1"}}),
        ("releases: [{oldest: 1, newest: 2}]", {"releases": [{"oldest": 1, "newest": 2}]}),
        ("zoneName: a", {"zone": "a"}),
        ("pair: [1, 2]", {"pair": ["1", 2]}),
    ],
)
def test_what_is_read_reaches_the_program_and_fits_the_schema(read, unit, args, seen):
    given = read(args).instances["it"].args
    assert simulate(unit, given).status["args"] == seen
    assert unit.Args.model_validate(as_written(given)) == given
    assert schema_errors(unit, args) == []


@pytest.mark.parametrize(
    ("args", "path", "words"),
    [
        ("store: {kind: tape}", "store.kind", "Choose from: bucket, disk."),
        ("store: {path: a}", "store.kind", "'kind' is required"),
        ("store: {kind: disk}", "store.path", "'path' is required"),
        ("store: {kind: disk, path: a, bucket: b}", "store.bucket", "has no key 'bucket'"),
        ("store: {kind: bucket, bucket: b, size: [1]}", "store.size", "Write text."),
        ("release: {oldest: 1}", "release.newest", "'newest' is required"),
        ("release: {oldest: x, newest: 2}", "release.oldest", "Write a whole number."),
        ("match: {name: a, anyOf: [{name: b, anyof: []}]}", "match.anyOf.0.anyof", "'anyOf'"),
        ("apiVersion: [a]", "apiVersion", "Write text."),
        ("tier: warm", "tier", "Choose from: hot, cold."),
    ],
)
def test_a_mistake_is_one_problem_that_knows_its_place(read, args, path, words):
    with pytest.raises(GraphError) as caught:
        read(args)
    [problem] = caught.value.problems
    assert (problem.instance, ".".join(map(str, problem.path))) == ("it", f"args.{path}")
    assert words in str(problem)


@pytest.mark.parametrize("args", ["store: {kind: tape}", "match: {anyOf: [{x: 1}]}", "tier: warm"])
def test_the_schema_refuses_too(unit, args):
    assert schema_errors(unit, args)


def test_it_is_described_by_the_keys_of_the_file(unit):
    described = describe(unit)
    assert {each["name"]: each["type"] for each in described["args"]} == {
        "store": "Bucket or Disk",
        "release": "Pinned or Ranged",
        "apiVersion": "text",
        "match": "Matcher",
        "extras": "Open",
        "nested": "text or list of Nested",
        "tier": "hot or cold",
        "loose": "Pinned or map of text",
        "releases": "list of Pinned or list of Ranged",
        "zoneName": "text",
        "pair": "list of text or integer",
    }
    assert described["records"]["Matcher"][1]["doc"] == "Alternatives."
    assert described["category"] == "Generated"


def test_a_form_shows_the_member_that_is_meant_and_offers_the_others(unit):
    body = {"args": {"store": {"kind": "disk"}, "extras": {"other": "1"}}}
    opened = {("args", "store"), ("args", "extras")}
    rows = {row.path[1:]: row for row in expanded_rows(instance_rows(unit, body), opened)}
    assert [path[1] for path in rows if path[1:] and path[0] == "store"] == ["kind", "path", "size"]
    assert rows["store", "kind"].options == ["bucket", "disk"]
    assert (rows["extras", "other"].value, rows["extras", 1].adds_to) == ("1", "map")
