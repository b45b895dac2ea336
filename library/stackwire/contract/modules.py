"""Imports units' code by name, including the Python modules in a graph's folder.

A graph's folder is normally added to the import path, so its `units.py` is the module `units`. If
an earlier graph in this process has a module of the same name, the folder is imported as a
synthetic package instead. A worker serves only one graph, so workers and the state always use the
plain names, without that package.
"""

import builtins
import hashlib
import re
import sys
from collections.abc import Collection, Sequence
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGE = re.compile(r"_stackwire_graph_[0-9a-f]+(?=\.)")

_shared_folders: list[Path] = []
"""The graph folders that are on the import path."""
_own_packages: dict[str, Path] = {}
"""The graph folders that are imported as synthetic packages, by package name."""


def import_beside_graph(file: Path) -> ModuleType | None:
    """Import a Python file from a graph's folder. None if an installed module has its name."""
    package = _register(file.parent)
    if not _is_local(file.stem, file.parent):
        return None
    return import_module(f"{package}.{file.stem}" if package else file.stem)


def has_module(folder: Path, name: str) -> bool:
    return name in _module_names(folder)


def graph_folder_of(declared: type) -> Path | None:
    """Return the folder of the graph whose module defines a class. None if it is installed."""
    top = declared.__module__.partition(".")[0]
    if top in _own_packages:
        return _own_packages[top]
    return next((folder for folder in _shared_folders if _is_local(top, folder)), None)


def import_path(folders: Collection[Path]) -> list[str]:
    """Return the `sys.path` that a worker needs to import the modules in these graph folders."""
    rivals = [
        other
        for other in _shared_folders
        if other not in folders and any(_share_a_name(other, folder) for folder in folders)
    ]
    path = [entry for entry in map(Path, sys.path) if entry.resolve() not in rivals]
    return list(dict.fromkeys(str(entry.absolute()) for entry in (*path, *folders)))


def plain_name(module: str) -> str:
    """Return a module's name without the synthetic package that isolates its graph's modules."""
    package = _PACKAGE.match(module)
    return module[package.end() + 1 :] if package else module


def name_as_seen_from(importer: str, module: str) -> str:
    """Return the full name of the module that `import module` loads inside `importer`.

    If `importer` is in a graph's synthetic package, its sibling modules are in that package too.
    """
    package = importer.partition(".")[0]
    if package in _own_packages and _is_local(module.partition(".")[0], _own_packages[package]):
        return f"{package}.{module}"
    return module


def location_of(declared: type) -> str:
    """Return a class's import path as `MODULE:NAME`, by which a worker can import the class."""
    return f"{plain_name(declared.__module__)}:{declared.__qualname__}"


def import_location(location: str) -> Any:
    """Import and return the object at a `MODULE:NAME` path."""
    module, _, path = location.partition(":")
    found = import_module(module)
    for name in path.split("."):
        found = getattr(found, name)
    return found


def _register(folder: Path) -> str | None:
    """Make a graph folder's modules importable. Returns their synthetic package, if any."""
    invalidate_caches()
    # A test may have imported another graph's module without loading that graph.
    on_path = (Path(entry).resolve() for entry in sys.path)
    _shared_folders.extend(
        entry
        for entry in dict.fromkeys(on_path)
        if entry not in _shared_folders and _has_graph(entry)
    )
    if folder in _shared_folders:
        return None
    if not any(_share_a_name(folder, other) for other in _shared_folders):
        _shared_folders.append(folder)
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        return None
    package = f"_stackwire_graph_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if package not in _own_packages:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)
        _own_packages[package] = folder
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return package


def _has_graph(folder: Path) -> bool:
    return any((folder / f"graph.{suffix}").is_file() for suffix in ("yaml", "yml", "json"))


def _module_names(folder: Path) -> set[str]:
    modules = {file.stem for file in folder.glob("*.py")}
    packages = {file.parent.name for file in folder.glob("*/*.py")}
    return modules | packages


def _share_a_name(one: Path, other: Path) -> bool:
    return not _module_names(one).isdisjoint(_module_names(other))


def _is_local(name: str, folder: Path) -> bool:
    """Whether the folder has this top-level module, and no installed module shadows it."""
    if name == "__main__" or not PathFinder.find_spec(name, [str(folder)]):
        return False
    spec = find_spec(name)
    if spec is None:
        return True
    found_at = spec.submodule_search_locations or [str(spec.origin)]
    return any(Path(path).resolve().parent in (folder, *_shared_folders) for path in found_at)


def _import_from(importer: str, name: str, *args: Any, **keywords: Any) -> ModuleType:
    """Replace `__import__` in a graph's modules, so `import helpers` finds that graph's file."""
    given = dict(zip(("globals", "locals", "fromlist", "level"), args, strict=False)) | keywords
    own_name = name if given.get("level") else name_as_seen_from(importer, name)
    module = __import__(own_name, **given)
    if own_name != name and not given.get("fromlist"):
        return sys.modules[name_as_seen_from(importer, name.partition(".")[0])]
    return module


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        own_import = partial(_import_from, module.__name__)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        super().exec_module(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _PACKAGE.match(name) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


_FINDER = _Finder()
