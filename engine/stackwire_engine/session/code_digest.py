"""Detects changes to a unit's code by reading its source files, without importing them."""

import ast
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from importlib.util import find_spec, resolve_name
from pathlib import Path
from threading import Lock

from stackwire import Unit
from stackwire.catalogue.definitions import Definition, reference_to
from stackwire.contract.modules import graph_folder_of, name_as_seen_from, plain_name
from stackwire.document.files import files_under

Import = tuple[str, str | None]
"""An imported module, and the name imported from it, or None for the whole module."""
_FINDS_FILES = (b"__file__", b"importlib", b"pkgutil")
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
"""The fields of an AST statement that contain nested statements."""
_SHARED_DECLARATION = b"__stackwire_shared__ = True"
"""A package with this line in its `__init__.py`, such as a kit, is no unit's own code."""
_CODE_SUFFIXES = (".py", ".pyi", ".pyc", ".typed")


@dataclass(frozen=True)
class SourceFile:
    module: str
    file: Path

    @classmethod
    def of(cls, module: str) -> "SourceFile | None":
        """Find a module's source file without importing it. Return None if there is none."""
        top, *rest = module.split(".")
        spec = find_spec(top)
        if spec is None:
            return None
        if not rest:
            return cls(module, Path(spec.origin)) if spec.origin and spec.has_location else None
        # Most candidates are not modules, and `os.path` is faster than pathlib at finding that out.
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
        """Whether the module can locate data files next to it, for example with `__file__`."""
        return any(word in self.content for word in _FINDS_FILES)

    @cached_property
    def only_reexports(self) -> bool:
        """Whether the module has only imports, a docstring, and dunder names like `__all__`."""
        return all(map(_is_reexport_statement, self._syntax.body))

    def imports(self) -> Iterator[Import]:
        for statement in _statements(self._syntax):
            if isinstance(statement, ast.Import):
                yield from ((alias.name, None) for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                base = self._base(statement)
                yield from ((base, alias.name) for alias in statement.names if base)

    @cached_property
    def re_exports(self) -> dict[str, Import]:
        """Where each name that a package imports comes from. A `.pyi` stub takes precedence."""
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
        """The path segments of the module's string literals, each of which may name a data file."""
        constants = (node for node in ast.walk(self._syntax) if isinstance(node, ast.Constant))
        texts = (node.value for node in constants if isinstance(node.value, str))
        return {part for text in texts for part in text.split("/")} - {"", ".", "..", "*", "**"}

    @cached_property
    def _syntax(self) -> ast.Module:
        return _parsed(self.content)

    def _base(self, statement: ast.ImportFrom) -> str:
        package = self.module if self.is_package else self.module.rpartition(".")[0]
        with suppress(ImportError):
            return resolve_name("." * statement.level + (statement.module or ""), package)
        return ""


class CodeDigests:
    """Computes a digest of each unit's code, so that a change to the code reruns its instances.

    A unit's code is its declaration, its program, everything they import from their own packages or
    from the graph's folder, and their data files. If a package only re-exports a name, just the
    module that defines the name counts. So adding a unit to a package does not rerun the others.
    """

    def __init__(self) -> None:
        self._source = cache(SourceFile.of)
        self._digests: dict[type[Unit], str] = {}
        self._lock = Lock()

    def of(self, unit: type[Unit]) -> str:
        # Instances are planned in parallel, and each would compute the same digest.
        with self._lock:
            if unit not in self._digests:
                files = self.files_of(unit)
                hashes = [(name, hashlib.sha256(files[name]).hexdigest()) for name in sorted(files)]
                self._digests[unit] = hashlib.sha256(repr(hashes).encode()).hexdigest()
            return self._digests[unit]

    def files_of(self, unit: type[Unit]) -> dict[str, bytes]:
        """Return the content of a unit's modules and data files, by name."""
        sources = self._modules_of(unit)
        files = {plain_name(source.module): source.content for source in sources}
        if isinstance(definition := reference_to(unit), Definition):
            files[definition.type] = definition.body
        # One module may locate the folder, while another names the file in it.
        parts = {part for source in sources for part in source.path_parts}
        for source in sources:
            if source.finds_files:
                files |= _data_files(source, parts)
        return files

    def _modules_of(self, unit: type[Unit]) -> list[SourceFile]:
        roots = [plain_name(unit.__module__), unit.program_location.partition(":")[0]]
        packages = {root.partition(".")[0] for root in roots}
        folder = graph_folder_of(unit)

        def is_own(module: str) -> bool:
            if module == "stackwire" or f"{module}.".startswith("stackwire.contract."):
                return False
            top = plain_name(module).partition(".")[0]
            is_local = folder and ((folder / f"{top}.py").is_file() or (folder / top).is_dir())
            return bool(top in packages or is_local) and not self._is_shared(unit, module)

        found: dict[str, SourceFile] = {}
        seen: set[Import] = set()
        pending: list[Import] = [(root, None) for root in roots]
        while pending:
            wanted = pending.pop()
            if wanted in seen or not is_own(wanted[0]):
                continue
            seen.add(wanted)
            module = name_as_seen_from(unit.__module__, wanted[0])
            package = wanted[0].rpartition(".")[0]
            pending += [
                (module_name, None)
                for module_name in (wanted[0], package)
                if self._has_own_code(unit, module_name)
            ]
            if further := self._origin_of(module, wanted[1]):
                pending.append(further)
            elif module not in found and (source := self._source(module)):
                found[module] = source
                pending += source.imports()
        return list(found.values())

    def _is_shared(self, unit: type[Unit], module: str) -> bool:
        """Whether the module is in a package that declares itself shared between units."""
        source = self._source(name_as_seen_from(unit.__module__, module))
        if source and source.is_package and _SHARED_DECLARATION in source.content:
            return True
        parent = module.rpartition(".")[0]
        return bool(parent) and self._is_shared(unit, parent)

    def _has_own_code(self, unit: type[Unit], module: str) -> bool:
        """Whether the module is a package whose `__init__.py` does more than re-export names."""
        source = module and self._source(name_as_seen_from(unit.__module__, module))
        return bool(source and source.is_package and not source.only_reexports)

    def _origin_of(self, module: str, name: str | None) -> Import | None:
        """Return where a name imported from a package is defined, if not in its `__init__.py`."""
        source = self._source(module)
        if name is None or (source and not source.is_package):
            return None
        if source and (origin := source.re_exports.get(name)) and origin != (module, name):
            return origin
        return (f"{module}.{name}", None) if self._source(f"{module}.{name}") else None


def _parsed(content: bytes) -> ast.Module:
    """Parse Python source. A broken or compiled module counts as empty."""
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _is_reexport_statement(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[target]):
            names = (node.id for node in ast.walk(target) if isinstance(node, ast.Name))
            return all(name.startswith("__") for name in names)
    return False


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for block in _BLOCKS:
        for child in getattr(node, block, ()):
            yield child
            yield from _statements(child)


def _data_files(source: SourceFile, parts: set[str]) -> dict[str, bytes]:
    """Return the data files that a module may read.

    `parts` are the path segments found in the string literals of the unit's code.
    """
    depth = plain_name(source.module).count(".") + source.is_package
    root = source.file.parents[max(depth - 1, 0)]
    files = _in_package(root, parts) if depth else _named_beside(root, parts)
    return {
        str(file.relative_to(root.parent if depth else root)): file.read_bytes() for file in files
    }


def _in_package(package: Path, parts: set[str]) -> Iterator[Path]:
    """Yield a package's data files, except those that only other units' modules mention.

    Files that no module mentions are included, because a file name may be computed.
    """
    files = [file for file in files_under(package) if "__pycache__" not in file.parts]
    modules = [SourceFile("", file) for file in files if file.suffix == ".py"]
    named_by_any = {part for module in modules if module.finds_files for part in module.path_parts}
    for file in files:
        steps = file.relative_to(package).parts
        if _is_named(file.name, parts):
            yield file
        elif file.suffix not in _CODE_SUFFIXES and file.name not in named_by_any:
            folders = [step for step in steps[:-1] if step in named_by_any]
            if not folders or folders[-1] in parts:
                yield file


def _named_beside(folder: Path, parts: set[str]) -> Iterator[Path]:
    """Yield the files next to a top-level module that the unit's code mentions by name."""
    for entry in sorted(folder.iterdir()):
        is_graph_file = entry.name == ".stackwire" or entry.name.startswith("graph.")
        if not is_graph_file and _is_named(entry.name, parts):
            files = files_under(entry) if entry.is_dir() else [entry]
            yield from (file for file in files if "__pycache__" not in file.parts)


def _is_named(name: str, parts: set[str]) -> bool:
    """Whether `parts` contains the file's name, a glob that matches it, or its suffix."""
    if name in parts:
        return True
    suffix = Path(name).suffix
    is_matched = suffix in parts or any("*" in part and fnmatchcase(name, part) for part in parts)
    return is_matched and suffix not in _CODE_SUFFIXES
