"""Finds units through the `stackwire.units` entry points, and imports only those that are asked for."""

from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from stackwire._errors import Invalid, suggest
from stackwire._unit import Unit


@cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    by_type = defaultdict(list)
    for entry in entry_points(group="stackwire.units"):
        by_type[entry.name].append(entry)
    return dict(by_type)


def unit_types() -> list[str]:
    return sorted(_entry_points())


@cache
def find_unit(unit_type: str) -> type[Unit]:
    entries = _entry_points().get(unit_type)
    if not entries:
        raise Invalid(f"there is no unit {unit_type!r}", suggest(unit_type, unit_types()))
    packages = " and ".join(entry.dist.name if entry.dist else entry.value for entry in entries)
    if len({entry.value for entry in entries}) > 1:
        raise Invalid(f"the unit '{unit_type}' is defined by both {packages}", "Uninstall one of them.")
    remedy = f"Repair or uninstall the package {packages}."
    try:
        unit = entries[0].load()
    except Exception as error:
        cause = f"the unit '{unit_type}' cannot be loaded: {type(error).__name__}: {error}"
        raise Invalid(cause, remedy) from error
    if not (isinstance(unit, type) and issubclass(unit, Unit) and unit.unit_type == unit_type):
        raise Invalid(f"{entries[0].value} is not a unit of the type '{unit_type}'", remedy)
    return unit
