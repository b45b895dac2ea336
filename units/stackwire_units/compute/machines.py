"""The program of `compute.machines`, and the machine management that clusters also use."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import PrivateAttr

from stackwire import (
    Claim,
    Context,
    Credential,
    Deferred,
    Late,
    ObjectStatus,
    Ownership,
    Secret,
    StackwireError,
    deployment_of,
    when_known,
)
from stackwire.compute import Capacity, Compute, Machine, MachineOrder, MachinesUnit, MachineType
from stackwire.compute.driver import GIBIBYTE, MACHINE_USER, MachineRole, in_gibibytes, resolve_size
from stackwire.net import L3Endpoint, L4Endpoint, visibility_of
from stackwire.ssh import Server
from stackwire_units.compute.sandbox import exact_type
from stackwire_units.kit import Remote, Unreachable, performed, require_engine, server_terminal
from stackwire_units.kit.ssh.remote import driver_of, is_compute_deployed

SSH_PORT = 22
_HAS_STOPPED_KUBELET = """
[ ! -e /etc/kubernetes/kubelet.conf ] || systemctl is-active --quiet kubelet || echo yes
"""
_SECONDS_TO_BOOT = 300
_POLL_SECONDS = 1
MachineAddresses = dict[str, dict[str, str]]
"""By machine name: the `host`, `address` and `host_key`, which are known only after a deploy."""


class MachineClaim(Claim, type="compute.machine"):
    """The claim on one machine. The id is chosen before creation, so no machine can be lost."""

    needs_refresh = True
    compute: Compute
    machine_id: str
    name: str
    group: str
    """In a cluster, the machine's pool or role. Machines of one group can replace one another."""
    ssh_key: Secret
    host_key: str
    _is_removed: bool = PrivateAttr(False)

    def find(self) -> Machine | None:
        return (
            driver_of(self.compute).find(self.machine_id)
            if is_compute_deployed(self.compute)
            else None
        )

    def server(self, **fields: Any) -> Server:
        """Return the machine as a `Server`. `fields` adds live values, such as its addresses."""
        basics: dict[str, Any] = {
            "id": self.machine_id,
            "name": self.name,
            "user": MACHINE_USER,
            "key": Credential(f"{self.name}.key", self.ssh_key.reveal()),
            "host_key": self.host_key,
            "cpus": 0,
            "memory": 0,
            "disk": 0,
            "prepare": True,
            "mirror": self.compute.mirror,
            "proxy": self.compute.proxy,
            "compute": self.compute,
        }
        return Server(**basics | fields)

    def connect(self) -> Remote:
        """Return an SSH connection to the machine, or raise `Unreachable`."""
        machine = self.find()
        if not (machine and machine.state == "running" and machine.host):
            state = machine.state if machine else "gone"
            raise Unreachable(f"the machine {self.name} is {state}, and has no reachable address")
        endpoint = L4Endpoint(host=machine.host, port=SSH_PORT)
        remote = Remote(self.server(endpoint=endpoint, address=machine.address))
        remote.run("true")
        return remote

    def ownership(self, owner: str) -> Ownership:
        if (machine := self.find()) is None:
            return Ownership.ABSENT
        return Ownership.OURS if machine.owner == owner else Ownership.FOREIGN

    def observe(self) -> ObjectStatus:
        if (machine := self.find()) is None:
            return ObjectStatus()
        return ObjectStatus(
            owner=machine.owner, held_by="its provider" if self._is_removed else None
        )

    def find_drift(self, recorded: Any) -> tuple[Any, Any]:
        machine = self.find()
        state: str = machine.state if machine else "gone"
        if state == "running":
            try:
                remote = self.connect()
                if self.group and remote.script(_HAS_STOPPED_KUBELET):
                    state = "running, with its kubelet stopped"
            except Unreachable:
                state = "silent"
        return {"state": "running"}, {"state": state}

    def adopt(self) -> None:
        raise StackwireError(
            f"cannot adopt {self.label}: its SSH keys are only in the state that created it",
            "Restore that state, or delete the machine at its provider.",
        )

    def remove(self) -> None:
        driver_of(self.compute).remove(self.machine_id)
        self._is_removed = True


class Fleet:
    """The machines of one instance. Claims them during the plan, and creates them in the apply."""

    def __init__(self, ctx: Context[Any], compute: Compute) -> None:
        require_engine(ctx)
        if compute.login and not (compute.login.is_issued or ctx.is_offline):
            raise Deferred("the compute source's credentials are not available yet")
        self._ctx = ctx
        self._compute = compute
        self._ssh_key = ctx.generated("SSH key", _new_key, lasting=True)
        self._orders: dict[str, MachineOrder] = {}
        self._types: dict[Capacity | str, MachineType] = {}
        self.desired: list[MachineClaim] = []

    @property
    def obsolete(self) -> list[MachineClaim]:
        """The previous run's machines that are no longer desired, and that the plan deletes."""
        previous = (
            claim for claim in self._ctx.previous_claims.values() if isinstance(claim, MachineClaim)
        )
        return [claim for claim in previous if claim.key not in self._orders]

    def type_for(self, size: Capacity | str) -> MachineType:
        resolved = resolve_size(size)
        if resolved not in self._types:
            self._types[resolved] = self._look_up_type(resolved)
        return self._types[resolved]

    def claim(
        self,
        name: str,
        role: MachineRole,
        size: Capacity | str,
        storage_size: str,
        *,
        group: str = "",
        holds_data: bool = False,
        declared: dict[str, Any] | None = None,
    ) -> None:
        """Claim a machine. The sizes are part of its id, so changing a size replaces the
        machine.
        """
        ctx = self._ctx
        place = deployment_of(ctx.owner), ctx.id, self._compute.id
        machine_id = digest_of(*place, name, *normalized_sizes(size, storage_size))[:20]
        machine_type = self.type_for(size)
        host_key = ctx.generated(f"host key of {machine_id}", _new_key, lasting=True)
        order = MachineOrder(
            id=machine_id,
            owner=ctx.owner,
            name=name,
            role=role,
            type=machine_type,
            storage_gibibytes=in_gibibytes(storage_size),
            user_key=_public_key(self._ssh_key),
            host_key=host_key,
            public_host_key=_public_key(host_key),
        )
        size_text = ", ".join(filter(None, [machine_type.name, str(machine_type.capacity)]))
        claim = MachineClaim(
            key=f"machine/{machine_id}",
            label=f"machine {name} ({size_text}, {order.storage_gibibytes}Gi of disk)",
            declared={"role": role, **(declared or {})},
            holds_data=holds_data,
            compute=self._compute,
            machine_id=machine_id,
            name=name,
            group=group,
            ssh_key=self._ssh_key,
            host_key=order.public_host_key,
        )
        ctx.claim(claim)
        self._orders[claim.key] = order
        self.desired.append(claim)

    def exists(self, claim: MachineClaim) -> bool:
        """Whether the machine exists. If it is being deleted, wait for that and return False."""
        while (machine := claim.find()) and machine.state == "going":
            self._wait(f"waiting for {claim.name} to be deleted")
        return machine is not None

    def make(self, claim: MachineClaim, address: str | None = None) -> None:
        self._ctx.progress(f"creating {claim.label}")
        driver_of(self._compute).make(replace(self._orders[claim.key], address=address))

    def start_if_stopped(self, claim: MachineClaim) -> bool:
        machine = claim.find()
        if is_stopped := bool(machine and machine.state == "stopped"):
            self._ctx.progress(f"starting {claim.name}")
            driver_of(claim.compute).start(claim.machine_id)
        return is_stopped

    def delete(self, claim: MachineClaim) -> None:
        self._ctx.progress(f"deleting {claim.label}")
        claim.remove()
        while claim.find():
            self._wait(f"waiting for {claim.name} to be deleted")

    def wait_for_ssh(self, claim: MachineClaim) -> Remote:
        remote = self.wait_for_ssh_unless(claim, lambda: False)
        assert remote
        return remote

    def wait_for_ssh_unless(
        self, claim: MachineClaim, is_dead: Callable[[], bool], patience: int = 0
    ) -> Remote | None:
        """Wait for SSH on the machine and return the connection, or None if the machine is dead.

        The machine may be booting. So `is_dead` is consulted only after it has been unreachable for
        `patience` seconds, or for the maximum boot time if that is shorter.
        """
        started = time.monotonic()
        deadline = started + _SECONDS_TO_BOOT + patience
        while True:
            try:
                return claim.connect()
            except StackwireError as error:
                # A booting machine may also reject the user key, or not have its host key yet.
                has_had_time = time.monotonic() - started >= min(patience, _SECONDS_TO_BOOT)
                if isinstance(error, Unreachable) and has_had_time and is_dead():
                    return None
                if time.monotonic() > deadline:
                    remedy = (
                        "Check that the machine's firewall allows SSH from where Stackwire runs. "
                        "If the machine is broken, delete it at its provider, and the next run "
                        "recreates it."
                    )
                    raise StackwireError(error.cause, remedy) from None
            self._wait(f"waiting for SSH on {claim.name}")

    def addresses(self) -> MachineAddresses:
        found = {}
        for claim in self.desired:
            if (machine := claim.find()) is None:
                raise StackwireError(
                    f"the machine {claim.name} disappeared during the run", "Run again."
                )
            details = {"host": machine.host, "address": machine.address}
            found[claim.name] = details | {"host_key": claim.host_key}
        return found

    def publish_servers(self, addresses: Any) -> dict[str, Server]:
        """Return the desired machines as servers by name, and register an SSH terminal for each."""
        key = self._ctx.credential("key", self._ssh_key.reveal())
        servers = {}
        for claim in self.desired:
            order = self._orders[claim.key]
            found = addresses[claim.name]
            servers[claim.name] = claim.server(
                endpoint=L4Endpoint(**dict(external_endpoint(found["host"])), port=SSH_PORT),
                address=found["address"],
                key=key,
                host_key=found["host_key"],
                cpus=order.type.capacity.cpus,
                memory=order.type.capacity.memory_bytes,
                disk=order.storage_gibibytes * GIBIBYTE,
            )
            self._ctx.terminal(claim.name, server_terminal(servers[claim.name]))
        return servers

    def _look_up_type(self, size: Capacity | str) -> MachineType:
        if self._ctx.is_offline:
            return exact_type(size)
        found = driver_of(self._compute).type_for(size)
        if isinstance(size, str) and not found.name:
            self._ctx.warn(
                f"the machine type {size} is not available here, so the machines get "
                f"{found.capacity}"
            )
        return found

    def _wait(self, message: str) -> None:
        self._ctx.progress(message)
        time.sleep(_POLL_SECONDS)


def program(ctx: Context[MachinesUnit]) -> MachinesUnit.Outputs:
    args = ctx.args
    fleet = Fleet(ctx, ctx.inputs.compute)
    for number in range(1, args.count + 1):
        fleet.claim(f"{ctx.id}-{number}", "server", args.size, args.storage_size, holds_data=True)
    servers = list(fleet.publish_servers(performed(ctx, lambda: _bring_up(fleet))).values())
    ctx.status("machines", [server.name for server in servers])
    ctx.status("size", str(fleet.type_for(args.size).capacity))
    ctx.status("addresses", [server.endpoint.host for server in servers])
    return MachinesUnit.Outputs(
        servers=servers,
        first=next(iter(servers), None),
        endpoints=[external_endpoint(server.endpoint.host) for server in servers],
    )


def external_endpoint(host: Late[str]) -> L3Endpoint:
    return L3Endpoint(host=host, visibility=when_known(visibility_of, host))


def normalized_sizes(size: Capacity | str, storage_size: str) -> tuple[str, str]:
    """Return a machine size and a disk size as canonical strings, for hashing into ids."""
    resolved = resolve_size(size)
    text = resolved if isinstance(resolved, str) else f"{resolved.cpus}/{resolved.memory_bytes}"
    return text, str(in_gibibytes(storage_size))


def digest_of(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _new_key() -> str:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    return Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption()).decode()


def _public_key(key: Secret) -> str:
    public = serialization.load_ssh_private_key(key.reveal().encode(), None).public_key()
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return public.public_bytes(*form).decode()


def _bring_up(fleet: Fleet) -> MachineAddresses:
    """Create or start the desired machines, and wait for SSH. The engine then deletes the rest."""
    for claim in fleet.desired:
        if fleet.exists(claim):
            fleet.start_if_stopped(claim)
        else:
            fleet.make(claim)
    for claim in fleet.desired:
        fleet.wait_for_ssh(claim)
    return fleet.addresses()
