"""Whatever the project's own parsers are given, they answer with a result or with an error for the
user.
"""

import copy
from contextlib import suppress
from functools import reduce
from operator import getitem

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from stackwire import GraphError, Invalid
from stackwire.document.files import BadText
from stackwire.graph.load import load_text
from stackwire.k8s import ContainerPort, PortMapping
from stackwire.kit.documents import parse_manifests
from stackwire.kit.quantity import Bytes, Cores, amount_of, canonical_quantity
from stackwire_designer.importing.importer import import_manifests
from stackwire_designer.importing.sources import Sources
from stackwire_designer.importing.writing import graph_text
from tests.support.project import REPOSITORY

GRAPHS = {
    path: path.read_text()
    for path in sorted(REPOSITORY.glob("examples/*/graph.yaml"))
    if "local" not in str(path)
}
MANIFESTS = list(
    filter(
        None, yaml.safe_load_all((REPOSITORY / "tests/designer/importing/awkward.yaml").read_text())
    )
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
    except BadText as error:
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
