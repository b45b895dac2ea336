"""A line in a graph file means what Helm or kubectl makes of the same line."""

import json
import random
import subprocess

import pytest
import yaml

from stackwire import GraphError, load
from stackwire.generated.schema import to_source
from stackwire_engine.tools.catalogue import HELM, KUBECTL
from tests.support.project import crd
from tests.support.providers import add

pytestmark = pytest.mark.cluster  # They need Helm and kubectl, and no cluster.

WORDS = "y n yes no on off true false nil none 2001-01-01 2001-01-01T10:00:00Z 1:30 1e999 = e"
PIECES = ["0", "0", "1", "7", "8", "10", "_", ".", "e", "E", "x", "o", "b", "F", "-", "+"]
TAGGED = ['!!int "5"', "!!str no", '!!bool "yes"', "!!float 1"]
DUMP = (
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: all}, data: {all: '{{ toJson .Values }}'}}"
)


def lines(indent):
    """Return a map's lines, with a scalar on each."""
    chance = random.Random(110)
    words = [form(word) for word in WORDS.split() for form in (str, str.title, str.upper)]
    words += [word.title().swapcase() for word in WORDS.split()]
    made = {"".join(chance.choices(PIECES, k=chance.randint(1, 5))) for _ in range(3000)} - {"-"}
    scalars = [*words, *sorted(made), *TAGGED, *(f"'{word}'" for word in words)]
    return "".join(f"{' ' * indent}k{at}: {each}\n" for at, each in enumerate(scalars))


def typed(values):
    return {key: (value, isinstance(value, bool)) for key, value in values.items()}


def with_args(project, unit, args):
    file = project.folder / "graph.yaml"
    head = yaml.load(file.read_text(), yaml.CBaseLoader) if file.exists() else {}
    sources = head.get("sources", {})
    project.put(
        "graph.yaml",
        f"format: 2\nname: test\nsources: {json.dumps(sources)}\ninstances:\n"
        "  cluster: {unit: k8s.existing-cluster}\n"
        f"  it:\n    unit: {unit}\n    inputs: {{cluster: cluster}}\n    args:\n      {args}\n",
    )
    return load(project.folder).instances["it"].args


def rendered(project):
    [found] = filter(None, yaml.safe_load_all(project("render").out))
    return found


@pytest.fixture
def charted(project):
    project.put("chart/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}")
    project.put("chart/values.yaml", "{ingress: {enabled: true}, tag: stable, free: {}}")
    project.put("chart/templates/all.yaml", DUMP)
    return project


def test_values_are_what_helm_makes_of_them(charted):
    charted.put("values.yaml", f"free:\n{lines(2)}")
    command = [HELM.ensure(print).path, "template", "chart", "--values=values.yaml"]
    by_helm = yaml.safe_load(subprocess.check_output(command, cwd=charted.folder))
    expected = typed(json.loads(by_helm["data"]["all"])["free"])
    assert {type(value) for value, _ in expected.values()} == {bool, int, float, str}
    add(charted, "chart", "chart")
    values = f"values:\n        free:\n{lines(10)}"
    assert typed(to_source(with_args(charted, "chart.demo", values).values)["free"]) == expected
    with_args(charted, "k8s.helm-release", f"path: chart\n      {values}")
    assert typed(json.loads(rendered(charted)["data"]["all"])["free"]) == expected


def test_manifests_patches_and_custom_resources_are_what_kubectl_makes_of_them(project):
    head = "apiVersion: acme.test/v1\nkind: Thing\nmetadata: {name: a}\nspec:\n"
    project.put("thing.yaml", head + lines(2))
    command = [KUBECTL.ensure(print).path, "label", "--local", "-ojson", "-fthing.yaml", "a=b"]
    expected = typed(json.loads(subprocess.check_output(command, cwd=project.folder))["spec"])
    inline = "objects:\n      - " + head.replace("\n", "\n        ").rstrip(" ") + lines(10)
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    project.put("crd.json", crd("acme.test", "Thing", {"properties": {"spec": free}}))
    add(project, "crds", "crd.json")
    assert typed(with_args(project, "k8s.manifest", inline).objects[0]["spec"]) == expected
    assert typed(with_args(project, "k8s.config-map", f"patch:\n{lines(8)}").patch) == expected
    assert (
        typed(to_source(with_args(project, "crd.thing", f"spec:\n{lines(8)}"))["spec"]) == expected
    )


def test_a_charts_typed_values_are_read_as_helm_reads_them_too(charted):
    properties = {"mode": {"type": "integer"}, "tls": {"type": ["boolean", "string"]}}
    charted.put("chart/values.schema.json", {"properties": properties})
    add(charted, "chart", "chart")
    args = with_args(
        charted, "chart.demo", "values: {ingress: {enabled: no}, mode: 0644, tls: off}"
    )
    assert to_source(args.values) == {"ingress": {"enabled": False}, "mode": 420, "tls": False}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("{tag: 1.10}", "reads 1.10 as the number 1.1"),
        ("{free: {on: push}}", "read the key on as true"),
        ("{y: 1}", "read the key y as true"),
        ("{free: [.inf]}", "cannot store"),
    ],
)
def test_what_helm_would_misread_is_an_error(charted, values, words):
    add(charted, "chart", "chart")
    with pytest.raises(GraphError, match=words):
        with_args(charted, "chart.demo", f"values: {values}")


def test_a_var_that_is_a_boolean_stays_one_when_it_is_passed_in(charted):
    with_args(charted, "k8s.helm-release", "path: chart\n      values: {tag: TAG}")
    text = (charted.folder / "graph.yaml").read_text().replace("TAG", "'${{ vars.shown }}'")
    charted.put("graph.yaml", f"{text}vars: {{shown: yes}}\n")
    assert '"tag":false' in charted("render", "--var=shown=no").out


@pytest.mark.parametrize(
    ("unit", "args"),
    [("k8s.helm-release", "values: {a: {off: 1}}"), ("k8s.manifest", "objects: [{off: 1}]")],
)
def test_a_key_that_would_be_renamed_is_an_error(project, unit, args):
    with pytest.raises(GraphError, match="read the key off as false"):
        with_args(project, unit, args)
