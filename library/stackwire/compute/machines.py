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
    """Machines of one size, named `NAME-1`, `NAME-2` and so on, as servers for other units.

    Their disks count as data: a lower count deletes the last ones, a new size replaces them all,
    and both need consent.
    """

    class Args(stackwire.Args):
        count: MachineCount = 1
        """How many."""
        size: MachineSize = "standard-2"
        """`standard-N` has N CPUs and 4 GiB for each. Or give `cpus` and `memory`, or the
        provider's own type.
        """
        storage_size: DiskSize = "40Gi"
        """Of each one's disk."""

    class Inputs(stackwire.Inputs):
        compute: Compute

    class Outputs(stackwire.Outputs):
        servers: list[Server]
        first: Server | None = None
        """For an input that takes one server."""
        endpoints: list[L3Endpoint]
        """The addresses at which they are reached from outside."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        if not re.fullmatch(r"[a-z][-a-z0-9]{0,58}", instance_id):
            remedy = "Rename the instance: at most 59 lower-case letters, digits and '-'."
            yield Invalid(f"{instance_id!r} cannot begin a host's name", remedy)
