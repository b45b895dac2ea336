"""Tells when a unit's own code has changed, without importing it."""

import hashlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from threading import Lock

from stackwire import Unit
from stackwire.catalogue.references import Definition, reference_to
from stackwire.contract.modules import graph_folder_of, name_as_seen_from, plain_name
from stackwire.document.files import files_under
from stackwire_engine.session.source_files import Import, SourceFile

# The contract and the kit are no unit's own code, be it built in or not.
_SHARED = ("stackwire.contract.", "stackwire.kit.", "stackwire_units.kit.")
_CODE_SUFFIXES = (".py", ".pyi", ".pyc", ".typed")


class CodeDigests:
    """Digests of units' own code.

    That is a unit's declaration and its program, all that they import from their own packages or
    from beside their graph, and their data files. Of a package that only passes a name on, just the
    module behind that name counts. So to add a unit to a package reruns no other.
    """

    def __init__(self) -> None:
        self._source = cache(SourceFile.of)
        self._digests: dict[type[Unit], str] = {}
        self._lock = Lock()

    def of(self, unit: type[Unit]) -> str:
        # Instances are planned side by side, and each would work out the same digest.
        with self._lock:
            if unit not in self._digests:
                files = self.files_of(unit)
                hashes = [(name, hashlib.sha256(files[name]).hexdigest()) for name in sorted(files)]
                self._digests[unit] = hashlib.sha256(repr(hashes).encode()).hexdigest()
            return self._digests[unit]

    def files_of(self, unit: type[Unit]) -> dict[str, bytes]:
        """Return the content of a unit's modules and data files, by name."""
        sources = self._modules_of(unit)
        files = {plain_name(each.module): each.content for each in sources}
        if isinstance(definition := reference_to(unit), Definition):
            files[definition.type] = definition.body
        # One module may find the folder, and another name the file.
        parts = {part for each in sources for part in each.path_parts}
        for source in sources:
            if source.finds_files:
                files |= _data_files(source, parts)
        return files

    def _modules_of(self, unit: type[Unit]) -> list[SourceFile]:
        roots = [plain_name(unit.__module__), unit.program_location.partition(":")[0]]
        packages = {root.partition(".")[0] for root in roots}
        folder = graph_folder_of(unit)

        def is_own(module: str) -> bool:
            if module == "stackwire" or f"{module}.".startswith(_SHARED):
                return False
            top = plain_name(module).partition(".")[0]
            is_local = folder and ((folder / f"{top}.py").is_file() or (folder / top).is_dir())
            return top in packages or bool(is_local)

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
                (each, None) for each in (wanted[0], package) if self._does_work(unit, each)
            ]
            if further := self._leads_to(module, wanted[1]):
                pending.append(further)
            elif module not in found and (source := self._source(module)):
                found[module] = source
                pending += source.imports()
        return list(found.values())

    def _does_work(self, unit: type[Unit], module: str) -> bool:
        """Whether it is a package whose own file does more than pass names on."""
        source = module and self._source(name_as_seen_from(unit.__module__, module))
        return bool(source and source.is_package and not source.only_passes_on)

    def _leads_to(self, module: str, name: str | None) -> Import | None:
        """Return where a name that is taken from a package really is, if not in its own file."""
        source = self._source(module)
        if name is None or (source and not source.is_package):
            return None
        if source and (origin := source.re_exports.get(name)) and origin != (module, name):
            return origin
        return (f"{module}.{name}", None) if self._source(f"{module}.{name}") else None


def _data_files(source: SourceFile, parts: set[str]) -> dict[str, bytes]:
    """Return the data files beside a module. `parts` are the names that its unit's code has."""
    depth = plain_name(source.module).count(".") + source.is_package
    root = source.file.parents[max(depth - 1, 0)]
    files = _in_package(root, parts) if depth else _named_beside(root, parts)
    return {
        str(file.relative_to(root.parent if depth else root)): file.read_bytes() for file in files
    }


def _in_package(package: Path, parts: set[str]) -> Iterator[Path]:
    """Yield the package's data, except what only other modules name. A name may be computed."""
    files = [file for file in files_under(package) if "__pycache__" not in file.parts]
    modules = [SourceFile("", file) for file in files if file.suffix == ".py"]
    named_by_any = {part for each in modules if each.finds_files for part in each.path_parts}
    for file in files:
        steps = file.relative_to(package).parts
        if _is_named(file.name, parts):
            yield file
        elif file.suffix not in _CODE_SUFFIXES and file.name not in named_by_any:
            folders = [step for step in steps[:-1] if step in named_by_any]
            if not folders or folders[-1] in parts:
                yield file


def _named_beside(folder: Path, parts: set[str]) -> Iterator[Path]:
    """Yield the files that a lone module names. Its folder holds much that is not its own."""
    for entry in sorted(folder.iterdir()):
        is_stackwires = entry.name == ".stackwire" or entry.name.startswith("graph.")
        if not is_stackwires and _is_named(entry.name, parts):
            files = files_under(entry) if entry.is_dir() else [entry]
            yield from (file for file in files if "__pycache__" not in file.parts)


def _is_named(name: str, parts: set[str]) -> bool:
    """Whether one of the parts is the name, a pattern for it, or its suffix, like `.sql`."""
    if name in parts:
        return True
    suffix = Path(name).suffix
    is_matched = suffix in parts or any("*" in each and fnmatchcase(name, each) for each in parts)
    return is_matched and suffix not in _CODE_SUFFIXES
