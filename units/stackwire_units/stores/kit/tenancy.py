"""Claims on what lies in a server: a database or a bucket, with its user."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import sha256
from typing import Any, Protocol, Self

from stackwire import Context, Ownership
from stackwire.contract.context import occasion_of
from stackwire.contract.detailed_claim import DetailedClaim, Standing, deployment_of
from stackwire.stores import StoreServer
from stackwire_units.kit import api_for, require_engine
from stackwire_units.kit.k8s.access.refusals import Forbidden
from stackwire_units.kit.k8s.kept_inside import note_keeping
from stackwire_units.stores.kit.pods import volume_key, volume_path


class Admin(Protocol):
    """An administrator's session, about one database or bucket."""

    def mark(self) -> str | None:
        """Return the mark that it bears. Empty if it has none, and None if it is not there."""

    def leave(self, mark: str) -> None:
        """Give it another mark, as the graph lets go of it."""

    def drop(self) -> None:
        """Delete it, and its user."""

    def faults(self) -> Mapping[str, str]:
        """Return what is not as it was made, by aspect."""


class TenantClaim(DetailedClaim):
    """A database or a bucket."""

    server: StoreServer
    name: str
    owner: str
    is_kept: bool

    @classmethod
    def of(cls, ctx: Context[Any], noun: str, **fields: Any) -> Self:
        """Return the claim of an instance with `TenantArgs`."""
        require_engine(ctx)
        server: StoreServer = ctx.inputs.server
        name = ctx.args.name or ctx.id
        pods = server.access.pods
        return cls(
            key=f"{server.kind}/{server.id}/{name}",
            label=f"{noun} {name}",
            holds_data=True,
            lies_in=volume_key(pods) if pods else "",
            server=server,
            name=name,
            owner=ctx.owner,
            is_kept=ctx.args.keep,
            **fields,
        )

    def marks(self, ctx: Context[Any]) -> dict[str, Any]:
        """Return the fields of its connection that tell which one it is."""
        is_the_same = self.key in occasion_of(ctx).remaining
        token = ctx.generated("incarnation", keep=lambda _: is_the_same, lasting=True)
        return {"key": self.key, "incarnation": sha256(token.reveal().encode()).hexdigest()[:12]}

    @contextmanager
    def providing(self, admin: Admin) -> Iterator[None]:
        """Wrap the making of the database or bucket, then note its `keep` on the server's volume.

        One that exists is noted even if a later step of making it failed, as it may hold data.
        """
        try:
            yield
        finally:
            if admin.mark() is not None:
                self._tell_the_volume()

    @abstractmethod
    def admin(self) -> AbstractContextManager[Admin]:
        """Connect to the server."""

    @property
    def mark(self) -> str:
        """It names the server too, as two instances may describe the same one."""
        return f"stackwire {self.owner} {self.server.id}"

    @property
    def has_running_server(self) -> bool:
        """False in a cluster that only stores objects."""
        place = self.server.access.place
        goes_through_it = self.server.service or self.server.access.relay_image
        return not (place and goes_through_it) or bool(place and place.cluster.quirks.runs_pods)

    def ownership(self, owner: str) -> Ownership:
        mark = self._live_mark()
        if mark is None:
            return Ownership.ABSENT
        return Ownership.OURS if mark == self.mark and owner == self.owner else Ownership.FOREIGN

    def live_owner(self) -> str:
        found = re.fullmatch(r"stackwire (\S+) \S+", self._live_mark() or "")
        return found[1] if found else ""

    def is_notional(self) -> bool:
        return not self.has_running_server

    def is_left_for(self, owner: str) -> bool:
        return self._live_mark() == _left_by(owner)

    def standing(self) -> Standing:
        return Standing(is_kept=self.is_kept)

    def drift(self) -> tuple[Any, Any]:
        if self.is_notional():
            return None, None
        with self.admin() as admin:
            faults = admin.faults()
        return dict.fromkeys(faults, "as deployed"), faults

    def remove(self) -> None:
        stays = self.standing().is_kept
        with self.admin() as admin:
            if admin.mark() != self.mark:
                return  # It has just been taken over, by way of another description of its server.
            self._tell_the_volume()
            if stays:
                admin.leave(_left_by(self.owner))
            else:
                admin.drop()

    def _tell_the_volume(self) -> None:
        """Note on its server's volume whether it is to be kept."""
        if pods := self.server.access.pods:
            api = api_for(pods.cluster.kubeconfig)
            # Another team's server may let this one use it, and not change its volume.
            with suppress(Forbidden):
                note_keeping(api, volume_path(pods), self, self.owner, is_kept=self.is_kept)

    def _live_mark(self) -> str | None:
        if not (self.has_running_server and _has_been_made(self.server)):
            return None
        with self.admin() as admin:
            return admin.mark()


def _left_by(owner: str) -> str:
    return f"stackwire left by {deployment_of(owner)}"


def _has_been_made(server: StoreServer) -> bool:
    """Whether it can hold anything yet. One that only does not answer may hold everything."""
    place = server.access.place
    if place and not place.cluster.kubeconfig.is_issued:
        return False
    if not (pods := server.access.pods):
        return True
    return api_for(pods.cluster.kubeconfig).get(volume_path(pods)) is not None
