"""The live health of an instance, and the interface through which a unit reports it."""

import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from threading import Event, RLock
from typing import Any, Generic, Literal, TypeVar, cast, get_args

from stackwire.contract.unit import DeclaresOutputs

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Condition = Literal["gone", "unwell", "unknown", "well"]
"""The possible health conditions, ordered from worst to best."""
_WORST_FIRST = get_args(Condition)


@dataclass(frozen=True)
class Member:
    """One running part of an instance, such as a pod, as shown in a health report."""

    name: str
    state: str
    """The member's state in a word or two, like `Running`."""
    is_ready: bool = True
    restarts: int = 0
    run: str = ""
    """An id that changes whenever the member starts a new log, as after a restart."""
    delete: Callable[[], None] | None = field(default=None, compare=False)
    follow_log: Callable[[Callable[[str], None]], Callable[[], None]] | None = field(
        default=None, compare=False
    )
    """A function that streams new log lines to a callback, and returns a function to stop that."""
    created: datetime | None = None
    usage: Callable[[], str] | None = field(default=None, compare=False)
    """A function that fetches the member's use of CPU and memory, like `12m 48Mi`, or else ''."""


@dataclass(frozen=True)
class Health:
    """A report of an instance's live health, with actions such as restart and port forwarding."""

    condition: Condition
    """One of `well`, `unwell`, `gone`, or `unknown` if the health cannot be determined."""
    summary: str = ""
    """A very short status for the instance's card in the designer, like `2/2`."""
    cause: str = ""
    """The reason why the instance is unhealthy."""
    members: tuple[Member, ...] = ()
    events: tuple[str, ...] = ()
    """The instance's recent events, oldest first."""
    ports: Mapping[str, int] = field(default_factory=dict)
    """The port numbers that `connect` accepts, by port name."""
    connect: Callable[[int], socket.socket] | None = field(default=None, compare=False)
    """A function that connects to one of the instance's ports, for `stackwire port-forward`."""
    restart: Callable[[], None] | None = field(default=None, compare=False)
    is_serving: bool = False
    """Whether an unhealthy instance still does its work, as with old pods after a failed update."""
    descriptions: Mapping[str, Callable[[], str]] = field(default_factory=dict, compare=False)
    """For each of the instance's objects, a function that describes its live status."""

    @property
    def is_down(self) -> bool:
        return self.condition in ("gone", "unwell") and not self.is_serving

    @property
    def restarts(self) -> int:
        return sum(member.restarts for member in self.members)


NOT_YET_REPORTED = Health("unknown")


def combined_health(reports: list[Health]) -> Health | None:
    """Merge several objects' health reports into one report for their instance.

    The result has the worst condition, and the members and events of all reports.
    """
    if not reports or NOT_YET_REPORTED in reports:
        return next((report for report in reports if report == NOT_YET_REPORTED), None)
    worst = min(
        reports,
        key=lambda each: (_WORST_FIRST.index(each.condition), each.is_serving, not each.summary),
    )
    restarts = [report.restart for report in reports if report.restart]
    # Prefer a service's ports to a workload's, because users know the service's ports.
    entry_point = min(reports, key=lambda report: (not report.ports, bool(report.restart)))

    def restart_all() -> None:
        for restart in restarts:
            restart()

    return replace(
        worst,
        members=tuple(member for report in reports for member in report.members),
        events=tuple(event for report in reports for event in report.events),
        descriptions=dict(item for report in reports for item in report.descriptions.items()),
        ports=entry_point.ports,
        connect=entry_point.connect,
        restart=restart_all if restarts else None,
    )


@dataclass
class Watchtower:
    """State that the health watchers of all instances share: caches, tools and a stop signal."""

    find_tool: Callable[[str], Path]
    stopping: Event = field(default_factory=Event)
    cleanup: ExitStack = field(default_factory=ExitStack)
    shared: dict[tuple[object, ...], Any] = field(default_factory=dict)
    lock: RLock = field(default_factory=RLock)


class Lookout(Generic[T_co]):
    """The argument of a unit's `health` function, through which the function reports health.

    The function runs in its own thread, and may keep running until `stopping` is set. If the
    function raises, it is called again a little later.
    """

    def __init__(
        self, watchtower: Watchtower, outputs: object, hear: Callable[[str, Health], None]
    ) -> None:
        self._watchtower = watchtower
        self._outputs = outputs
        self._on_report = hear

    @property
    def outputs(self: "Lookout[DeclaresOutputs[T]]") -> T:
        """The instance's outputs, with their secrets and credentials loaded."""
        return cast(T, self._outputs)

    @property
    def stopping(self) -> Event:
        """An event that is set when the health function should stop watching and return."""
        return self._watchtower.stopping

    def report(self, health: Health, about: str = "") -> None:
        """Report the instance's health. Safe to call from any thread.

        Use `about` to report on several objects separately. The worst report is shown.
        """
        self._on_report(about, health)


def shared_by_lookouts(lookout: Lookout[Any], key: tuple[object, ...], make: Callable[[], T]) -> T:
    """Return a value that all health watchers share, such as one watch on all pods.

    `make` creates the value the first time that `key` is used.
    """
    watchtower = lookout._watchtower
    with watchtower.lock:
        if key not in watchtower.shared:
            watchtower.shared[key] = make()
        return cast(T, watchtower.shared[key])


def watchtower_of(lookout: Lookout[Any]) -> Watchtower:
    return lookout._watchtower
