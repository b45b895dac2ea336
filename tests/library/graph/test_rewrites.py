"""`upgrade` and `rename` change a file's text, and never what it comes to."""

import json
import shutil

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stackwire import Invalid, load
from stackwire.graph.model import catalogue_of
from stackwire.graph.rewrite import rename, upgrade
from stackwire.graph.schema import graph_schema
from stackwire.values.tree import to_tree
from stackwire_engine.secrets.state_key import StateKey
from stackwire_engine.session.spec import spec_of
from tests.support.project import REPOSITORY, instance

_PIECES = ["${{", "$${{", "}}", " vars.a ", "$", "x", "\n", "null", "'", '"', "# ", "é"]
texts = st.lists(st.sampled_from(_PIECES), min_size=1, max_size=5).map("".join)
names = st.sampled_from("ABC")
sources = st.sampled_from([{"config": "map"}, {"config": "map", "key": "A"}])
free_form = st.recursive(
    st.none() | st.integers(0, 9) | texts,
    lambda inner: st.dictionaries(names | texts, inner, max_size=2) | st.lists(inner, max_size=2),
    max_leaves=4,
)
args = st.fixed_dictionaries(
    {},
    optional={
        "replicas": st.none() | st.integers(1, 3),
        "command": st.none() | st.lists(texts, min_size=1, max_size=2),
        "env": st.dictionaries(names, st.none() | texts | sources),
        "annotations": st.dictionaries(names, st.none() | texts),
        "patch": st.dictionaries(names, free_form),
    },
)


def fingerprints(folder, environment):
    """A plan is made by comparing these with the state."""
    key = StateKey()
    return {
        each.id: spec_of(each, to_tree(each.args), {}, "", folder, key).fingerprint
        for each in load(folder, environment).instances.values()
    }


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    args,
    args,
    st.sampled_from([True, False, None]),
    st.sampled_from([None, '"', "|"]),
    st.sampled_from(["null", "~", ""]),
)
def test_an_upgrade_changes_no_plan(project, base, override, flow, style, null):
    placed = {"cluster": "cluster"}
    document = {
        "format": 1,
        "name": "g",
        "instances": {
            "cluster": instance("k8s.existing-cluster"),
            "map": instance("k8s.config-map", placed, data=dict.fromkeys("ABC", "a")),
            "web": instance("k8s.workload", placed | {"config": "map"}, image="x", **base),
        },
        "environments": {"prod": {"instances": {"web": {"args": override}}}},
    }

    class Dumper(yaml.SafeDumper):
        def represent_str(self, text):
            return self.represent_scalar(
                "tag:yaml.org,2002:str", text, style if "$" in text else None
            )

        def represent_none(self, _):
            # Within braces, PyYAML would tag a blank.
            return self.represent_scalar(
                "tag:yaml.org,2002:null", null if flow is False else "null"
            )

    Dumper.add_representer(str, Dumper.represent_str)
    Dumper.add_representer(type(None), Dumper.represent_none)
    project.put(
        "graph.yaml", yaml.dump(document, Dumper=Dumper, default_flow_style=flow, sort_keys=False)
    )
    before = [fingerprints(project.folder, each) for each in ("default", "prod")]
    assert upgrade(project.folder)
    assert [fingerprints(project.folder, each) for each in ("default", "prod")] == before
    assert not upgrade(project.folder)


OLD = """\
format: 1  # the first
name: g
instances:
  cluster: {unit: k8s.existing-cluster}
  map: {unit: k8s.config-map, inputs: {cluster: cluster}, args: {data: {A: a, B: b}}}
  web:
    unit: k8s.workload
    inputs: {cluster: cluster, config: map}
    args:
      image: x
      command: ['echo ${{ a }}']  # ${{ in a comment }}
      env: {A: {config: map}, B: b}
      patch: {spec: {paused: true}}
environments:
  prod:
    instances:
      web:
        args:
          env:
            A: {key: B}
            B:
          patch: {spec: {paused: null}}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_upgrade_keeps_the_file_as_it_was_written(project, newline):
    file = project.folder / "graph.yaml"
    file.write_bytes(OLD.replace("\n", newline).encode("utf-8-sig"))
    assert "now in format 2" in project("upgrade").out
    expected = (
        OLD.replace("format: 1", "format: 2")
        .replace("echo $", "echo $$")
        .replace("{key: B}", "{key: B, config: map}")
        .replace("B:\n", 'B: ""\n')
        .replace("paused: null", "paused: !!null null")
    )
    assert file.read_bytes() == expected.replace("\n", newline).encode("utf-8-sig")


def test_a_json_file_stays_json(project):
    project.put("graph.json", json.dumps(yaml.safe_load(OLD.replace("paused: null", "a: 1"))))
    assert upgrade(project.folder)
    assert json.loads((project.folder / "graph.json").read_text())["format"] == 2


@pytest.fixture
def platform(tmp_path):
    ignore = shutil.ignore_patterns(".stackwire")
    return shutil.copytree(REPOSITORY / "examples/platform", tmp_path / "platform", ignore=ignore)


@pytest.mark.parametrize(
    ("old", "mentions"),
    [
        ("api", ["from.new.service", "api: new.service", "new: {args: {replicas: 3"]),
        ("shop", ["{namespace: new}", "namespace: new\n", "new: {protect"]),
        ("tenant", ["new/acme/web:", "new: {for_each", "unit: platform.tenant"]),
        ("migrate", ["after: new"]),
        ("backup", ["new:  # Only prod has it.\n        id: backup"]),
    ],
)
def test_a_rename_reaches_every_mention(platform, old, mentions):
    def ids():
        return [each.id for each in load(platform, "prod", vars={"tag": "1"}).instances.values()]

    before = ids()
    rename(platform, old, "new")
    text = (platform / "graph.yaml").read_text()
    assert [each for each in mentions if each not in text] == []
    assert ids() == before


def test_a_rename_that_a_var_would_undo_is_refused(graph_of, tmp_path):
    text = """
    vars: {source: a}
    instances:
      a: {unit: test.note}
      b: {unit: test.note, inputs: {notes: "${{ vars.source }}.note"}}
    """
    before = graph_of(text).path.read_text()
    with pytest.raises(Invalid, match="The file is unchanged"):
        rename(tmp_path, "a", "c")
    assert (tmp_path / "graph.yaml").read_text() == before


@pytest.mark.parametrize("example", ["platform", "billing"])
def test_the_schema_takes_format_2(example):
    graph = load(REPOSITORY / "examples" / example)
    validator = jsonschema.Draft7Validator(graph_schema(catalogue_of(graph).units()))
    text = graph.path.read_text()
    assert [each.message for each in validator.iter_errors(yaml.safe_load(text))] == []
    assert not validator.is_valid(yaml.safe_load(text.replace("    args:\n", "    agrs:\n")))
    assert not validator.is_valid(yaml.safe_load(text) | {"environments": {"a": {"disposable": 1}}})


def test_blanks_that_reset_a_setting_still_do(project):
    project.put(
        "graph.yaml",
        "format: 1\nname: g\nbackend: file://x\n"
        "instances: {a: {unit: test.note, protect: true, args: {text: a}}}\n"
        "environments:\n  prod:\n    backend:\n    instances:\n      a:\n"
        "        protect:\n        args:\n",
    )
    for _ in ("before", "after"):
        graph = load(project.folder, "prod")
        instance = graph.instances["a"]
        assert (graph.backend, instance.protect, instance.args.text) == (None, False, "")
        upgrade(project.folder)
