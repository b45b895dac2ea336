"""`k8s.provisioned-cluster`: a Kubernetes cluster that creates its own machines."""

import re
from collections.abc import Iterator
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

import stackwire
from stackwire import Duration, Invalid, Model, SandboxInfo, Unit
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
    kubeadm_in_sandbox,
    refuse_overlap,
)
from stackwire.k8s.entities import Cluster
from stackwire.kit import Labels
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire.net.server import Compute, Server

BALANCER = "balancer"
CONTROL = "control"
"""The group name in a control plane machine's name. A worker's name has its pool's name there."""
_ADDRESSES_PER_NODE = 256


def _check_pool_name(name: str) -> str:
    if name in (BALANCER, CONTROL):
        raise Invalid(
            f"the pool name {name!r} is reserved for the cluster's load balancer or control plane",
            "Choose another name.",
        )
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,18}[a-z0-9])?", name):
        remedy = (
            "Use at most 20 lower-case letters, digits and '-'. Start with a letter, and do not "
            "end with '-'."
        )
        raise Invalid(f"{name!r} is not a valid pool name", remedy)
    return name


def check_control_plane_size(capacity: Capacity) -> None:
    if capacity.cpus < 2 or capacity.memory_bytes < 2 * GIBIBYTE:
        cause = f"a machine with {capacity} is too small for a control plane"
        raise Invalid(cause, "Use at least 2 CPUs and 2Gi of memory.", ("node_size",))


class MachinePool(Model):
    """A pool of worker nodes of the same size."""

    count: MachineCount = 1
    """The number of workers. Lowering it drains and deletes the highest-numbered workers."""
    node_size: MachineSize = "standard-2"
    """The machine size of each worker, in the same format as `size` of `compute.machines`. Changing
    it replaces the workers one at a time.
    """
    storage_size: DiskSize = "40Gi"
    """The disk size of each worker. Changing it replaces the workers one at a time."""
    labels: Labels = {}
    """Labels for the pool's nodes, in addition to `stackwire/pool: NAME`."""


class ProvisionedClusterUnit(
    Unit,
    type="k8s.provisioned-cluster",
    program="stackwire_units.compute.cluster:program",
    category=MACHINES_CATEGORY,
    providers=[],
    shows=["version"],
):
    """A Kubernetes cluster on new machines: a load balancer, a control plane and worker pools.

    The instance's `timeout` applies to all the machines together. If a run is interrupted, the next
    run continues where it stopped.
    """

    class Args(ControlPlaneArgs):
        control_plane_nodes: Literal[1, 3] = 1
        """The number of control plane nodes. With three, the cluster survives the loss of one
        node.
        """
        node_size: MachineSize = "standard-2"
        """The machine size of each control plane node, in the same format as `size` of
        `compute.machines`.
        """
        storage_size: DiskSize = "40Gi"
        """The disk size of each control plane node."""
        pools: Annotated[
            dict[Annotated[str, AfterValidator(_check_pool_name)], MachinePool], Field(min_length=1)
        ] = {"default": MachinePool()}
        """The worker pools, by name."""
        pod_range: AddressRange = "10.244.0.0/16"
        """The IP range for pods. Each node gets a /24 of the range. It cannot be changed later."""
        drain_timeout: Duration = 300
        """How long draining a node may take. After that, the run fails and the node is not
        deleted.
        """
        dead_after: Duration = 300
        """How long a node must have been NotReady before a run replaces it. The node is only
        replaced if its machine is also unreachable.
        """
        ignore_preflight_errors: list[str] = []
        """The kubeadm preflight checks whose failures are ignored, like `Swap`."""
        kubeadm: dict[ConfigurationKind, dict[str, Any]] = {}
        """Overrides that are merged into kubeadm's configuration, by kind, for settings that have
        no arg. They cannot be changed later.
        """

        @model_validator(mode="after")
        def _check_ranges_and_size(self) -> Self:
            refuse_overlap(self.pod_range, self.service_range)
            if isinstance(capacity := resolve_size(self.node_size), Capacity):
                check_control_plane_size(capacity)
            nodes = self.control_plane_nodes + sum(pool.count for pool in self.pools.values())
            room = ip_network(self.pod_range).num_addresses // _ADDRESSES_PER_NODE
            if nodes >= room:
                cause = (
                    f"`pod_range` has room for {room} nodes, but {nodes + 1} run while a node is "
                    "being replaced"
                )
                raise Invalid(cause, "Use a wider range.", ("pod_range",))
            return self

        def sandbox_overrides(self, sandbox: SandboxInfo) -> dict[str, Any]:
            return kubeadm_in_sandbox(self)

    class Inputs(stackwire.Inputs):
        compute: Compute

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]
        endpoints: list[L3Endpoint]
        """The addresses at which the workers are reachable from outside the cluster."""
        servers: list[Server]
        """All of the cluster's machines, as SSH servers."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from cluster_name_errors(instance_id, limit=30)
