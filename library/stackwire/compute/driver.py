"""Machine sizes, and `ComputeDriver`: the interface to implement for a new machine provider."""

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

MACHINES_CATEGORY = "Machines"
"""The heading under which the designer lists the compute units."""
MACHINE_USER = "stackwire"
BALANCER_PORT = 443
MachineRole = Literal["server", "balancer", "control-plane", "worker"]

GIBIBYTE = 2**30
_STANDARD_CPUS = (2, 4, 8, 16, 32, 48, 64)
_STANDARD_GIBIBYTES_PER_CPU = 4
_MIN_DISK_GIBIBYTES = 10
_MAX_DISK_GIBIBYTES = 16 * 1024


def _check_memory(quantity: str) -> str:
    if amount_of(quantity) < GIBIBYTE // 2:
        raise Invalid(f"{quantity} is too little memory for a machine", "Use at least 512Mi.")
    return quantity


class Capacity(Model):
    """A machine's CPUs and memory."""

    cpus: Annotated[int, Field(gt=0, le=1024)]
    """The minimum number of CPUs."""
    memory: Annotated[Bytes, AfterValidator(_check_memory)]
    """The minimum amount of memory."""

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
            "or one of the provider's machine types."
        )
        raise Invalid(f"{name!r} is not a machine size", remedy)
    return name


def _check_storage(quantity: str) -> str:
    if not _MIN_DISK_GIBIBYTES <= in_gibibytes(quantity) <= _MAX_DISK_GIBIBYTES:
        cause = f"the disk size {quantity} is out of range"
        raise Invalid(cause, f"Use {_MIN_DISK_GIBIBYTES}Gi to {_MAX_DISK_GIBIBYTES // 1024}Ti.")
    return quantity


def in_gibibytes(quantity: str) -> int:
    """Convert a quantity like `40Gi` to whole gibibytes, rounding up."""
    return math.ceil(amount_of(quantity) / GIBIBYTE)


MachineSize = Annotated[str, AfterValidator(_check_size_name)] | Capacity
"""A machine size: a name like `standard-2`, CPUs and memory, or a provider's machine type."""
DiskSize = Annotated[Bytes, AfterValidator(_check_storage)]


def resolve_size(size: str | Capacity) -> str | Capacity:
    """Return the capacity of a standard size like `standard-2`, and any other size unchanged."""
    return STANDARD_SIZES.get(size, size) if isinstance(size, str) else size


@dataclass(frozen=True)
class MachineType:
    """A machine type that a provider offers, such as EC2's `m6i.large`."""

    name: str
    """The provider's name for the type. Empty if the provider creates machines of any size."""
    capacity: Capacity


@dataclass(frozen=True, kw_only=True)
class MachineOrder:
    """A request to create one machine."""

    id: str
    """The id that `ComputeDriver.find` looks the machine up by. The driver must attach the id in
    the same call that creates the machine.
    """
    owner: str
    """The ownership marker to store on the machine. `ComputeDriver.find` must report it."""
    name: str
    """The machine's host name."""
    role: MachineRole
    """The machine's role, which determines the traffic that its firewall must allow."""
    type: MachineType
    storage_gibibytes: int
    user_key: str
    """The public SSH key to authorize for the user `stackwire`, who may use sudo."""
    host_key: Secret
    """The private Ed25519 host key for the machine's SSH daemon, in OpenSSH's format."""
    public_host_key: str
    address: str | None = None
    """The private IP address that the machine must get. Set when it replaces a load balancer."""

    def cloud_config(self) -> Secret:
        """Return cloud-init user data that sets up the host name, the user and the SSH keys."""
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
    """The current state of a machine, as its provider reports it."""

    owner: str
    state: Literal["running", "stopped", "going"]
    """`going` means being deleted. A machine that is starting or stopping counts as `running`."""
    address: str
    """The IP address at which the other machines reach this machine."""
    host: str
    """The address at which Stackwire reaches the machine. Empty until the machine has one."""


class ComputeDriver(ABC):
    """Creates, finds and deletes the machines of one kind of `Compute`.

    A run may be killed at any point, so store everything that the next run needs at the provider.
    If the provider does not respond, raise `StackwireError`; do not report the machine as missing.
    """

    def __init__(self, compute: Compute) -> None:
        self.compute = compute

    @abstractmethod
    def type_for(self, size: Capacity | str) -> MachineType:
        """Return the smallest machine type with the given capacity, or the type of the given name.

        A preview calls this method while values in `compute.place` may still be unknown.
        """

    @abstractmethod
    def find(self, machine_id: str) -> Machine | None:
        """Return the machine that was created with this `MachineOrder.id`, or None."""

    @abstractmethod
    def make(self, order: MachineOrder) -> None:
        """Create a Debian or Ubuntu machine. Return only once `find` finds the machine."""

    @abstractmethod
    def start(self, machine_id: str) -> None:
        """Start a stopped machine."""

    @abstractmethod
    def remove(self, machine_id: str) -> None:
        """Start deleting the machine and its disk, if the machine exists. There is no need to
        wait.
        """
