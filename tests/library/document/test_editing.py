"""An edit changes only the lines concerned."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stackwire import Invalid
from stackwire.document.editing import set_in_text
from stackwire.document.nodes import Plain, parse
from stackwire.document.writing import document_text
from stackwire.graph.read.reader import untyped

TEXT = """\
x-base: &base {image: a, replicas: 1}
instances:
  # About a.
  a:
    unit: u  # why
    args: {size: 1.10, flag: no}  # kept

  # About b.
  b:
    args:
      <<: *base
      command:
      - one
      # Between.
      - two
      mode: 0644

  # About c.
  c: {unit: u}
# The end.
"""
B = TEXT[TEXT.index("  # About b.") : TEXT.index("  # About c.")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("path", "value", "old", "new"),
    [
        ("b", None, B, ""),
        ("c", None, "\n  # About c.\n  c: {unit: u}\n", ""),
        ("a.unit", "v", "unit: u  # why", "unit: v  # why"),
        ("a.args.size", Plain("2"), "1.10", "2"),
        ("a.args.more", "8080", "flag: no}", 'flag: no, more: "8080"}'),
        ("b.args.replicas", 3, "0644\n", "0644\n      replicas: 3\n"),
        ("b.args.image", None, "0644\n", "0644\n      image: null\n"),
        ("b.args.mode", None, "      mode: 0644\n", ""),
        ("b.args.mode", "a\nb\n", "mode: 0644", "mode: |\n        a\n        b"),
        ("d", {"unit": "u"}, "# The end.", "\n  d:\n    unit: u\n# The end."),
    ],
)
def test_changes_only_the_lines_concerned(path, value, old, new, newline):
    edited = set_in_text(TEXT.replace("\n", newline), ("instances", *path.split(".")), value)
    assert edited == TEXT.replace(old, new).replace("\n", newline)


def test_refuses_to_remove_an_anchor_that_is_in_use():
    with pytest.raises(Invalid, match=r"x-base .* anchor"):
        set_in_text(TEXT, ("x-base",), None)


TRICKY = st.sampled_from(
    [
        "no",
        "1.10",
        "0644",
        "~",
        "",
        " ",
        "a: b",
        "# x",
        "- x",
        "*a",
        "{",
        "2222:22",
        "=",
        "<<",
        "a\n",
        "é\n\tb",
        "1e3",
    ]
)
DATA = st.recursive(
    TRICKY | st.text(max_size=8) | st.integers(-9, 999) | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(TRICKY | st.text(max_size=60), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(DATA)
def test_what_is_written_reads_back_the_same_here_and_in_yaml_1_1(data):
    text = document_text({"data": data})
    assert untyped(parse(text, [])[0]) == yaml.safe_load(text) == {"data": data}
