"""Whatever the project's own parsers are given, they answer with a result or with an error for the
user.
"""

import copy
from contextlib import suppress
from functools import reduce
from operator import getitem

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from stackwire import GraphError, Invalid
from stackwire.catalogue.catalogue import describe
from stackwire.document.files import TextError
from stackwire.generated.builder import build_unit
from stackwire.graph.load import load_text
from stackwire.k8s import ContainerPort, PortMapping
from stackwire.kit.manifests import parse_manifests
from stackwire.kit.quantity import Bytes, Cores, amount_of, canonical_quantity
from stackwire_importers.compose.importer import import_compose
from stackwire_importers.draft import graph_text
from stackwire_importers.manifests.importer import import_manifests
from stackwire_importers.schemas.crds import crd_units
from stackwire_importers.sources import Sources
from tests.importers.test_compose import COMPOSE
from tests.support.project import REPOSITORY, crd

GRAPHS = {
    path: path.read_text()
    for path in sorted(REPOSITORY.glob("examples/*/graph.yaml"))
    if "local" not in str(path)
}
MANIFESTS = list(
    filter(None, yaml.safe_load_all((REPOSITORY / "tests/importers/awkward.yaml").read_text()))
)
WORDS = [
    "",
    " ",
    "-1",
    "0",
    "65536",
    "1e999",
    "٣",
    "²",
    "a.b.c",
    "../x",
    "$(id)",
    "[red]",
    "\x1b[2J",
    "a\nb",
    "x" * 300,
]
WORDS += [
    "cluster",
    "web",
    "web.",
    ".workload",
    "web.workload",
    "tenant/keys",
    "k8s.service",
    "1/udp",
    "80:",
    "::",
]
SYNTAX = [
    *"[]{}:,-#&*!|>'\"%@`?\t\n\r\\",
    "\x00",
    "\ufeff",
    "\u2028",
    "<<: ",
    "&a ",
    "*a ",
    "!!binary ",
    "---\n",
    "  ",
]

FEWER = settings(max_examples=settings.default.max_examples // 5)

scalars = st.one_of(
    st.sampled_from(WORDS), st.none(), st.booleans(), st.sampled_from([-1, 0, 1.5, 2**64])
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(scalars, inner, max_size=2),
    max_leaves=3,
)


def places(tree, path=()):
    listed = enumerate(tree) if isinstance(tree, list) else ()
    items = tree.items() if isinstance(tree, dict) else listed
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


@st.composite
def damaged(draw, originals):
    tree = copy.deepcopy(draw(st.sampled_from(originals)))
    *path, last = draw(st.sampled_from(list(places(tree))))
    parent = reduce(getitem, path, tree)
    how = draw(st.sampled_from(["replace", "replace", "remove", "rename"]))
    if how == "replace":
        parent[last] = draw(values)
    elif (item := parent.pop(last)) and how == "rename" and isinstance(parent, dict):
        parent[draw(scalars)] = item
    return tree


def read_or_refuse(text):
    problems = []
    try:
        load_text(text, REPOSITORY / "examples/three-tier/graph.yaml")
    except GraphError as error:
        problems = error.problems
    except TextError as error:
        problems = [error]
    assert all(problem.cause and problem.remedy for problem in problems)


@given(damaged([yaml.safe_load(text) for text in GRAPHS.values()]))
def test_graphs_with_a_wrong_value(graph):
    read_or_refuse(yaml.safe_dump(graph, sort_keys=False))


@given(
    st.sampled_from(list(GRAPHS.values())),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from(SYNTAX)), min_size=1, max_size=3),
)
def test_graphs_with_stray_syntax(text, insertions):
    for share, stray in insertions:
        at = int(share * len(text))
        text = text[:at] + stray + text[at:]
    read_or_refuse(text)


@given(st.text("0123456789.+-eEKMGimkun ٣", max_size=8))
def test_quantities_keep_their_amount(text):
    for kind in (Bytes, Cores):
        with suppress(ValidationError):
            assert amount_of(
                canonical_quantity(TypeAdapter(kind).validate_python(text))
            ) == amount_of(text)


@given(
    st.lists(st.sampled_from([*WORDS, "80", ":", "/", "tcp", "grpc", "http"]), max_size=4).map(
        "".join
    )
)
def test_ports_are_in_range(text):
    for kind in (ContainerPort, PortMapping):
        with suppress(ValidationError):
            assert 0 < (kind.model_validate(text).port or 1) < 65536


@settings(max_examples=max(10, settings.default.max_examples // 10))
@given(damaged(MANIFESTS))
def test_what_the_importer_writes_is_a_graph(manifest):
    with suppress(Invalid):
        sources = Sources(print, list(parse_manifests(yaml.safe_dump(manifest), "fuzzed")))
        draft = import_manifests(sources, is_inlining=True)
        text = graph_text("fuzzed", draft.instances, draft.sections)
        try:
            assert load_text(text, REPOSITORY / "graph.yaml").instances
        except GraphError as error:
            raise AssertionError(error) from None


EXPRESSION_PARTS = [
    *("${{", "}}", "$", " ", ".", "[", "]", '"', "'", "\\", "\n", "0", "-1", "9" * 5000, "٣"),
    *("vars", "each", "from", "environment", "key", "value", "list", "map", "loop", "cluster"),
    *("vars.list", "vars.map", "vars.loop", "each.value", "from.cluster.cluster", "[each.key]"),
]


@given(
    st.lists(st.sampled_from(EXPRESSION_PARTS), max_size=6).map("".join),
    st.sampled_from(["args", "enabled", "for_each", "id", "inputs", "vars"]),
)
def test_expressions(inside, place):
    text = "${{ " + inside + " }}"
    variables = {"list": [1, "a"], "map": {"key": [{}]}, "loop": None}
    instance = {"unit": "k8s.config-map", "inputs": {"cluster": "cluster"}, "for_each": ["a"]}
    if place == "vars":
        variables["loop"] = text
    else:
        within = {"args": {"data": {"A": text}}, "inputs": {"cluster": text}}
        instance[place] = within.get(place, text)
    instances = {"cluster": {"unit": "k8s.existing-cluster"}, "a": instance}
    graph = {"format": 2, "name": "a", "vars": variables, "instances": instances}
    read_or_refuse(yaml.safe_dump(graph))


def schemas_of(inner):
    keys = st.sampled_from(["a", "", "_a", "copy", "model_dump", "$type", "a.b", "class", "status"])
    return st.fixed_dictionaries(
        {},
        optional={
            "type": st.sampled_from(["object", "array", "string", "integer", ["null", "array"]]),
            "properties": st.dictionaries(keys, inner, max_size=3),
            "required": st.lists(keys, max_size=2),
            "$ref": st.sampled_from(["#", "#/properties/spec", "#/properties/spec/oneOf/0", "#/x"]),
            "enum": st.lists(values, max_size=2),
            "default": values,
            "description": values,
            "oneOf": st.lists(inner, max_size=2),
            "allOf": st.lists(inner, max_size=2),
            "items": inner,
            "additionalProperties": inner,
        },
    )


@FEWER
@example({"properties": {"a": {"allOf": [{"$ref": "#/properties/spec"}]}}})
@given(st.recursive(values, schemas_of, max_leaves=8))
def test_any_schema_gives_a_unit_that_can_be_described(schema):
    whole = crd("example.com", "Widget", {"type": "object", "properties": {"spec": schema}})
    try:
        [definition] = crd_units(parse_manifests(yaml.safe_dump(whole), "fuzzed"), "crd", ())
    except Invalid:
        return
    assert describe(build_unit(definition))["type"] == "crd.widget"


@FEWER
@given(damaged([yaml.safe_load(COMPOSE)]))
def test_a_compose_file_with_a_wrong_value(tmp_path_factory, compose):
    folder = tmp_path_factory.mktemp("compose")
    (folder / "compose.yaml").write_text(yaml.safe_dump(compose))
    for name in (".env", "web.env", "licence.txt"):
        (folder / name).write_text("DB_PASSWORD=hunter22")
    sources = Sources(print)
    with suppress(Invalid):
        sources.add(str(folder / "compose.yaml"))
        draft = import_compose(sources, is_inlining=True)
        assert yaml.safe_load(graph_text("fuzzed", draft.instances, draft.sections))["instances"]
