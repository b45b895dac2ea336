"""Changes a zone without ever writing over what has changed since it was read."""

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
    """Return the zone that a name lies in: of several, the one with the longest name."""
    fitting = sorted((zone for zone in zones if zone.holds(name)), key=lambda zone: -len(zone.name))
    if not fitting:
        wired = ", ".join(zone.name for zone in zones)
        raise StackwireError(f"{name} lies in none of the wired zones: {wired}", "Wire its zone.")
    if any(zone.name == fitting[0].name and zone.place != fitting[0].place for zone in fitting):
        raise StackwireError(f"two wired zones are named {fitting[0].name}", "Wire one of them.")
    return fitting[0]


def marker_name(name: str, topic: str) -> str:
    """Return the name of the TXT record that says whose a name's records of some kind are."""
    if name.startswith("*."):
        return f"_stackwire-{topic}-any.{name.removeprefix('*.')}"
    return f"_stackwire-{topic}.{name}"


def texts_in(records: RecordSet | None) -> set[str]:
    """Return the texts of TXT records that Stackwire has written, which are short and plain."""
    return {value.strip('"') for value in records.values} if records else set()


def text_records(texts: Iterable[str]) -> RecordSet | None:
    values = frozenset(f'"{text}"' for text in texts)
    return RecordSet(values, _MARKER_TTL) if values else None


def edit_zone(driver: ZoneDriver, work_out: Callable[[], list[RecordChange]]) -> None:
    """Make the changes that `work_out` finds, from what it reads, until it finds none.

    Asking again also shows when a server has taken a change and dropped it, as RFC 2136 allows.
    """
    for tries in range(_MAX_ATTEMPTS):
        if not (changes := [each for each in work_out() if each.before != each.after]):
            return
        # A CNAME and other records cannot be there together, even for a moment.
        if not driver.change(sorted(changes, key=lambda each: each.after is not None)):
            time.sleep(0.1 * tries)
    raise StackwireError(
        f"the zone {driver.zone.name} does not keep the {changes[0].type} of {changes[0].name}",
        "A CNAME cannot share its name with other records. If none is there, run again.",
    )


def wait_for_propagation(
    driver: ZoneDriver,
    wanted: Iterable[tuple[str, str, frozenset[str]]],
    patience: int,
    progress: Callable[[str], None],
) -> None:
    """Wait until the zone's name servers give these values, each for a name and a type."""
    deadline = time.monotonic() + patience
    for name, record_type, values in wanted:
        while seen := driver.lag(name, record_type, values):
            if time.monotonic() >= deadline:
                raise StackwireError(
                    f"after {patience}s, {name} does not resolve to {record_type} "
                    f"{', '.join(sorted(values))}: {seen}",
                    "Check that the zone's name servers get its changes, or give it more patience.",
                )
            progress(f"waiting for {name}: {seen}")
            time.sleep(1)
