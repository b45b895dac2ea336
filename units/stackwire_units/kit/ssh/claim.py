from abc import abstractmethod
from typing import NamedTuple

from stackwire import Claim, Ownership
from stackwire.ssh import Server
from stackwire_units.kit.ssh.drivers import driver_of, is_made_yet
from stackwire_units.kit.ssh.remote import AnotherHost, Remote, is_reachable_yet


class ServerMark(NamedTuple):
    """What a thing on a server bears, to tell whose it is."""

    owner: str
    server_id: str


class ServerClaim(Claim):
    """The base of claims on things that a program makes on a server."""

    needs_refresh = True
    server: Server

    def is_server_gone(self) -> bool:
        """Whether the graph had made the server, and its provider has it no more."""
        compute = self.server.compute
        if not (compute and is_made_yet(compute) and is_reachable_yet(self.server)):
            return False
        machine = driver_of(compute).find(self.server.id)
        return machine is None or machine.state == "going"

    def ownership(self, owner: str) -> Ownership:
        if self.is_server_gone():
            return Ownership.ABSENT
        try:
            mark = self.mark(Remote(self.server)) if is_reachable_yet(self.server) else None
        except AnotherHost:
            # The server's own instance has vouched for whatever is there now: the old machine is
            # gone.
            mark = None
        if mark is None:
            return Ownership.ABSENT
        return Ownership.OURS if mark.owner == owner else Ownership.FOREIGN

    def remove(self) -> None:
        if self.is_server_gone():
            return
        # A machine that was accepted as rebuilt has a new id, under which this very thing may have
        # been adopted.
        mark = self.mark(Remote(self.server))
        if mark is None or mark.server_id == self.server.id:
            self.take_down()

    @abstractmethod
    def mark(self, remote: Remote) -> ServerMark | None:
        """Return the mark on the thing, or None if it is not there."""

    @abstractmethod
    def take_down(self) -> None:
        """Remove the thing from the server."""
