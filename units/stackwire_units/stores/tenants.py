"""Tenants (databases and buckets on a server): their claims, markers and dump loaders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import astuple, dataclass, replace
from secrets import token_hex
from typing import Any, Protocol, Self

from pydantic import PrivateAttr

from stackwire import (
    Busy,
    Claim,
    Content,
    Context,
    Deferred,
    ObjectStatus,
    Ownership,
    StackwireError,
    deployment_of,
)
from stackwire.migrations.markers import upgraded_mark
from stackwire.stores import StoreServer
from stackwire_units.kit import ServerPod, Shell, api_for, require_engine
from stackwire_units.stores.connections import candidate_passwords
from stackwire_units.stores.pods import volume_key, volume_path

_INCARNATION_BYTES = 5
"""Release 0.2.0 used six bytes, so an incarnation's length shows whether 0.2.0 created the data."""


@dataclass(frozen=True)
class TenantMarker:
    """The ownership marker of a database or bucket, stored on its server for every graph to
    read.
    """

    owner: str = ""
    server_id: str = ""
    """The server's id in the owner's graph. Two instances may refer to the same server."""
    lifecycle: str = ""
    """One of `default`, `keep`, `protect` and `protect+keep`, or `retained` after a destroy that
    kept the data.
    """
    incarnation: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a stored marker. Text that is not a marker gives an empty marker."""
        first, *fields = upgraded_mark(text).split(" ")
        return cls(*fields) if first == "stackwire" and len(fields) in (3, 4) else cls()

    def __str__(self) -> str:
        return " ".join(["stackwire", *astuple(self)]).rstrip()

    def content(self, kind: str, server_id: str, noun: str, name: str) -> Content:
        """Describe the marked database or bucket as a `Content` of its server."""
        return Content(
            key=f"{kind}/{self.server_id or server_id}/{name}",
            label=f"{noun} {name}",
            owner=self.owner,
            holds_data=True,
            is_protected="protect" in self.lifecycle,
            is_kept="keep" in self.lifecycle or self.lifecycle == "retained",
        )


class TenantAdmin(Protocol):
    """An administrator's session on a server, for managing one database or bucket."""

    def mark(self) -> str | None:
        """Return the ownership marker: "" if there is none, or None if the tenant does not
        exist.
        """

    def set_mark(self, mark: str) -> None:
        """Store the ownership marker on the database or bucket."""

    def has_data(self) -> bool:
        """Whether the database or bucket itself exists, and not only its user."""

    def user_with(self, password: str) -> str | None:
        """Return the user or access key id that can log in with this password, or None."""

    def drop(self) -> None:
        """Delete the database or bucket, and its user."""

    def drift(self) -> Mapping[str, str]:
        """Return how the database or bucket differs from its deployed state, like `login:
        refused`.
        """


class Loader(ABC):
    """Restores a dump all-or-nothing: loads it into a copy, then switches the live data to it.

    Each `dump` parameter is a shell command that prints the dump. It may be run several times.
    """

    def check(self, dump: str) -> None:  # noqa: B027
        """Raise if the dump cannot be loaded, although its checksum is correct."""

    @abstractmethod
    def stop_writes(self) -> None:
        """Block writes to the live data from clients outside the graph, until `clean_up`."""

    @abstractmethod
    def load(self, dump: str) -> None:
        """Load the dump into a copy next to the live data. Raise if the copy is incomplete."""

    @abstractmethod
    def verify(self, dump: str) -> str:
        """Test-load the dump without changing the live data, and return a summary of its
        contents.
        """

    @abstractmethod
    def switch(self) -> None:
        """Replace the live data with the loaded copy. `clean_up` must finish an interrupted
        switch.
        """

    @abstractmethod
    def clean_up(self) -> None:
        """Finish any interrupted switch, delete the unused copy, and allow writes. Safe to
        repeat.
        """


class DatabaseLoader(Loader):
    """A `Loader` that can also copy a live database, in order to move it to another server."""

    @abstractmethod
    def load_from(self, source: Self) -> None:
        """Like `load`, but copy the rows and settings of another live database."""

    @abstractmethod
    def size(self) -> int:
        """Return the size of the live database in bytes."""

    @abstractmethod
    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        """Return the number of rows in each table of the live database, or of the copy."""

    def verify(self, dump: str) -> str:
        self.clean_up()
        self.load(dump)
        counts = self.row_counts(of_copy=True)
        self.clean_up()
        rows = count_with_noun(sum(counts.values()), "row")
        return f"{rows} in {count_with_noun(len(counts), 'table')}"


class TenantClaim(Claim):
    """The base class of claims on a database or a bucket. A subclass implements `admin`."""

    server: StoreServer
    name: str
    owner: str
    is_protected: bool = False
    incarnation: str = ""
    """A random id that changes whenever the database or bucket is recreated empty."""

    _live: tuple[TenantMarker | None, bool] | None = PrivateAttr(None)

    @classmethod
    def of(cls, ctx: Context[Any], noun: str, **fields: Any) -> Self:
        """Build the claim for an instance that has a `server` input, and `name` and `keep` args."""
        require_engine(ctx)
        server: StoreServer = ctx.inputs.server
        name = ctx.args.name or ctx.id
        access = server.access
        is_imported = access.described_by not in ("", deployment_of(ctx.owner))
        server_id = f"{access.described_by}/{server.id}" if is_imported else server.id
        claim = cls(
            key=f"{server.kind}/{server_id}/{name}",
            label=f"{noun} {name}",
            holds_data=True,
            needs_backup=True,
            is_kept=ctx.args.keep or access.is_kept,
            is_protected=ctx.flags.is_protected,
            parent_key=volume_key(access.pods) if access.pods else "",
            server=server,
            name=name,
            owner=ctx.owner,
            **fields,
        )
        return claim.model_copy(update={"incarnation": claim._incarnation(ctx)})

    @abstractmethod
    def admin(self) -> AbstractContextManager[TenantAdmin]:
        """Open an administrator's session on the server, for this database or bucket."""

    def loader(self, shell: Shell) -> AbstractContextManager[DatabaseLoader]:
        """Open the loader that restores or moves this database. Moves also need `move_tools`."""
        raise NotImplementedError

    def provide(self) -> None:
        """Create the database and its user if they are missing. Required for `--move-data`."""
        raise NotImplementedError

    def require_room(self, size: int) -> None:
        """Raise if the server's volume has less than `size` bytes free. Skips external servers."""
        if not (pods := self.server.access.pods):
            return
        server = ServerPod(
            pods.cluster.kubeconfig, self.server.id, pods.namespace, f"{pods.name}-0"
        )
        free = int(server.run("df", "-Pk", "/data").split()[-3]) * 1024
        if free < size:
            raise StackwireError(
                f"a copy of {self.label} needs about {size >> 20} MiB, but its server has only "
                f"{free >> 20} MiB free",
                "Raise the server's `size`, and run the graph first.",
            )

    def entity_fields(self, ctx: Context[Any]) -> dict[str, Any]:
        """Return the `StoreTenant` fields that identify this database's or bucket's data."""
        previous = ctx.previous_outputs.get("connection", {})
        address = self.server.host, self.server.port, self.name
        if previous.get("incarnation") == self.incarnation:
            address = previous.get("first_address") or (
                previous["host"],
                previous["port"],
                previous["database"],
            )
        return {
            "key": self.key,
            "incarnation": self.incarnation,
            "first_address": address,
            "source": ctx.source,
        }

    @property
    def mark(self) -> TenantMarker:
        """The ownership marker that the program must store on the database or bucket."""
        server_id = self.key.removeprefix(f"{self.server.kind}/").removesuffix(f"/{self.name}")
        words = ["protect"] * self.is_protected + ["keep"] * self.is_kept
        return TenantMarker(self.owner, server_id, "+".join(words) or "default", self.incarnation)

    @property
    def has_running_server(self) -> bool:
        """Whether the server can run. False if it depends on a cluster that runs no pods."""
        place = self.server.access.place
        needs_cluster = self.server.service or self.server.access.relay_image
        return not (place and needs_cluster) or bool(place and place.cluster.quirks.runs_pods)

    def recovered_password(self, ctx: Context[Any]) -> str | None:
        """When adopting a database or bucket, return the password that its workloads already
        use.
        """
        marker = None if ctx.is_offline or self.key in ctx.previous_claims else self._read()[0]
        if not marker or not (ctx.flags.adopt or self._is_from_this_environment(marker)):
            return None
        candidates = candidate_passwords(self.server, self.name, marker.owner)
        with self.admin() as admin:
            password = next(filter(admin.user_with, candidates), None)
            if password and not admin.user_with(token_hex()):  # The server may accept any password.
                return password
        ctx.warn(
            f"{self.label} gets a new password: the old password is not in any Secret of the "
            "server's cluster"
        )
        return None

    def ownership(self, owner: str) -> Ownership:
        marker, _ = self._read()
        if marker is None:
            return Ownership.ABSENT
        is_ours = (marker.owner, marker.server_id) == (owner, self.mark.server_id)
        return Ownership.OURS if is_ours else Ownership.FOREIGN

    def observe(self) -> ObjectStatus:
        marker, has_data = self._read()
        status = ObjectStatus(
            is_kept=self.server.access.is_kept, may_be_absent=not self.has_running_server
        )
        if marker is None:
            return status
        return replace(
            status,
            owner=marker.owner,
            previous_key=f"{self.server.kind}/{marker.server_id}/{self.name}",
            is_retained=marker.lifecycle == "retained",
            has_lost_data=not has_data,
        )

    def look(self) -> dict[str, Any] | None:
        return self.declared if self._read()[1] else None

    def find_drift(self, recorded: Any) -> tuple[Any, Any] | None:
        if not self.has_running_server:
            return None
        with self.admin() as admin:
            drift = admin.drift()
        return dict.fromkeys(drift, "as deployed"), drift

    def can_move_from(self, old: Claim) -> bool:
        is_running = (
            isinstance(old, type(self)) and old.has_running_server and self.has_running_server
        )
        return bool(self.move_tools) and is_running and old.key != self.key

    def move_from(self, old: Claim, progress: Callable[[str], None]) -> None:
        assert isinstance(old, TenantClaim)
        shell = Shell(progress)
        try:
            self.provide()
            with old.loader(shell) as source, self.loader(shell) as target:
                target.clean_up()
                self.require_room(source.size())
                source.stop_writes()  # Permanently: later writes to the source would be lost.
                target.load_from(source)
                if target.row_counts(of_copy=True) != source.row_counts(of_copy=False):
                    raise StackwireError(
                        f"could not move {old.label}: the copy's row counts differ from the "
                        "original's"
                    )
                target.switch()
                target.clean_up()
        except StackwireError:
            with suppress(StackwireError):
                self.remove()
            raise

    def clean_up_move(self, progress: Callable[[str], None]) -> None:
        if self.move_tools and self.ownership(self.owner) is Ownership.OURS:
            with self.loader(Shell(progress)) as loader:
                loader.clean_up()

    def leave_in_place(self) -> None:
        # Omit the state's id, so that no state owns the object until a run adopts it again.
        retained = replace(self.mark, owner=f"{deployment_of(self.owner)}/", lifecycle="retained")
        if self.has_running_server:
            with self.admin() as admin:
                admin.set_mark(str(retained))

    def remove(self) -> None:
        # Read the marker again: another instance may just have adopted the object under a new key.
        self._live = None
        if self.ownership(self.owner) is Ownership.OURS:
            with self.admin() as admin:
                admin.drop()

    def _is_from_this_environment(self, marker: TenantMarker) -> bool:
        return deployment_of(marker.owner) == deployment_of(self.owner)

    def _incarnation(self, ctx: Context[Any]) -> str:
        previous = ctx.previous_claims.get(self.key)
        if ctx.is_offline or (ctx.flags.recreate and not previous and not self.is_kept):
            return token_hex(_INCARNATION_BYTES)
        try:
            marker, has_data = (previous if isinstance(previous, TenantClaim) else self)._read()
        except Busy:
            raise
        except StackwireError as error:
            raise Deferred(error.cause, error.remedy) from None  # The run may start the server.
        recorded = ctx.previous_outputs.get("connection", {}).get("incarnation")
        is_moving = ctx.flags.move_data and any(
            map(self.can_move_from, ctx.previous_claims.values())
        )
        if is_moving and recorded:
            return str(recorded)
        if self.has_running_server and not (marker and has_data):
            return token_hex(_INCARNATION_BYTES)
        return (marker and marker.incarnation) or recorded or token_hex(_INCARNATION_BYTES)

    def _read(self) -> tuple[TenantMarker | None, bool]:
        """Return the live marker and whether the data exists. The result is cached."""
        if self._live is None and self.has_running_server and _server_exists(self.server):
            with self.admin() as admin:
                text = admin.mark()
                self._live = (None if text is None else TenantMarker.parse(text)), admin.has_data()
        return self._live or (None, False)


def count_with_noun(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _server_exists(server: StoreServer) -> bool:
    """Whether the server has been created. A server that is only down still counts as existing."""
    place = server.access.place
    if place and not place.cluster.kubeconfig.is_issued:
        return False
    if not (pods := server.access.pods):
        return True
    return api_for(pods.cluster.kubeconfig).get(volume_path(pods)) is not None
