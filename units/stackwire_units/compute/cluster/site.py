"""A cluster's machines by group, and the settings that their nodes are made with."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from stackwire import Context
from stackwire.compute import MachinePool, ProvisionedClusterUnit
from stackwire.compute.cluster import BALANCER, CONTROL
from stackwire.compute.driver import BALANCER_PORT
from stackwire.k8s import ClusterUnit, NodePoolUnit
from stackwire.k8s.args.control_plane import ControlPlaneArgs
from stackwire.net import L4Endpoint
from stackwire_units.compute.claim import MachineClaim
from stackwire_units.compute.fleet import Fleet, digest_of
from stackwire_units.k8s.kubeadm.control_plane import ControlPlane
from stackwire_units.k8s.kubeadm.workers import WorkerSettings

_POOL_LABEL = "stackwire/pool"
_SHARED_ARGS = (*ControlPlaneArgs.model_fields, "pod_range", "kubeadm", "ignore_preflight_errors")


def node_name(cluster: str, group: str, number: int, build: Iterable[str]) -> str:
    """Return a node's name. Its end follows from the build, so a new one can run beside the old."""
    return f"{cluster}-{group}-{number}-{digest_of(*build)[:5]}"


def entrance_at(host: str) -> L4Endpoint:
    """Return the API's endpoint on the load balancer with that address."""
    return L4Endpoint(host=host, port=BALANCER_PORT)


@dataclass(frozen=True)
class ClusterSite:
    """What a cluster's program has declared."""

    ctx: Context[ProvisionedClusterUnit]
    fleet: Fleet

    @property
    def balancer(self) -> MachineClaim:
        return self.wanted(BALANCER)[0]

    @property
    def claims(self) -> list[MachineClaim]:
        """The wanted machines, and then those that are leaving."""
        return [*self.fleet.wanted, *self.fleet.leaving]

    def wanted(self, group: str) -> list[MachineClaim]:
        return [claim for claim in self.fleet.wanted if claim.group == group]

    def is_worker(self, claim: MachineClaim) -> bool:
        return claim.group not in (BALANCER, CONTROL)

    def is_own_node(self, name: str) -> bool:
        """Whether this unit has named that node. Others may have joined through `k8s.node-pool`."""
        return bool(re.fullmatch(rf"{self.ctx.id}-[-a-z0-9]+-[0-9]+-[0-9a-f]{{5}}", name))

    def control_plane(self, endpoint: str) -> ControlPlane:
        ctx = self.ctx
        shared = {name: getattr(ctx.args, name) for name in _SHARED_ARGS}
        return ControlPlane(
            name=ctx.id,
            owner=ctx.owner,
            args=ClusterUnit.Args(**shared, pod_network="tunnels"),
            endpoint=endpoint,
            size=ctx.args.control_plane_nodes,
            drain_timeout=ctx.args.drain_timeout,
            progress=ctx.progress,
        )

    def pool(self, group: str, cluster_uid: str) -> WorkerSettings:
        ctx = self.ctx
        pool: MachinePool = ctx.args.pools[group]
        args = NodePoolUnit.Args(
            labels={**pool.labels, _POOL_LABEL: group},
            ignore_preflight_errors=ctx.args.ignore_preflight_errors,
        )
        return WorkerSettings(
            owner=ctx.owner,
            args=args,
            version=ctx.args.version,
            cluster_uid=cluster_uid,
            progress=ctx.progress,
        )
