"""Finds the units, claims, drivers and environments that installed packages register by name."""

from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, entry_points


@cache
def registered(kind: str) -> dict[str, list[EntryPoint]]:
    """Return the entry points of the group `stackwire.KIND`, by name."""
    by_name = defaultdict(list)
    for entry in entry_points(group=f"stackwire.{kind}"):
        by_name[entry.name].append(entry)
    return dict(by_name)
