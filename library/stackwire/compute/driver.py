"""What a pack writes to add a place where machines come from."""

import json
import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from stackwire import Invalid, Model, Secret
from stackwire.kit import Bytes, amount_of
from stackwire.net.server import Compute as Compute

# MERGED stackwire.compute.sizes: How large a machine is.


GIBIBYTE = 2**30
_STANDARD_CPUS = (2, 4, 8, 16, 32, 48, 64)
_STANDARD_GIBIBYTES_PER_CPU = 4
_MIN_DISK_GIBIBYTES = 10
_MAX_DISK_GIBIBYTES = 16 * 1024


def _check_memory(quantity: str) -> str:
    if amount_of(quantity) < GIBIBYTE // 2:
        raise Invalid(f"no machine runs in {quantity}", "Give it 512Mi or more.")
    return quantity


class Capacity(Model):
    """A machine's CPUs and memory."""

    cpus: Annotated[int, Field(gt=0, le=1024)]
    """The fewest CPUs."""
    memory: Annotated[Bytes, AfterValidator(_check_memory)]
    """The least memory."""

    @property
    def memory_bytes(self) -> int:
        return int(amount_of(self.memory))

    def __str__(self) -> str:
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus}, {self.memory_bytes / GIBIBYTE:g}Gi"


STANDARD_SIZES = {
    f"standard-{cpus}": Capacity(cpus=cpus, memory=f"{cpus * _STANDARD_GIBIBYTES_PER_CPU}Gi")
    for cpus in _STANDARD_CPUS
}


def _check_size_name(name: str) -> str:
    looks_standard = re.fullmatch(r"standard[-_ ]?[0-9]*|[0-9.]+", name, re.IGNORECASE)
    if name not in STANDARD_SIZES and (looks_standard or not re.fullmatch(r"\w[-\w.]{0,63}", name)):
        remedy = (
            f"Write one of {', '.join(STANDARD_SIZES)}; or {{cpus: 2, memory: 4Gi}}; "
            "or the provider's own type."
        )
        raise Invalid(f"{name!r} is not a size", remedy)
    return name


def _check_storage(quantity: str) -> str:
    if not _MIN_DISK_GIBIBYTES <= in_gibibytes(quantity) <= _MAX_DISK_GIBIBYTES:
        cause = f"a machine's disk cannot have {quantity}"
        raise Invalid(cause, f"Use {_MIN_DISK_GIBIBYTES}Gi to {_MAX_DISK_GIBIBYTES // 1024}Ti.")
    return quantity


def in_gibibytes(quantity: str) -> int:
    """Return a disk's size in the whole gibibytes that it is sold in."""
    return math.ceil(amount_of(quantity) / GIBIBYTE)


MachineSize = Annotated[str, AfterValidator(_check_size_name)] | Capacity
"""`standard-2` and so on, CPUs and memory, or the provider's own type."""
DiskSize = Annotated[Bytes, AfterValidator(_check_storage)]


def resolve_size(size: str | Capacity) -> str | Capacity:
    """Return what a size asks for: a capacity, or else a type that only the provider knows."""
    return STANDARD_SIZES.get(size, size) if isinstance(size, str) else size


# MERGED stackwire.compute.driver: What a pack writes to add a place where machines come from.


MACHINES_CATEGORY = "Machines"
"""The heading of these units in the designer."""
MACHINE_USER = "stackwire"
BALANCER_PORT = 443
MachineRole = Literal["server", "balancer", "control-plane", "worker"]


@dataclass(frozen=True)
class MachineType:
    """A kind of machine that a provider has."""

    name: str
    """Empty if the provider makes machines to measure."""
    capacity: Capacity


@dataclass(frozen=True, kw_only=True)
class MachineOrder:
    """All that a machine is to be made with."""

    id: str
    """What `find` is later asked for. It must be on the machine from its first moment."""
    owner: str
    """A mark that `find` reports."""
    name: str
    """Its host name."""
    role: MachineRole
    """What it is for, and so what its firewall must admit."""
    type: MachineType
    storage_gibibytes: int
    user_key: str
    """The public key that logs in as `stackwire`, who may use sudo."""
    host_key: Secret
    """The private Ed25519 key of its SSH daemon, in OpenSSH's format."""
    public_host_key: str
    address: str | None = None
    """The private address that it must have, when it takes the place of a load balancer."""

    def cloud_config(self) -> Secret:
        """Return the user data with which cloud-init sets up the name, the user and the keys."""
        user = {
            "name": MACHINE_USER,
            "shell": "/bin/bash",
            "sudo": "ALL=(ALL) NOPASSWD:ALL",
            "ssh_authorized_keys": [self.user_key],
        }
        settings = {
            "hostname": self.name,
            "manage_etc_hosts": "localhost",
            "users": [user],
            "ssh_keys": {
                "ed25519_private": self.host_key.reveal(),
                "ed25519_public": self.public_host_key,
            },
        }
        return Secret(f"#cloud-config\n{json.dumps(settings)}\n")


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A machine as its provider reports it."""

    owner: str
    state: Literal["running", "stopped", "going"]
    """One that is starting or stopping counts as running."""
    address: str
    """At which the other machines reach it."""
    host: str
    """At which this machine reaches it. Empty while it has no such address."""


class ComputeDriver(ABC):
    """Makes and finds the machines of one kind of `Compute`.

    A run may be killed at any point, so all that the next one needs must be with the provider.
    Raise `StackwireError` when the provider does not answer: that is not the same as no machine.
    """

    def __init__(self, compute: Compute) -> None:
        self.compute = compute

    @abstractmethod
    def type_for(self, size: Capacity | str) -> MachineType:
        """Return the smallest type with that capacity, or the one of that name.

        A preview asks this before the late values in `place` are known.
        """

    @abstractmethod
    def find(self, machine_id: str) -> Machine | None:
        """Return the machine that was ordered with that id, or None if there is none."""

    @abstractmethod
    def make(self, order: MachineOrder) -> None:
        """Have a machine made, with Debian or Ubuntu. Return once `find` finds it."""

    @abstractmethod
    def start(self, machine_id: str) -> None:
        """Have a stopped machine started."""

    @abstractmethod
    def remove(self, machine_id: str) -> None:
        """Have the machine deleted with its disk, if there is one. That need not be waited for."""
