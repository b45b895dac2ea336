import stackwire
from stackwire import Duration, Unit
from stackwire.k8s.args.nodes import NodeArgs
from stackwire.k8s.entities.cluster import Cluster
from stackwire.kit import Labels
from stackwire.net import L3Endpoint
from stackwire.net.server import Server


class NodePoolUnit(Unit, type="k8s.node-pool", program="stackwire_units.k8s.node_pool:program"):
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
