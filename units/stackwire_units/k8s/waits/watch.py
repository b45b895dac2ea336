import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stackwire import StackwireError
from stackwire_units.k8s.access.api import Api, Forbidden, Live


class Vanished(StackwireError):
    """The object that is watched is gone."""


@dataclass(frozen=True)
class Watch:
    """One object, looked at again and again."""

    api: Api
    path: str
    progress: Callable[[str], None]

    def read(self) -> Live:
        if live := self.api.get(self.path):
            return live
        raise Vanished(f"{self.path} was deleted while it was being deployed", "Run again.")

    def rounds(self) -> Iterator[tuple[Live, float]]:
        """The object, with the seconds since the wait began. The instance's timeout ends it."""
        began = time.monotonic()
        while True:
            elapsed = time.monotonic() - began
            yield self.read(), elapsed
            time.sleep(min(0.15 + elapsed / 30, 1))

    def now(self) -> str:
        """The cluster's resource version, for `last_seen`."""
        listing = self.api.get(self.path.rpartition("/")[0], limit="1") or {}
        return str(listing.get("metadata", {}).get("resourceVersion", ""))

    def last_seen(self, since: str) -> Live | None:
        """An object that is gone, as it was at its end. None if nothing has happened to it since that version."""
        collection, _, name = self.path.rpartition("/")
        query = {
            "watch": "true",
            "resourceVersion": since,
            "fieldSelector": f"metadata.name={name}",
        }
        for line in reversed(self.api.text(collection, timeoutSeconds="1", **query).splitlines()):
            if (event := json.loads(line))["type"] == "ERROR":
                raise StackwireError(
                    f"{self.path} is gone, and the cluster no longer knows how it ended",
                    "Run again.",
                )
            return dict(event["object"])
        return None

    def events(self, about: Live) -> list[Live]:
        """Oldest first. None, for a user who may not read them."""
        metadata = about["metadata"]
        try:
            path = f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events"
            events = self.api.items(path, fieldSelector=f"involvedObject.uid={metadata['uid']}")
        except Forbidden:
            return []
        return sorted(
            events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or ""
        )


def condition(live: Live, kind: str) -> Live:
    return next(
        (each for each in live.get("status", {}).get("conditions") or () if each["type"] == kind),
        {},
    )


def event_lines(events: list[Live]) -> list[str]:
    lines = dict.fromkeys(
        f"  {event.get('reason')}: {event.get('message', '').strip()}" for event in events
    )
    return ["events:", *list(lines)[-6:]] if lines else []
