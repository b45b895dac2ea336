"""Rules of the house that no linter has."""

import ast
from collections import Counter

import pytest

from tests.support.project import REPOSITORY

PACKAGES = ("library", "units", "engine", "designer")


@pytest.fixture(scope="module")
def sources():
    files = (file for package in PACKAGES for file in (REPOSITORY / package).rglob("*.py"))
    return {str(file.relative_to(REPOSITORY)): file.read_text() for file in files}


@pytest.fixture(scope="module")
def nodes(sources):
    return [(name, node) for name, text in sources.items() for node in ast.walk(ast.parse(text))]


def is_nested_conditional(node):
    inner = (each for each in ast.walk(node) if each is not node)
    return isinstance(node, ast.IfExp) and any(isinstance(each, ast.IfExp) for each in inner)


def is_packed_assignment(node):
    sides = (node.targets[0], node.value) if isinstance(node, ast.Assign) else [node]
    return isinstance(node, ast.Assign) and all(isinstance(side, ast.Tuple) for side in sides)


def is_private_import(node):
    if not (isinstance(node, ast.ImportFrom) and str(node.module).startswith("stackwire")):
        return False
    return "._" in node.module or any(alias.name.startswith("_") for alias in node.names)


@pytest.mark.parametrize(
    "is_fault", [is_nested_conditional, is_packed_assignment, is_private_import]
)
def test_no_line(nodes, is_fault):
    assert [f"{name}:{node.lineno}" for name, node in nodes if is_fault(node)] == []


def test_a_class_name_means_one_thing_in_each_package(sources):
    names = Counter(
        (file.partition("/")[0], node.name)
        for file, text in sources.items()
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
