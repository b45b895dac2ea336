"""Follows one object until it has become what a program waits for."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from stackwire import Credential, StackwireError
from stackwire_units.kit.k8s.access.api import Api, Live, api_for
from stackwire_units.kit.k8s.access.refusals import Forbidden

_SECONDS_OF_A_LONG_WAIT = 0.5


class Vanished(StackwireError):
    """The object that is watched is gone."""


@dataclass(frozen=True)
class Watch:
    """One object, looked at again and again."""

    api: Api
    path: str
    progress: Callable[[str], None]
    _on_long_wait: Callable[[], None] = field(default=lambda: None, kw_only=True)

    def read(self) -> Live:
        """Return the object as it is now. Raises if it is gone."""
        if live := self.api.get(self.path):
            return live
        raise Vanished(f"{self.path} was deleted while it was being deployed", "Run again.")

    def until(self, is_done: Callable[[Live, float], bool]) -> Live:
        """Read the object again and again, and return it once `is_done` says so.

        `is_done` is given the object and the seconds so far. It raises to give up, and should call
        `progress` to say what is missing. The instance's timeout ends the wait in any case.
        """
        began = time.monotonic()
        while True:
            elapsed = time.monotonic() - began
            live = self.read()
            if is_done(live, elapsed):
                return live
            if elapsed > _SECONDS_OF_A_LONG_WAIT:
                self._on_long_wait()
            time.sleep(min(0.15 + elapsed / 30, 1))

    def now(self) -> str:
        """Return the cluster's resource version, for `last_seen`."""
        listing = self.api.get(self.path.rpartition("/")[0], limit="1") or {}
        return str(listing.get("metadata", {}).get("resourceVersion", ""))

    def last_seen(self, since: str) -> Live | None:
        """Return an object that is gone, as it was at its end.

        None if nothing has happened to it since that version.
        """
        collection, _, name = self.path.rpartition("/")
        query = {"resourceVersion": since, "fieldSelector": f"metadata.name={name}"}
        changes = list(self.api.changes(collection, 1, **query))
        if not changes:
            return None
        change, live = changes[-1]
        if change == "ERROR":
            cause = f"{self.path} is gone, and the cluster no longer knows how it ended"
            raise StackwireError(cause, "Run again.")
        return live

    def events(self, about: Live) -> list[Live]:
        """Return the events about an object, oldest first.

        A user who may not read them gets none.
        """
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
    """Return the entry of that type in an object's `status.conditions`. Empty if there is none."""
    return next(
        (each for each in live.get("status", {}).get("conditions") or () if each["type"] == kind),
        {},
    )


def event_lines(events: list[Live]) -> list[str]:
    """Return the latest events as lines for an error message."""
    lines = dict.fromkeys(
        f"  {event.get('reason')}: {event.get('message', '').strip()}" for event in events
    )
    return ["events:", *list(lines)[-6:]] if lines else []


def follow(
    kubeconfig: Credential,
    identity: tuple[str, str, str | None, str],
    wait: Callable[[Watch], Live],
    progress: Callable[[str], None],
) -> Live:
    """Wait for an object. All but `progress` can be sent to another process."""
    api = api_for(kubeconfig)
    return wait(Watch(api, api.path(*identity), progress))
