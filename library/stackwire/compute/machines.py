"""`compute.machines`: a group of virtual machines."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

import stackwire
from stackwire import Invalid, Unit
from stackwire.compute.driver import MACHINES_CATEGORY, DiskSize, MachineSize
from stackwire.net import L3Endpoint
from stackwire.net.server import Compute, Server

MachineCount = Annotated[int, Field(ge=0, le=100)]


class MachinesUnit(
    Unit,
    type="compute.machines",
    program="stackwire_units.compute.machines:program",
    category=MACHINES_CATEGORY,
    providers=[],
    shows=["count", "size"],
):
    """Virtual machines of one size, named `NAME-1`, `NAME-2` and so on, as servers for other units.

    The disks count as data. Lowering `count` deletes the highest-numbered machines, and changing a
    size replaces all machines. Both need `--allow-data-loss`.
    """

    class Args(stackwire.Args):
        count: MachineCount = 1
        """The number of machines."""
        size: MachineSize = "standard-2"
        """The size of each machine. `standard-N` has N CPUs and 4 GiB of memory per CPU. You can
        also give `cpus` and `memory`, or one of the provider's machine types.
        """
        storage_size: DiskSize = "40Gi"
        """The disk size of each machine."""

    class Inputs(stackwire.Inputs):
        compute: Compute

    class Outputs(stackwire.Outputs):
        servers: list[Server]
        first: Server | None = None
        """The first machine, for wiring to an input that takes a single server."""
        endpoints: list[L3Endpoint]
        """The addresses at which the machines are reachable from outside their network."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if not re.fullmatch(r"[a-z][-a-z0-9]{0,58}", instance_id):
            remedy = "Rename the instance: at most 59 lower-case letters, digits and '-'."
            yield Invalid(
                f"the instance id {instance_id!r} is not valid as the start of the machines' host "
                "names",
                remedy,
            )
