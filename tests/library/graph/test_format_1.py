"""A graph file of format 1 is converted on reading, and keeps its meaning and its line numbers."""

import pytest

from stackwire import GraphError, load

HEAD = """\
format: 1
name: g
instances:
  cluster: {unit: k8s.existing-cluster}
  web:
    unit: k8s.workload
    inputs: {cluster: cluster}
    args: {image: x, patch: {a: 1, "${{ key }}": {b: "${{ base }}"}}}
"""
"""What follows starts on line 9."""


def load_prod(folder, more):
    (folder / "graph.yaml").write_text(HEAD + more)
    return load(folder, "prod")


def override(body, name="web"):
    """The override is on line 12."""
    return f"environments:\n  prod:\n    instances:\n      {name}: {body}\n"


def test_an_override_merges_and_keeps_nulls_and_expression_syntax_as_values(tmp_path):
    body = '{args: {patch: {a: null, "${{ key }}": {c: "$${{"}}}}'
    patch = load_prod(tmp_path, override(body)).instances["web"].args.patch
    assert patch == {"a": None, "${{ key }}": {"b": "${{ base }}", "c": "$${{"}}


def test_an_error_in_an_override_is_at_its_own_line(tmp_path):
    with pytest.raises(GraphError) as caught:
        load_prod(tmp_path, override('{args: {replicas: "${{ many }}"}}'))
    [problem] = caught.value.problems
    assert problem.line == 12
    assert "'${{ many }}'" in problem.cause


@pytest.mark.parametrize(
    ("more", "key", "line"),
    [
        ("vars: {}\nenvironments: {prod: }", "vars", 9),
        ("    enabled: true\nenvironments: {prod: }", "enabled", 9),
        ("environments:\n  prod: {extends: default}", "extends", 10),
        ("environments:\n  pro*: {}", "pro*", 10),
        (override("{enabled: true}"), "enabled", 12),
        (override("{protect: true}", "web/child"), "web/child", 12),
    ],
)
def test_what_only_format_2_has_is_refused(tmp_path, more, key, line):
    with pytest.raises(GraphError) as caught:
        load_prod(tmp_path, more)
    [problem] = [problem for problem in caught.value.problems if "format 1" in problem.cause]
    assert problem.line == line
    assert repr(key) in problem.cause
    assert "stackwire upgrade" in problem.remedy
