from stackwire import Claim, Context, ObjectStatus, Ownership
from stackwire.compute import Capacity, ProvisionedClusterUnit
from stackwire.compute.cluster import BALANCER, CONTROL, refuse_small_control_plane
from stackwire.compute.driver import BALANCER_PORT
from stackwire.net import L4Endpoint
from stackwire_units.compute.cluster.examination import examine
from stackwire_units.compute.cluster.rollout import ClusterRollout
from stackwire_units.compute.cluster.site import ClusterSite, node_name
from stackwire_units.compute.fleet import Fleet, build_of, outside_address
from stackwire_units.k8s.kubeadm.configuration import API_PORT
from stackwire_units.k8s.made_cluster import offer_cluster
from stackwire_units.kit import performed

_BALANCER_SIZE = Capacity(cpus=2, memory="2Gi")
_BALANCER_STORAGE = "20Gi"


class ClusterDataClaim(Claim, type="k8s.provisioned-cluster.data"):
    """All that is stored in a cluster. It outlasts each of its machines, but not all at once."""

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT

    def remove(self) -> None:
        """It goes with the machines."""


def program(ctx: Context[ProvisionedClusterUnit]) -> ProvisionedClusterUnit.Outputs:
    args = ctx.args
    fleet = Fleet(ctx, ctx.inputs.compute)
    ctx.claim(
        ClusterDataClaim(
            key=f"provisioned-cluster/{ctx.id}",
            label=f"cluster {ctx.id}",
            declared={"version": args.version},
            holds_data=True,
        )
    )
    _want_machines(ctx, fleet)
    site = ClusterSite(ctx, fleet)
    if not ctx.is_offline:
        examine(site)
    made = performed(ctx, ClusterRollout(site).run)
    machines = made["machines"]
    endpoints = [
        outside_address(machines[claim.name]["host"])
        for claim in fleet.wanted
        if claim.group in args.pools
    ]
    entrance = outside_address(machines[site.balancer.name]["host"])
    from_pods = [
        L4Endpoint(host=machines[claim.name]["address"], port=API_PORT, visibility="internal")
        for claim in site.wanted(CONTROL)
    ]
    cluster = offer_cluster(
        ctx,
        args,
        made["kubeconfig"],
        uid=made["uid"],
        endpoints=endpoints,
        api_endpoints=[L4Endpoint(**dict(entrance), port=BALANCER_PORT), *from_pods],
    )
    ctx.status("nodes", [claim.name for claim in fleet.wanted if claim.group != BALANCER])
    return ProvisionedClusterUnit.Outputs(
        cluster=cluster,
        api_endpoints=cluster.api_endpoints,
        endpoints=endpoints,
        servers=list(fleet.offer(machines).values()),
    )


def _want_machines(ctx: Context[ProvisionedClusterUnit], fleet: Fleet) -> None:
    args = ctx.args
    refuse_small_control_plane(fleet.type_for(args.node_size).capacity)
    name = f"{ctx.id}-{BALANCER}"
    fleet.want(name, "balancer", _BALANCER_SIZE, _BALANCER_STORAGE, group=BALANCER)
    sizes = args.node_size, args.storage_size
    # The control plane is upgraded in place, so its machines' names do not depend on the version.
    for number in range(1, args.control_plane_nodes + 1):
        name = node_name(ctx.id, CONTROL, number, build_of(*sizes))
        fleet.want(name, "control-plane", *sizes, group=CONTROL)
    for group, pool in args.pools.items():
        sizes = pool.node_size, pool.storage_size
        for number in range(1, pool.count + 1):
            name = node_name(ctx.id, group, number, (*build_of(*sizes), args.version))
            shown = {"labels": pool.labels} if pool.labels else {}
            fleet.want(name, "worker", *sizes, group=group, shown=shown)
