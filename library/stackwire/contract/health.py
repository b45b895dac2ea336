"""How an instance is doing now, and how a unit finds that out."""

import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event, RLock
from typing import Any, Generic, Literal, Protocol, TypeVar, cast, get_args

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Condition = Literal["gone", "unwell", "unknown", "well"]
"""From the worst to the best."""
_WORST_FIRST = get_args(Condition)


@dataclass(frozen=True)
class Member:
    """One of the things that an instance runs, such as a pod."""

    name: str
    state: str
    """In a word or two."""
    is_ready: bool = True
    restarts: int = 0
    run: str = ""
    """Changes whenever it has a new log to follow."""
    delete: Callable[[], None] | None = field(default=None, compare=False)
    follow_log: Callable[[Callable[[str], None]], Callable[[], None]] | None = field(
        default=None, compare=False
    )
    """Hands each line to the function from now on, and returns what stops that."""


@dataclass(frozen=True)
class Health:
    """How an instance is doing, and what can be done about it."""

    condition: Condition
    """`well`, `unwell`, `gone`, or `unknown` if it cannot be seen."""
    summary: str = ""
    """A few characters for its card, like `2/2`."""
    cause: str = ""
    """Why it is not well."""
    members: tuple[Member, ...] = ()
    events: tuple[str, ...] = ()
    """What has happened to it lately, oldest first."""
    ports: Mapping[str, int] = field(default_factory=dict)
    """By name, those that `connect` takes."""
    connect: Callable[[int], socket.socket] | None = field(default=None, compare=False)
    """Opens a connection to one of its ports, for `stackwire port-forward`."""
    restart: Callable[[], None] | None = field(default=None, compare=False)

    @property
    def is_down(self) -> bool:
        return self.condition in ("gone", "unwell")

    @property
    def restarts(self) -> int:
        return sum(each.restarts for each in self.members)


NOT_YET_REPORTED = Health("unknown")


def combined_health(reports: list[Health]) -> Health | None:
    """Return the health of a whole: its worst part's, with all parts' members and ways in."""
    if not reports or NOT_YET_REPORTED in reports:
        return next((each for each in reports if each == NOT_YET_REPORTED), None)
    worst = min(reports, key=lambda each: (_WORST_FIRST.index(each.condition), not each.summary))
    restarts = [each.restart for each in reports if each.restart]
    # A service's ports are those that its users know.
    door = min(reports, key=lambda each: (not each.ports, bool(each.restart)))

    def restart_all() -> None:
        for restart in restarts:
            restart()

    return replace(
        worst,
        members=tuple(member for each in reports for member in each.members),
        events=tuple(event for each in reports for event in each.events),
        ports=door.ports,
        connect=door.connect,
        restart=restart_all if restarts else None,
    )


@dataclass
class Watchtower:
    """What the lookouts of all instances share."""

    find_tool: Callable[[str], Path]
    stopping: Event = field(default_factory=Event)
    cleanup: ExitStack = field(default_factory=ExitStack)
    shared: dict[tuple[object, ...], Any] = field(default_factory=dict)
    lock: RLock = field(default_factory=RLock)


class _DeclaresOutputs(Protocol[T_co]):
    @property
    def Outputs(self) -> type[T_co]: ...  # noqa: N802


class Lookout(Generic[T_co]):
    """The one parameter of a unit's `health` function, which runs in a thread of its own.

    It may go on until `stopping` is set. If it raises, it is called again a little later.
    """

    def __init__(
        self, watchtower: Watchtower, outputs: object, hear: Callable[[str, Health], None]
    ) -> None:
        self._watchtower = watchtower
        self._outputs = outputs
        self._hear = hear

    @property
    def outputs(self: "Lookout[_DeclaresOutputs[T]]") -> T:
        """The instance's outputs, with their secrets and credentials read."""
        return cast(T, self._outputs)

    @property
    def stopping(self) -> Event:
        """Is set once nobody looks any more."""
        return self._watchtower.stopping

    def report(self, health: Health, about: str = "") -> None:
        """Say how it is, from any thread. Of reports `about` several things, the worst wins."""
        self._hear(about, health)


def shared_by_lookouts(lookout: Lookout[Any], key: tuple[object, ...], make: Callable[[], T]) -> T:
    """Return what all instances' lookouts have under that key, such as one watch on all pods."""
    watchtower = lookout._watchtower
    with watchtower.lock:
        if key not in watchtower.shared:
            watchtower.shared[key] = make()
        return cast(T, watchtower.shared[key])


def watchtower_of(lookout: Lookout[Any]) -> Watchtower:
    return lookout._watchtower
