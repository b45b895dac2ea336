"""Finds units through the `stackwire.units` entry points, and imports only those that are asked for."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb

from stackwire._errors import Invalid, suggest
from stackwire._unit import Unit

_local_units: dict[str, type[Unit]] = {}


@cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    by_type = defaultdict(list)
    for entry in entry_points(group="stackwire.units"):
        by_type[entry.name].append(entry)
    return dict(by_type)


def unit_types() -> list[str]:
    return sorted({*_entry_points(), *_local_units})


def find_unit(unit_type: str) -> type[Unit]:
    return _local_units.get(unit_type) or _installed_unit(unit_type)


def load_module(file: Path) -> None:
    """Add the units in a Python file. Its folder joins the import path, so that workers find it by its name."""
    if file.suffix != ".py" or not file.stem.isidentifier() or not file.is_file():
        raise Invalid(
            f"there is no Python module {file}",
            "Name a file like units.py, from the graph's folder.",
        )
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
        invalidate_caches()
    try:
        spec = find_spec(file.stem)
        module = import_module(file.stem) if spec and spec.origin == str(file) else None
    except (Exception, SystemExit) as error:
        lines = [
            line
            for frame, line in walk_tb(error.__traceback__)
            if frame.f_code.co_filename == str(file)
        ]
        remedy = f"Repair its line {lines[-1]}." if lines else "Repair it."
        raise Invalid(
            f"{file.name} cannot be loaded: {type(error).__name__}: {error}", remedy
        ) from error
    if module is None:
        raise Invalid(f"another module is already named {file.stem!r}", f"Rename {file.name}.")
    for unit in vars(module).values():
        is_its_unit = (
            isinstance(unit, type) and issubclass(unit, Unit) and unit.__module__ == module.__name__
        )
        if is_its_unit and (
            unit.unit_type in _entry_points()
            or _local_units.setdefault(unit.unit_type, unit) is not unit
        ):
            raise Invalid(
                f"{file.name} defines '{unit.unit_type}', which is defined already",
                "Give it another type.",
            )


@cache
def _installed_unit(unit_type: str) -> type[Unit]:
    entries = _entry_points().get(unit_type)
    if not entries:
        raise Invalid(f"there is no unit {unit_type!r}", suggest(unit_type, unit_types()))
    packages = " and ".join(entry.dist.name if entry.dist else entry.value for entry in entries)
    if len({entry.value for entry in entries}) > 1:
        raise Invalid(
            f"the unit '{unit_type}' is defined by both {packages}", "Uninstall one of them."
        )
    remedy = f"Repair or uninstall the package {packages}."
    try:
        unit = entries[0].load()
    except (Exception, SystemExit) as error:
        cause = f"the unit '{unit_type}' cannot be loaded: {type(error).__name__}: {error}"
        raise Invalid(cause, remedy) from error
    if not (isinstance(unit, type) and issubclass(unit, Unit) and unit.unit_type == unit_type):
        raise Invalid(f"{entries[0].value} is not a unit of the type '{unit_type}'", remedy)
    return unit


def loadable_units(on_fault: Callable[[Invalid], None] = lambda _: None) -> Iterator[type[Unit]]:
    """One broken package does not take the rest down."""
    for unit_type in unit_types():
        try:
            yield find_unit(unit_type)
        except Invalid as error:
            on_fault(error)
