"""The interface through which a unit implements `stackwire exec`."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from stackwire.contract.health import Lookout
from stackwire.contract.unit import DeclaresArgs, DeclaresInputs, DeclaresOutputs

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class ExecContext(Generic[T_co]):
    """The argument of a unit's `exec` function, which describes the deployed instance.

    The function is a context manager that yields a `Terminal`. The user's command runs in that
    terminal while the context is open.
    """

    _args: object
    _inputs: object
    lookout: Lookout[Any]
    """For the kit's functions that connect to live objects."""
    in_cluster: bool
    """Whether the user has asked for the command to run next to the instance, and not locally."""
    progress: Callable[[str], None]
    forward: Callable[[Callable[[], socket.socket], int], int]
    """Takes a function that connects to a server, and a preferred port or 0. Listens on loopback
    until the command ends, and returns the local port.
    """

    @property
    def args(self: "ExecContext[DeclaresArgs[T]]") -> T:
        """The instance's args. Their secrets are not loaded."""
        return cast(T, self._args)

    @property
    def inputs(self: "ExecContext[DeclaresInputs[T]]") -> T:
        """The deployed entities that are wired to the instance's inputs."""
        return cast(T, self._inputs)

    @property
    def outputs(self: "ExecContext[DeclaresOutputs[T]]") -> T:
        return cast(T, self.lookout.outputs)
