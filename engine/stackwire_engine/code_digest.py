"""Tells when a unit's code has changed, without importing it."""

import hashlib
import os
import re
from collections.abc import Iterator
from importlib.util import find_spec, resolve_name
from pathlib import Path

from stackwire import Unit

_IMPORT = re.compile(
    r"^[ \t]*(?:import[ \t]+(?P<modules>.+)|from[ \t]+(?P<base>[.\w]+)[ \t]+import[ \t]*(?P<names>\([^)]*|.+))",
    re.MULTILINE,
)


class CodeDigests:
    """Covers a unit's declaration, its program, and all that they import from their own packages."""

    def __init__(self) -> None:
        self._digests: dict[type[Unit], str] = {}
        self._modules: dict[str, tuple[str, list[str]]] = {}

    def of(self, unit: type[Unit]) -> str:
        if unit not in self._digests:
            pending = [unit.__module__, unit.program_location.partition(":")[0]]
            packages = {module.partition(".")[0] for module in pending}
            found: dict[str, str] = {}
            while pending:
                module = pending.pop()
                if module not in found and module.partition(".")[0] in packages:
                    found[module], imported = self._read(module)
                    pending += imported
            self._digests[unit] = hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()
        return self._digests[unit]

    def _read(self, module: str) -> tuple[str, list[str]]:
        if module not in self._modules:
            file = _file_of(module)
            source = file.read_text(encoding="utf-8", errors="replace") if file else ""
            package = module if file and file.stem == "__init__" else module.rpartition(".")[0]
            self._modules[module] = (
                hashlib.sha256(source.encode()).hexdigest(),
                list(_imports(source, package)),
            )
        return self._modules[module]


def _file_of(module: str) -> Path | None:
    top, *rest = module.split(".")
    spec = find_spec(top)
    if spec and not rest:
        return Path(spec.origin) if spec.origin and spec.has_location else None
    # Most names that are tried are not modules, and pathlib is slow to say so.
    bases = [
        "/".join([folder, *rest]) for folder in (spec and spec.submodule_search_locations) or ()
    ]
    candidates = (base + ending for base in bases for ending in ("/__init__.py", ".py"))
    return next(map(Path, filter(os.path.isfile, candidates)), None)


def _imports(source: str, package: str) -> Iterator[str]:
    for match in _IMPORT.finditer(source):
        if match["modules"]:
            yield from re.findall(r"\w+(?:\.\w+)*", match["modules"])
            continue
        try:
            base = resolve_name(match["base"], package)
        except ImportError:
            continue
        yield base
        # `from package import name` may name a module.
        yield from (f"{base}.{name}" for name in re.findall(r"\w+", match["names"]))
