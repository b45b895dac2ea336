"""Keeps a server from starting on data that another version has written, and it cannot read."""

import re
from collections.abc import Callable

from stackwire.stores import ServerArgs
from stackwire_units.kit import Api

Numbers = tuple[int, ...]
CanFollow = Callable[[Numbers, Numbers], bool]
VERSION_ANNOTATION = "stackwire/data-version"


def never_back(old: Numbers, new: Numbers) -> bool:
    return new[0] >= old[0]


def version_of(args: ServerArgs, official: str) -> str:
    """Return the version that will run. A copy of the official image tells it by its tag."""
    name = re.escape(official.rpartition("/")[2])
    tagged = re.fullmatch(rf"(?:.*/)?{name}:([0-9][-\w.]*)(?:@.*)?", args.image or "")
    return tagged[1] if tagged else args.version


def written_by(api: Api, volume: str) -> str | None:
    """Return the version that last ran on the volume claim at that path."""
    live = api.get(volume) or {"metadata": {}}
    version: str | None = live["metadata"].get("annotations", {}).get(VERSION_ANNOTATION)
    return version


def note_version(api: Api, volume: str, version: str) -> None:
    """Note on the volume claim that this version has run on it."""
    api.merge(
        volume, {"metadata": {"annotations": {VERSION_ANNOTATION: version}}}, "stackwire-version"
    )


def numbers_of(version: str) -> Numbers:
    """Return the major and the minor number. A tag without the latter means the newest."""
    major, _, rest = re.split(r"[-_]", version)[0].partition(".")
    return int(major), int(rest.partition(".")[0] or 999)
