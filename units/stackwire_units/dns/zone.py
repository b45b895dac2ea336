"""Helpers for changing a DNS zone without overwriting concurrent changes."""

import time
from collections.abc import Callable, Iterable, Sequence

from stackwire import StackwireError
from stackwire.dns import RecordChange, RecordSet, Zone, ZoneDriver
from stackwire_units.kit.drivers import driver_class

_MARKER_TTL = 60
_MAX_ATTEMPTS = 8


def zone_driver(zone: Zone) -> ZoneDriver:
    driver: type[ZoneDriver] = driver_class(zone.driver)
    return driver(zone)


def zone_for(name: str, zones: Sequence[Zone]) -> Zone:
    """Return the most specific of the zones that contain a DNS name."""
    matches = sorted((zone for zone in zones if zone.holds(name)), key=lambda zone: -len(zone.name))
    if not matches:
        wired = ", ".join(zone.name for zone in zones)
        raise StackwireError(
            f"{name} is not in any of the wired DNS zones: {wired}",
            f"Wire the zone that contains {name}.",
        )
    if any(zone.name == matches[0].name and zone.place != matches[0].place for zone in matches):
        raise StackwireError(
            f"two wired zones are named {matches[0].name}", "Wire only one of them."
        )
    return matches[0]


def marker_name(name: str, topic: str) -> str:
    """Return the name of the TXT record that holds the ownership markers for a name's records."""
    if name.startswith("*."):
        return f"_stackwire-{topic}-any.{name.removeprefix('*.')}"
    return f"_stackwire-{topic}.{name}"


def texts_in(records: RecordSet | None) -> set[str]:
    """Return the unquoted values of TXT records. Only for the short ones that Stackwire writes."""
    return {value.strip('"') for value in records.values} if records else set()


def text_records(texts: Iterable[str]) -> RecordSet | None:
    values = frozenset(f'"{text}"' for text in texts)
    return RecordSet(values, _MARKER_TTL) if values else None


def edit_zone(driver: ZoneDriver, compute_changes: Callable[[], list[RecordChange]]) -> None:
    """Apply the changes from `compute_changes`, and repeat until it returns none.

    `compute_changes` must read the zone each time. The repetition retries after a concurrent
    change, and detects a server that accepts an update but ignores it, as RFC 2136 allows.
    """
    for attempt in range(_MAX_ATTEMPTS):
        if not (
            changes := [change for change in compute_changes() if change.before != change.after]
        ):
            return
        # Deletions go first: a CNAME must never coexist with other records, even briefly.
        if not driver.change(sorted(changes, key=lambda change: change.after is not None)):
            time.sleep(0.1 * attempt)
    raise StackwireError(
        f"the zone {driver.zone.name} did not apply the change to the {changes[0].type} record of "
        f"{changes[0].name}",
        "A CNAME cannot share its name with other records. Remove any conflicting record, then "
        "run again.",
    )


def wait_for_propagation(
    driver: ZoneDriver,
    wanted: Iterable[tuple[str, str, frozenset[str]]],
    patience: int,
    progress: Callable[[str], None],
) -> None:
    """Wait until the zone's name servers serve each `(name, record type, values)` in `wanted`."""
    deadline = time.monotonic() + patience
    for name, record_type, values in wanted:
        while seen := driver.lag(name, record_type, values):
            if time.monotonic() >= deadline:
                raise StackwireError(
                    f"after {patience}s, {name} does not resolve to {record_type} "
                    f"{', '.join(sorted(values))}: {seen}",
                    "Check that the zone's name servers receive its updates, or raise `patience`.",
                )
            progress(f"waiting for {name}: {seen}")
            time.sleep(1)
