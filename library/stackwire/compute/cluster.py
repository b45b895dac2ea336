import re
from collections.abc import Iterator
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

import stackwire
from stackwire import Duration, Invalid, Model, Unit
from stackwire.compute.driver import (
    GIBIBYTE,
    MACHINES_CATEGORY,
    Capacity,
    DiskSize,
    MachineSize,
    resolve_size,
)
from stackwire.compute.machines import MachineCount
from stackwire.k8s.args.control_plane import (
    AddressRange,
    ConfigurationKind,
    ControlPlaneArgs,
    cluster_name_errors,
    refuse_overlap,
)
from stackwire.k8s.entities import Cluster
from stackwire.kit import Labels
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire.net.server import Compute, Server

BALANCER = "balancer"
CONTROL = "control"
"""These stand in machines' names where a worker has its pool's."""
_ADDRESSES_PER_NODE = 256


def _check_pool_name(name: str) -> str:
    if name in (BALANCER, CONTROL):
        raise Invalid(f"the cluster's own machines are named {name!r}", "Choose another name.")
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,18}[a-z0-9])?", name):
        remedy = "Use at most 20 lower-case letters, digits and inner '-', a letter first."
        raise Invalid(f"{name!r} is not valid as the name of a pool", remedy)
    return name


def check_control_plane_size(capacity: Capacity) -> None:
    if capacity.cpus < 2 or capacity.memory_bytes < 2 * GIBIBYTE:
        cause = f"a control plane does not run on {capacity}"
        raise Invalid(cause, "Give it 2 CPUs and 2Gi, or more.", ("node_size",))


class MachinePool(Model):
    """Workers of one size."""

    count: MachineCount = 1
    """How many. The last ones are drained and deleted when it is lowered."""
    node_size: MachineSize = "standard-2"
    """As `size` of `compute.machines`. A new one replaces the workers, one at a time."""
    storage_size: DiskSize = "40Gi"
    """Of each one's disk. A new one replaces them likewise."""
    labels: Labels = {}
    """For its nodes, beside `stackwire/pool: NAME`."""


class ProvisionedClusterUnit(
    Unit,
    type="k8s.provisioned-cluster",
    program="stackwire_units.compute.cluster:program",
    category=MACHINES_CATEGORY,
    providers=[],
    shows=["version"],
):
    """A cluster on machines that it makes: a load balancer, a control plane and pools of workers.

    The instance's `timeout` is the deadline for all its machines together. A run that is cut short
    is taken up by the next.
    """

    class Args(ControlPlaneArgs):
        control_plane_nodes: Literal[1, 3] = 1
        """With three, the cluster outlasts the loss of one."""
        node_size: MachineSize = "standard-2"
        """Of the control plane's machines, as `size` of `compute.machines`."""
        storage_size: DiskSize = "40Gi"
        """Of their disks."""
        pools: Annotated[
            dict[Annotated[str, AfterValidator(_check_pool_name)], MachinePool], Field(min_length=1)
        ] = {"default": MachinePool()}
        """The workers, by their pools' names."""
        pod_range: AddressRange = "10.244.0.0/16"
        """The addresses of its pods. Each node gets a /24 of it. It cannot change later."""
        drain_timeout: Duration = 300
        """How long pods may take to leave a node. After that the run fails, and the node stays."""
        dead_after: Duration = 300
        """How long a node must have been not ready before a run replaces it, if its machine does
        not answer either.
        """
        ignore_preflight_errors: list[str] = []
        """Checks of kubeadm's that may fail, like `Swap`."""
        kubeadm: dict[ConfigurationKind, dict[str, Any]] = {}
        """The last resort: merged into kubeadm's configuration, by kind. It cannot change later."""

        @model_validator(mode="after")
        def _can_run(self) -> Self:
            refuse_overlap(self.pod_range, self.service_range)
            if isinstance(capacity := resolve_size(self.node_size), Capacity):
                check_control_plane_size(capacity)
            nodes = self.control_plane_nodes + sum(pool.count for pool in self.pools.values())
            room = ip_network(self.pod_range).num_addresses // _ADDRESSES_PER_NODE
            if nodes >= room:
                cause = f"it has room for {room} nodes, and {nodes + 1} run while one is replaced"
                raise Invalid(cause, "Use a wider range.", ("pod_range",))
            return self

    class Inputs(stackwire.Inputs):
        compute: Compute

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]
        endpoints: list[L3Endpoint]
        """The addresses at which the workers are reached from outside."""
        servers: list[Server]
        """All its machines."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from cluster_name_errors(instance_id, limit=30)
