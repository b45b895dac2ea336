"""stackwire.k8s.cluster"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

import stackwire
from stackwire import Duration, Invalid, Unit
from stackwire.k8s.args.control_plane import (
    AddressRange,
    ConfigurationKind,
    ControlPlaneArgs,
    NodeArgs,
    cluster_name_errors,
    refuse_overlap,
)
from stackwire.k8s.entities import Cluster
from stackwire.kit import Labels
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire.net.load_balancer import LoadBalancer
from stackwire.net.server import Server


class ClusterUnit(
    Unit, type="k8s.cluster", program="stackwire_units.k8s.cluster:cluster", shows=["version"]
):
    """A control plane on your servers, made with kubeadm. Wire workloads to a `k8s.node-pool` of
    it.

    The instance's `timeout` is the deadline for all its servers together.
    """

    class Args(NodeArgs, ControlPlaneArgs):
        pod_range: AddressRange = "10.244.0.0/16"
        """The addresses of its pods. Each node gets a /24 of it. It cannot change later."""
        pod_network: Literal["routes", "tunnels", "none"] = "routes"
        """`routes` needs the servers on one link, and `tunnels` only UDP port 4789 between them.
        With `none`, install a network plug-in from the graph.
        """
        kubeadm: dict[ConfigurationKind, dict[str, Any]] = {}
        """The last resort: merged into kubeadm's configuration, by kind. It cannot change later."""

        @model_validator(mode="after")
        def _ranges_apart(self) -> Self:
            refuse_overlap(self.pod_range, self.service_range)
            return self

    class Inputs(stackwire.Inputs):
        load_balancer: LoadBalancer
        """In front of these servers' port 6443."""
        servers: Annotated[list[Server], Field(min_length=1)]
        """One or three, for the control plane."""

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from cluster_name_errors(instance_id, limit=40)
        if (count := len(inputs.servers)) not in (0, 1, 3):
            yield Invalid(
                f"a control plane has 1 or 3 servers, and {count} are wired", "Wire one, or three."
            )


class NodePoolUnit(Unit, type="k8s.node-pool", program="stackwire_units.k8s.cluster:node_pool"):
    """Workers of a cluster that kubeadm made. One that is unwired is drained, removed and reset."""

    class Args(NodeArgs):
        labels: Labels = {}
        """For its nodes."""
        drain_timeout: Duration = 300
        """How long pods may take to leave a node. After that the run fails. Set it before you
        unwire one.
        """

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        servers: list[Server] = []

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        """The same cluster. What is wired to this comes after the workers, and goes before them."""
        endpoints: list[L3Endpoint]
        """The workers' addresses."""
