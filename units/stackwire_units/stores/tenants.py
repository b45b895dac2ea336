"""How a dump takes the place of live data, whole or not at all. Restores and moves share this."""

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

# MERGED stackwire_units.stores.kit.loading: How a dump takes the place of live data, whole or not at all. Restores and moves share this.


def count_with_noun(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


class Loader(ABC):
    """Loads a dump into a copy beside the live data, and then switches to the copy.

    A `dump` is a shell command that prints the dump, and that may be run several times.
    """

    def check(self, dump: str) -> None:  # noqa: B027
        """Raise if the dump, which matches its checksum, cannot be loaded even so."""

    @abstractmethod
    def stop_writes(self) -> None:
        """Keep out the clients that the graph does not know, until `clean_up`."""

    @abstractmethod
    def load(self, dump: str) -> None:
        """Make the copy. Raise unless the copy is whole."""

    @abstractmethod
    def verify(self, dump: str) -> str:
        """Load the dump without disturbing the live data. Return in words what the dump holds."""

    @abstractmethod
    def switch(self) -> None:
        """Put the copy in the live data's place. `clean_up` must finish a switch that has begun."""

    @abstractmethod
    def clean_up(self) -> None:
        """Finish a switch, delete the copy that is not live, and allow writes. Safe to repeat."""


class DatabaseLoader(Loader):
    """A loader with which a database can also move to another server."""

    @abstractmethod
    def load_from(self, source: Self) -> None:
        """Like `load`, with the rows and the settings of another live database."""

    @abstractmethod
    def size(self) -> int:
        """Return the bytes that the live database takes."""

    @abstractmethod
    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        """Return the number of rows in each table of the live database, or of the copy."""

    def verify(self, dump: str) -> str:
        self.clean_up()
        self.load(dump)
        counts = self.row_counts(of_copy=True)
        self.clean_up()
        return f"{count_with_noun(sum(counts.values()), 'row')} in {count_with_noun(len(counts), 'table')}"


# MERGED stackwire_units.stores.kit.tenancy: Claims on what a server holds: a database or a bucket, with its user.


_INCARNATION_BYTES = 5
"""Release 0.2.0 took six, which tells the databases that its dumps can be of."""


@dataclass(frozen=True)
class TenantMarker:
    """What a server stores beside a database or a bucket, so that every graph can read it."""

    owner: str = ""
    server_id: str = ""
    """The server as the owner knows it. Two instances may describe the same server."""
    lifecycle: str = ""
    """`default`, `keep`, `protect`, `protect+keep`, or `retained` once a destroy has left it."""
    incarnation: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the mark in a text. Any other text gives an empty mark."""
        first, *fields = upgraded_mark(text).split(" ")
        return cls(*fields) if first == "stackwire" and len(fields) in (3, 4) else cls()

    def __str__(self) -> str:
        return " ".join(["stackwire", *astuple(self)]).rstrip()

    def content(self, kind: str, server_id: str, noun: str, name: str) -> Content:
        """Return the marked database or bucket as a part of its server's contents."""
        return Content(
            key=f"{kind}/{self.server_id or server_id}/{name}",
            label=f"{noun} {name}",
            owner=self.owner,
            holds_data=True,
            is_protected="protect" in self.lifecycle,
            is_kept="keep" in self.lifecycle or self.lifecycle == "retained",
        )


class TenantAdmin(Protocol):
    """An administrator's session, about one database or bucket."""

    def mark(self) -> str | None:
        """Return the mark's text. Empty if there is no mark, and None if nothing has the name."""

    def set_mark(self, mark: str) -> None:
        """Store the mark's text."""

    def has_data(self) -> bool:
        """Whether the database or bucket itself exists, and not only its user."""

    def user_with(self, password: str) -> str | None:
        """Return the user or the access key that the password logs in as, if there is one."""

    def drop(self) -> None:
        """Delete the database or bucket, and its user."""

    def drift(self) -> Mapping[str, str]:
        """Return what is not as it was deployed, by aspect."""


class TenantClaim(Claim):
    """The base of claims on a database or a bucket. A subclass implements `admin`."""

    server: StoreServer
    name: str
    owner: str
    is_protected: bool = False
    incarnation: str = ""
    """Changes whenever the database or bucket is made anew, and so is empty again."""

    _live: tuple[TenantMarker | None, bool] | None = PrivateAttr(None)

    @classmethod
    def of(cls, ctx: Context[Any], noun: str, **fields: Any) -> Self:
        """Return the claim of an instance with a `server` input, and `name` and `keep` args."""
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
        """Connect to the server."""

    def loader(self, shell: Shell) -> AbstractContextManager[DatabaseLoader]:
        """Connect to the server, to restore or to move a database. Moves need `move_tools`."""
        raise NotImplementedError

    def provide(self) -> None:
        """Make the database and its user, if they are missing. A move needs this."""
        raise NotImplementedError

    def require_room(self, size: int) -> None:
        """Raise unless the volume of a server that the graph runs has this many bytes free."""
        if not (pods := self.server.access.pods):
            return
        server = ServerPod(
            pods.cluster.kubeconfig, self.server.id, pods.namespace, f"{pods.name}-0"
        )
        free = int(server.run("df", "-Pk", "/data").split()[-3]) * 1024
        if free < size:
            raise StackwireError(
                f"a copy of {self.label} needs about {size >> 20} MiB, and its server has "
                f"{free >> 20} MiB free",
                "Raise the server's `size`, and run the graph first.",
            )

    def entity_fields(self, ctx: Context[Any]) -> dict[str, Any]:
        """Return the fields by which a `StoreTenant` tells which data it leads to."""
        earlier = ctx.previous_outputs.get("connection", {})
        address = self.server.host, self.server.port, self.name
        if earlier.get("incarnation") == self.incarnation:
            address = earlier.get("first_address") or (
                earlier["host"],
                earlier["port"],
                earlier["database"],
            )
        return {
            "key": self.key,
            "incarnation": self.incarnation,
            "first_address": address,
            "source": ctx.source,
        }

    @property
    def mark(self) -> TenantMarker:
        """The mark that the program must store."""
        server_id = self.key.removeprefix(f"{self.server.kind}/").removesuffix(f"/{self.name}")
        words = ["protect"] * self.is_protected + ["keep"] * self.is_kept
        return TenantMarker(self.owner, server_id, "+".join(words) or "default", self.incarnation)

    @property
    def has_running_server(self) -> bool:
        """False in a cluster that only stores objects."""
        place = self.server.access.place
        goes_through_it = self.server.service or self.server.access.relay_image
        return not (place and goes_through_it) or bool(place and place.cluster.quirks.runs_pods)

    def recovered_password(self, ctx: Context[Any]) -> str | None:
        """Return the password that workloads use, if the instance takes over an existing object."""
        mark = None if ctx.is_offline or self.key in ctx.previous_claims else self._read()[0]
        if not mark or not (ctx.flags.adopt or self._is_from_this_environment(mark)):
            return None
        candidates = candidate_passwords(self.server, self.name, mark.owner)
        with self.admin() as admin:
            password = next(filter(admin.user_with, candidates), None)
            if password and not admin.user_with(token_hex()):  # A server may trust anyone.
                return password
        ctx.warn(f"{self.label} gets a new password: no Secret in its server's cluster has the old")
        return None

    def ownership(self, owner: str) -> Ownership:
        mark, _ = self._read()
        if mark is None:
            return Ownership.ABSENT
        is_ours = (mark.owner, mark.server_id) == (owner, self.mark.server_id)
        return Ownership.OURS if is_ours else Ownership.FOREIGN

    def observe(self) -> ObjectStatus:
        mark, has_data = self._read()
        status = ObjectStatus(
            is_kept=self.server.access.is_kept, may_be_absent=not self.has_running_server
        )
        if mark is None:
            return status
        return replace(
            status,
            owner=mark.owner,
            previous_key=f"{self.server.kind}/{mark.server_id}/{self.name}",
            is_retained=mark.lifecycle == "retained",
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
                source.stop_writes()  # For good: a write to the old copy would be lost.
                target.load_from(source)
                if target.row_counts(of_copy=True) != source.row_counts(of_copy=False):
                    raise StackwireError(
                        f"the copy of {old.label} has other rows than the original"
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
        # Without the state's id, so that no state holds the object until a run takes it back.
        retained = replace(self.mark, owner=f"{deployment_of(self.owner)}/", lifecycle="retained")
        if self.has_running_server:
            with self.admin() as admin:
                admin.set_mark(str(retained))

    def remove(self) -> None:
        # Another instance may just have taken the object over, under another key.
        self._live = None
        if self.ownership(self.owner) is Ownership.OURS:
            with self.admin() as admin:
                admin.drop()

    def _is_from_this_environment(self, mark: TenantMarker) -> bool:
        return deployment_of(mark.owner) == deployment_of(self.owner)

    def _incarnation(self, ctx: Context[Any]) -> str:
        previous = ctx.previous_claims.get(self.key)
        if ctx.is_offline or (ctx.flags.recreate and not previous and not self.is_kept):
            return token_hex(_INCARNATION_BYTES)
        try:
            mark, has_data = (previous if isinstance(previous, TenantClaim) else self)._read()
        except Busy:
            raise
        except StackwireError as error:
            raise Deferred(error.cause, error.remedy) from None  # The run may yet start the server.
        recorded = ctx.previous_outputs.get("connection", {}).get("incarnation")
        is_moving = ctx.flags.move_data and any(
            map(self.can_move_from, ctx.previous_claims.values())
        )
        if is_moving and recorded:
            return str(recorded)
        if self.has_running_server and not (mark and has_data):
            return token_hex(_INCARNATION_BYTES)
        return (mark and mark.incarnation) or recorded or token_hex(_INCARNATION_BYTES)

    def _read(self) -> tuple[TenantMarker | None, bool]:
        """Return the live mark, and whether the data exists. The server is asked only once."""
        if self._live is None and self.has_running_server and _server_exists(self.server):
            with self.admin() as admin:
                text = admin.mark()
                self._live = (None if text is None else TenantMarker.parse(text)), admin.has_data()
        return self._live or (None, False)


def _server_exists(server: StoreServer) -> bool:
    """Whether the server can hold anything yet. A server that is only down may hold everything."""
    place = server.access.place
    if place and not place.cluster.kubeconfig.is_issued:
        return False
    if not (pods := server.access.pods):
        return True
    return api_for(pods.cluster.kubeconfig).get(volume_path(pods)) is not None
