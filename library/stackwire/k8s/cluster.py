"""Units that turn your own servers into a Kubernetes cluster with kubeadm."""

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
    """A Kubernetes control plane on your servers, installed with kubeadm.

    Add a `k8s.node-pool` for the workers, and wire workloads to the node pool. The instance's
    `timeout` is the deadline for all its servers together.
    """

    class Args(NodeArgs, ControlPlaneArgs):
        pod_range: AddressRange = "10.244.0.0/16"
        """The IP range for the cluster's pods. Each node gets a /24 of it. It cannot be changed
        later.
        """
        pod_network: Literal["routes", "tunnels", "none"] = "routes"
        """How pods on different nodes reach each other. `routes` needs all servers on one layer 2
        network. `tunnels` needs only UDP port 4789 between them. With `none`, install a network
        plug-in from the graph.
        """
        kubeadm: dict[ConfigurationKind, dict[str, Any]] = {}
        """Patches that are merged into kubeadm's configuration, by kind, for settings that have no
        arg. They cannot be changed later.
        """

        @model_validator(mode="after")
        def _check_ranges(self) -> Self:
            refuse_overlap(self.pod_range, self.service_range)
            return self

    class Inputs(stackwire.Inputs):
        load_balancer: LoadBalancer
        """The load balancer in front of port 6443 of the control plane servers."""
        servers: Annotated[list[Server], Field(min_length=1)]
        """The control plane servers: either one or three."""

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        api_endpoints: list[L4Endpoint]

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from cluster_name_errors(instance_id, limit=40)
        if (count := len(inputs.servers)) not in (0, 1, 3):
            yield Invalid(
                f"a control plane needs 1 or 3 servers, but {count} are wired",
                "Wire one or three servers to the input `servers`.",
            )


class NodePoolUnit(Unit, type="k8s.node-pool", program="stackwire_units.k8s.cluster:node_pool"):
    """The worker nodes of a kubeadm cluster. A server that you unwire is drained, removed from the
    cluster and reset.
    """

    class Args(NodeArgs):
        labels: Labels = {}
        """Labels for the pool's nodes."""
        drain_timeout: Duration = 300
        """How long draining a node may take before the run fails. Deploy a new value before you
        unwire the server.
        """

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        servers: list[Server] = []

    class Outputs(stackwire.Outputs):
        cluster: Cluster
        """The wired cluster. Instances that are wired to this output are deployed after the
        workers, and destroyed before them.
        """
        endpoints: list[L3Endpoint]
        """The addresses of the worker nodes."""
