"""Checks the conventions for source code that no linter checks."""

import ast
from itertools import islice

import grimp
import networkx
import pytest

from stackwire import Composite
from stackwire.catalogue.catalogue import Catalogue
from stackwire.contract.entry_points import registered
from stackwire.contract.model import ENTITIES
from tests.support.project import REPOSITORY

PACKAGES = {
    "library": "stackwire",
    "units": "stackwire_units",
    "engine": "stackwire_engine",
    "sandbox": "stackwire_sandbox",
    "importers": "stackwire_importers",
    "designer": "stackwire_designer",
}


@pytest.fixture(scope="module")
def sources():
    files = (file for package in PACKAGES for file in (REPOSITORY / package).rglob("*.py"))
    return {str(file.relative_to(REPOSITORY)): file.read_text() for file in files}


@pytest.fixture(scope="module")
def nodes(sources):
    return [(name, node) for name, text in sources.items() for node in ast.walk(ast.parse(text))]


def is_nested_conditional(node):
    inner = (child for child in ast.walk(node) if child is not node)
    return isinstance(node, ast.IfExp) and any(isinstance(child, ast.IfExp) for child in inner)


def is_packed_assignment(node):
    sides = (node.targets[0], node.value) if isinstance(node, ast.Assign) else [node]
    return isinstance(node, ast.Assign) and all(isinstance(side, ast.Tuple) for side in sides)


def is_private_import(node):
    if not (isinstance(node, ast.ImportFrom) and str(node.module).startswith("stackwire")):
        return False
    return "._" in node.module or any(alias.name.startswith("_") for alias in node.names)


@pytest.mark.parametrize(
    "is_forbidden", [is_nested_conditional, is_packed_assignment, is_private_import]
)
def test_no_line(nodes, is_forbidden):
    assert [f"{name}:{node.lineno}" for name, node in nodes if is_forbidden(node)] == []


def test_no_import_cycle():
    imports = grimp.build_graph(*PACKAGES.values(), cache_dir=None)
    edges = (
        (module, imported)
        for module in imports.modules
        for imported in imports.find_modules_directly_imported_by(module)
    )
    assert list(islice(networkx.simple_cycles(networkx.DiGraph(edges)), 3)) == []


def test_the_engine_and_the_sandbox_name_no_unit_entity_claim_or_program(nodes):
    units = Catalogue().units()
    names = {*(unit.unit_type for unit in units), *ENTITIES.names(), *registered("claims")}

    def is_named(text):
        return text in names or text.startswith(("stackwire_units", "stackwire.k8s"))

    literals = (
        (file, node)
        for file, node in nodes
        if file.startswith(("engine/", "sandbox/")) and isinstance(node, ast.Constant)
    )
    assert "k8s.workload" in names
    assert [f"{file}:{node.lineno}" for file, node in literals if is_named(str(node.value))] == []


def test_a_program_has_the_path_of_its_declaration():
    def is_matched(unit):
        program = unit.program_location.partition(":")[0].removeprefix("stackwire_units")
        return f"{program}.".startswith(f"{unit.__module__.removeprefix('stackwire')}.")

    built_in = [unit for unit in Catalogue().units() if unit.__module__.startswith("stackwire.")]
    with_programs = [unit for unit in built_in if not issubclass(unit, Composite)]
    assert [unit.unit_type for unit in with_programs if not is_matched(unit)] == []
