"""Reads a module's source without importing it: what it imports, and which files it names."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec, resolve_name
from pathlib import Path

_FINDS_FILES = (b"__file__", b"importlib", b"pkgutil")
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
"""The fields of a statement that hold further statements."""

Import = tuple[str, str | None]
"""A module, and a name that is taken from it. None stands for the whole module."""


@dataclass(frozen=True)
class SourceFile:
    module: str
    file: Path

    @classmethod
    def of(cls, module: str) -> "SourceFile | None":
        """Return a module's source, or None if there is no such module."""
        top, *rest = module.split(".")
        spec = find_spec(top)
        if spec is None:
            return None
        if not rest:
            return cls(module, Path(spec.origin)) if spec.origin and spec.has_location else None
        # Most names that are tried are not modules, and pathlib is slow to say so.
        bases = ["/".join([folder, *rest]) for folder in spec.submodule_search_locations or ()]
        files = (base + ending for base in bases for ending in ("/__init__.py", ".py"))
        return next((cls(module, Path(file)) for file in filter(os.path.isfile, files)), None)

    @cached_property
    def content(self) -> bytes:
        return self.file.read_bytes()

    @property
    def is_package(self) -> bool:
        return self.file.stem == "__init__"

    @property
    def finds_files(self) -> bool:
        """Whether it has a way to find the files that lie beside it."""
        return any(word in self.content for word in _FINDS_FILES)

    @cached_property
    def only_passes_on(self) -> bool:
        """Whether it holds nothing but imports, a docstring, and names such as `__all__`."""
        return all(map(_is_bookkeeping, self._syntax.body))

    def imports(self) -> Iterator[Import]:
        for statement in _statements(self._syntax):
            if isinstance(statement, ast.Import):
                yield from ((alias.name, None) for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                base = self._base(statement)
                yield from ((base, alias.name) for alias in statement.names if base)

    @cached_property
    def re_exports(self) -> dict[str, Import]:
        """Of a package: where each name that it imports comes from. Its stub may say."""
        stub = self.file.with_suffix(".pyi")
        syntax = _parsed(stub.read_bytes()) if stub.is_file() else self._syntax
        return {
            alias.asname or alias.name: (self._base(statement), alias.name)
            for statement in syntax.body
            if isinstance(statement, ast.ImportFrom)
            for alias in statement.names
        }

    @cached_property
    def path_parts(self) -> set[str]:
        """The parts of its string literals, any of which may name a file or a folder."""
        constants = (node for node in ast.walk(self._syntax) if isinstance(node, ast.Constant))
        texts = (each.value for each in constants if isinstance(each.value, str))
        return {part for text in texts for part in text.split("/")} - {"", ".", "..", "*", "**"}

    @cached_property
    def _syntax(self) -> ast.Module:
        return _parsed(self.content)

    def _base(self, statement: ast.ImportFrom) -> str:
        package = self.module if self.is_package else self.module.rpartition(".")[0]
        with suppress(ImportError):
            return resolve_name("." * statement.level + (statement.module or ""), package)
        return ""


def _parsed(content: bytes) -> ast.Module:
    """Parse source. A module that is broken or compiled imports nothing that can be followed."""
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _is_bookkeeping(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[target]):
            names = (each.id for each in ast.walk(target) if isinstance(each, ast.Name))
            return all(name.startswith("__") for name in names)
    return False


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for block in _BLOCKS:
        for child in getattr(node, block, ()):
            yield child
            yield from _statements(child)
