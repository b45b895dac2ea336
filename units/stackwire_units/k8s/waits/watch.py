import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stackwire import StackwireError
from stackwire_units.k8s.access.api import Api, Forbidden, Live


@dataclass(frozen=True)
class Watch:
    """One object, looked at again and again."""

    api: Api
    path: str
    progress: Callable[[str], None]

    def read(self) -> Live:
        if live := self.api.get(self.path):
            return live
        raise StackwireError(f"{self.path} was deleted while it was being deployed", "Run again.")

    def rounds(self) -> Iterator[tuple[Live, float]]:
        """The object, with the seconds since the wait began. The instance's timeout ends it."""
        began = time.monotonic()
        while True:
            elapsed = time.monotonic() - began
            yield self.read(), elapsed
            time.sleep(min(0.15 + elapsed / 30, 1))

    def events(self, about: Live) -> list[Live]:
        """Oldest first. None, for a user who may not read them."""
        metadata = about["metadata"]
        try:
            path = f"/api/v1/namespaces/{metadata.get('namespace', 'default')}/events"
            events = self.api.items(path, fieldSelector=f"involvedObject.uid={metadata['uid']}")
        except Forbidden:
            return []
        return sorted(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")


def condition(live: Live, kind: str) -> Live:
    return next((each for each in live.get("status", {}).get("conditions") or () if each["type"] == kind), {})


def event_lines(events: list[Live]) -> list[str]:
    lines = dict.fromkeys(f"  {event.get('reason')}: {event.get('message', '').strip()}" for event in events)
    return ["events:", *list(lines)[-6:]] if lines else []
