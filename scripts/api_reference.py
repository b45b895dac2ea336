"""Writes the reference of the names that unit authors use, from their source."""

import ast
from collections.abc import Iterator
from importlib import import_module
from importlib.util import resolve_name
from itertools import chain
from pathlib import Path
from typing import Any

from stackwire.catalogue.shapes import docs_in

PACKAGES = (
    "stackwire",
    "stackwire.kit",
    "stackwire.compute",
    "stackwire.dns",
    "stackwire_units.kit",
    "stackwire_units.stores",
    "stackwire_engine.testing",
)
_NOT_FOR_UNITS = ("stackwire.graph.", "stackwire.contract.wire")
_FOR_DRIVERS = {
    "stackwire.compute": ["Capacity", "ComputeDriver", "Machine", "MachineOrder", "MachineType"],
    "stackwire.dns": ["RecordChange", "RecordSet", "ZoneDriver"],
}


def lines() -> Iterator[str]:
    for package in PACKAGES:
        yield f"\n## {package}\n\n{import_module(package).__doc__}"
        for module, name in _exports(package):
            is_for_graphs = name not in _FOR_DRIVERS.get(package, [name])
            if not (module.startswith(_NOT_FOR_UNITS) or is_for_graphs):
                yield from _entry(_body_of(module), name)


def _body_of(module: str) -> list[ast.stmt]:
    """Return a module's statements. For a lazy package, read the stub file."""
    source = Path(str(import_module(module).__file__))
    stub = source.with_suffix(".pyi")
    return ast.parse((stub if stub.exists() else source).read_text(encoding="utf-8")).body


def _exports(package: str) -> list[tuple[str, str]]:
    """Return the module and the name of all that a package exports, module by module."""
    homes = {
        alias.name: resolve_name("." * statement.level + str(statement.module), package)
        for statement in _body_of(package)
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }
    return sorted((homes.get(name, package), name) for name in import_module(package).__all__)


def _entry(body: list[ast.stmt], name: str) -> Iterator[str]:
    yield f"\n### {name}\n"
    definitions = {getattr(statement, "name", None): statement for statement in body}
    match definitions.get(name):
        case ast.FunctionDef() as function:
            yield f"`{_signature(function, name)}`\n\n{_prose(function)}"
        case ast.ClassDef() as definition:
            yield _prose(definition)
            yield from _class_details(definition, definitions)
        case _:
            branches = [each.orelse for each in body if isinstance(each, ast.If)]
            yield docs_in(list(chain(body, *branches)))[name]


def _class_details(definition: ast.ClassDef, definitions: dict[Any, ast.stmt]) -> Iterator[str]:
    """Yield a class's public bases, and its members with those of its private bases."""
    public = {name for package in PACKAGES for name in import_module(package).__all__}
    members = list(_members(definition))
    for base in map(ast.unparse, definition.bases):
        if base.removeprefix("stackwire.") in public:
            yield f"\nThe class derives from `{base}`."
        elif isinstance(private := definitions.get(base), ast.ClassDef):
            members += _members(private)
    if members:
        yield "\n".join(["", *members])


def _members(definition: ast.ClassDef) -> Iterator[str]:
    docs = docs_in(definition.body)
    for member in definition.body:
        match member:
            case ast.AnnAssign(target=ast.Name(id=name)) if not name.startswith("_"):
                yield f"- `{ast.unparse(member)}` {docs.get(name, '')}".rstrip()
            case ast.Assign(targets=[ast.Name(id=name)]) if name.isupper():
                yield f"- `{name}`"
            case ast.FunctionDef(name="__init__") if definition.name != "Context":
                yield f"- `{_signature(member, definition.name).removesuffix(' -> None')}`"
            case ast.FunctionDef(name=name) if not name.startswith(("_", "model_")):
                doc = " ".join((ast.get_docstring(member) or "").split())
                yield f"- `{_signature(member, name)}` {doc}".rstrip()


def _signature(function: ast.FunctionDef, name: str) -> str:
    result = ast.unparse(function.returns) if function.returns else "None"
    if "property" in map(ast.unparse, function.decorator_list):
        return f"{name}: {result}"
    arguments = function.args
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    return f"{name}({ast.unparse(arguments)}) -> {result}"


def _prose(definition: ast.FunctionDef | ast.ClassDef) -> str:
    if doc := ast.get_docstring(definition):
        return doc
    raise ValueError(f"{definition.name} is public, and has no docstring")
