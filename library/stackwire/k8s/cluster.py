from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

import stackwire
from stackwire import Invalid, Unit
from stackwire.k8s.args.control_plane import (
    AddressRange,
    ConfigurationKind,
    ControlPlaneArgs,
    cluster_name_faults,
    refuse_overlap,
)
from stackwire.k8s.args.nodes import NodeArgs
from stackwire.k8s.entities.cluster import Cluster
from stackwire.net import L4Endpoint
from stackwire.net.load_balancer import LoadBalancer
from stackwire.net.server import Server


class ClusterUnit(
    Unit, type="k8s.cluster", program="stackwire_units.k8s.cluster:program", shows=["version"]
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
        yield from cluster_name_faults(instance_id, limit=40)
        if (count := len(inputs.servers)) not in (0, 1, 3):
            yield Invalid(
                f"a control plane has 1 or 3 servers, and {count} are wired", "Wire one, or three."
            )
