"""Follows the logs of a changing set of pods."""

from collections.abc import Callable, Iterable
from functools import partial

from stackwire import Member


class LogFollower:
    """Passes each pod's name and log line to `write`, from any thread."""

    def __init__(self, write: Callable[[str, str], None]) -> None:
        self._write = write
        self._followed: dict[str, tuple[str, Callable[[], None]]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._followed)

    def follow(self, members: Iterable[Member]) -> bool:
        """Follow exactly these pods. Return whether a log was opened or closed."""
        started = {member.name: member for member in members if member.run}
        before = dict(self._followed)
        for name, (run, stop) in before.items():
            if name not in started or started[name].run != run:
                stop()
                del self._followed[name]
        for name, member in started.items():
            if name not in self._followed and member.follow_log:
                self._followed[name] = member.run, member.follow_log(partial(self._write, name))
        return self._followed != before
