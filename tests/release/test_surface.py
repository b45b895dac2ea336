import ast
import re

import pytest

from scripts.surface import PINNED, surface


def parameters(line):
    """Return a pinned function's positional parameters, and its keywords with their defaults."""
    arguments = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    keywords = {
        name.arg: default and ast.unparse(default)
        for name, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    }
    arguments.kwonlyargs = []
    arguments.kw_defaults = []
    return ast.unparse(arguments), keywords


def only_adds_optional_keywords(old, new):
    if "(" not in old or not new.startswith(old[: old.index("(") + 1]):
        return False
    old_positional, old_keywords = parameters(old)
    new_positional, new_keywords = parameters(new)
    added = new_keywords.keys() - old_keywords.keys()
    return (
        old_positional == new_positional
        and old_keywords.items() <= new_keywords.items()
        and all(new_keywords[name] for name in added)
    )


def only_adds_choices(old, new):
    """Whether an arg takes all that it took, and has the same default."""
    pattern = r"((?:unit|python) [^(]*?): (.*?)(, required)?( = .*)?"
    before, after = (re.fullmatch(pattern, line) for line in (old, new))
    if not (before and after) or before.group(1, 4) != after.group(1, 4):
        return False
    is_no_stricter = bool(before[3]) or not after[3]
    return is_no_stricter and set(before[2].split(" or ")) <= set(after[2].split(" or "))


def test_the_public_surface_is_kept_and_grows_only_on_purpose():
    pinned = set(PINNED.read_text().splitlines())
    current = surface()
    functions = [line for line in current if line.startswith("python ")]
    lost = [
        old
        for old in sorted(pinned - current)
        if not any(only_adds_optional_keywords(old, new) for new in functions)
        and not any(only_adds_choices(old, new) for new in current)
    ]
    assert lost == [], "users rely on these"
    assert sorted(current - pinned) == [], (
        "these are new. Make them private, or keep them for good: `make surface`"
    )


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("python f(a, *, b=1, c=None)", True),
        ("python f(a, *, b=1, c)", False),
        ("python f(a, *, b=2)", False),
        ("python f(a)", False),
        ("python f(z, *, b=1)", False),
        ("python g(a, *, b=1)", False),
    ],
)
def test_a_function_may_gain_optional_keywords_and_change_in_no_other_way(new, is_kept):
    assert only_adds_optional_keywords("python f(a, *, b=1)", new) is is_kept


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ('unit u arg a: x or z or y = "x"', True),
        ('unit u arg a: x or z = "x"', False),
        ('unit u arg a: x or y or z = "z"', False),
        ('unit u arg a: x or y, required = "x"', False),
        ('unit u arg b: x or y or z = "x"', False),
    ],
)
def test_an_arg_may_gain_choices(new, is_kept):
    assert only_adds_choices('unit u arg a: x or y = "x"', new) is is_kept
