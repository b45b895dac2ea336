"""The program of `k8s.provisioned-cluster`: creates machines, and replaces them one at a time.

`program` claims the desired machines. `_check_changes` refuses unsafe changes during the plan, and
`_ClusterRollout` applies the rest. The rollout stores no progress: each run reads the provider, the
machines and the cluster, so it can continue after an interrupted run.
"""

import re
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from ipaddress import ip_network
from typing import Any

import pulumi

from stackwire import Claim, Context, ObjectStatus, Ownership, StackwireError
from stackwire.compute import Capacity, MachinePool, ProvisionedClusterUnit
from stackwire.compute.cluster import BALANCER, CONTROL, check_control_plane_size
from stackwire.compute.driver import BALANCER_PORT
from stackwire.k8s import ClusterUnit, NodePoolUnit
from stackwire.k8s.args.control_plane import ControlPlaneArgs
from stackwire.net import L4Endpoint, LoadBalancerUnit
from stackwire_units.compute.machines import (
    Fleet,
    MachineClaim,
    digest_of,
    external_endpoint,
    normalized_sizes,
)
from stackwire_units.k8s.control_plane import await_cluster, publish_cluster
from stackwire_units.k8s.kubeadm import membership, pod_routes
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.k8s.kubeadm.node_roles import (
    API_PORT,
    ControlPlane,
    WorkerSettings,
    etcd_members,
    remove_etcd_members,
)
from stackwire_units.kit import Api, Live, Remote, Unreachable, api_for, condition, performed
from stackwire_units.net.load_balancer import set_up_balancer

_POOL_LABEL = "stackwire/pool"
_SHARED_ARGS = (*ControlPlaneArgs.model_fields, "pod_range", "kubeadm", "ignore_preflight_errors")
_BALANCER_SIZE = Capacity(cpus=2, memory="2Gi")
_BALANCER_STORAGE = "20Gi"
_RECREATE_HINT = (
    "To replace the cluster with an empty one, run with `--recreate` and `--allow-data-loss`."
)
_WORKERS_AT_ONCE = 8
# Stop the pods before deleting the machine: clients notice a closed connection at once, but a
# vanished machine only after a timeout.
_HALT = "systemctl stop kubelet; systemctl kill --signal=KILL kubepods.slice || true"
_SECONDS_TO_ANSWER = 180
_UNREACHABLE_API_REMEDY = (
    "Check that the load balancer is reachable from where Stackwire runs. "
    "If most control plane nodes are lost, you must restore etcd manually."
)


class ClusterDataClaim(Claim, type="k8s.provisioned-cluster.data"):
    """The claim on a provisioned cluster's data, which survives replacing single machines."""

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT

    def remove(self) -> None:
        """Do nothing: the data is deleted with the machines."""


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
    _claim_machines(ctx, fleet)
    spec = _ClusterSpec(ctx, fleet)
    if not ctx.is_offline:
        _check_changes(spec)
    made = performed(ctx, _ClusterRollout(spec).run)
    machines = made["machines"]
    endpoints = [
        external_endpoint(machines[claim.name]["host"])
        for claim in fleet.desired
        if claim.group in args.pools
    ]
    balancer = external_endpoint(machines[spec.balancer.name]["host"])
    from_pods = [
        L4Endpoint(host=machines[claim.name]["address"], port=API_PORT, visibility="internal")
        for claim in spec.desired(CONTROL)
    ]
    cluster = publish_cluster(
        ctx,
        args,
        made["kubeconfig"],
        uid=made["uid"],
        endpoints=endpoints,
        api_endpoints=[L4Endpoint(**dict(balancer), port=BALANCER_PORT), *from_pods],
    )
    ctx.status("nodes", [claim.name for claim in fleet.desired if claim.group != BALANCER])
    return ProvisionedClusterUnit.Outputs(
        cluster=cluster,
        api_endpoints=cluster.api_endpoints,
        endpoints=endpoints,
        servers=list(fleet.publish_servers(machines).values()),
    )


def _claim_machines(ctx: Context[ProvisionedClusterUnit], fleet: Fleet) -> None:
    args = ctx.args
    check_control_plane_size(fleet.type_for(args.node_size).capacity)
    name = f"{ctx.id}-{BALANCER}"
    fleet.claim(name, "balancer", _BALANCER_SIZE, _BALANCER_STORAGE, group=BALANCER)
    sizes = args.node_size, args.storage_size
    # The control plane is upgraded in place, so its machines' names do not depend on the version.
    for number in range(1, args.control_plane_nodes + 1):
        name = _node_name(ctx.id, CONTROL, number, normalized_sizes(*sizes))
        fleet.claim(name, "control-plane", *sizes, group=CONTROL)
    for group, pool in args.pools.items():
        sizes = pool.node_size, pool.storage_size
        for number in range(1, pool.count + 1):
            name = _node_name(ctx.id, group, number, (*normalized_sizes(*sizes), args.version))
            declared = {"labels": pool.labels} if pool.labels else {}
            fleet.claim(name, "worker", *sizes, group=group, declared=declared)


def _node_name(cluster: str, group: str, number: int, settings: Iterable[str]) -> str:
    """Return a node's name, ending in a hash of its settings so that a replacement's name
    differs.
    """
    return f"{cluster}-{group}-{number}-{digest_of(*settings)[:5]}"


def _api_endpoint(host: str) -> L4Endpoint:
    """Return the Kubernetes API endpoint on the load balancer with this address."""
    return L4Endpoint(host=host, port=BALANCER_PORT)


@dataclass(frozen=True)
class _ClusterSpec:
    """A provisioned cluster's desired machines, and the settings of its nodes."""

    ctx: Context[ProvisionedClusterUnit]
    fleet: Fleet

    @property
    def balancer(self) -> MachineClaim:
        return self.desired(BALANCER)[0]

    @property
    def claims(self) -> list[MachineClaim]:
        """The claims of the desired machines, followed by those of the machines to delete."""
        return [*self.fleet.desired, *self.fleet.obsolete]

    def desired(self, group: str) -> list[MachineClaim]:
        return [claim for claim in self.fleet.desired if claim.group == group]

    def is_worker(self, claim: MachineClaim) -> bool:
        return claim.group not in (BALANCER, CONTROL)

    def is_own_node(self, name: str) -> bool:
        """Whether this instance created the node, as opposed to a `k8s.node-pool`."""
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


@dataclass
class _RunningCluster:
    """Adds nodes to, and removes nodes from, a provisioned cluster whose API is reachable."""

    spec: _ClusterSpec
    balancer: Remote
    control_plane: ControlPlane
    api: Api
    uid: str
    _control_nodes: list[tuple[MachineClaim, Node]] = field(default_factory=list)
    """The control plane nodes that have joined the cluster, each with its machine's claim."""
    _routes_ready_at: float = 0

    def delete_orphaned_nodes(self, *, keep: Collection[str]) -> None:
        """Delete this instance's Node objects whose machines are gone. `keep` names the others."""
        for node in self.api.items("/api/v1/nodes"):
            name = node["metadata"]["name"]
            if self.spec.is_own_node(name) and name not in keep:
                self.api.delete(membership.node_path(name))

    def delete_dead_machines(
        self, claims: list[MachineClaim], booting: list[MachineClaim]
    ) -> list[MachineClaim]:
        """Delete and return the machines that are dead or can no longer serve as nodes.

        The latter are obsolete workers that are not nodes, and control plane nodes that are no
        longer etcd members. Machines in `booting` never count as dead.
        """
        ctx = self.spec.ctx
        fleet = self.spec.fleet
        unused = [
            claim for claim in claims if claim in fleet.obsolete and self._is_unjoined_worker(claim)
        ]
        living = []
        dead = []
        for claim in (claim for claim in claims if claim not in unused):
            is_dead = partial(self._is_dead, claim) if claim not in booting else lambda: False
            if remote := fleet.wait_for_ssh_unless(claim, is_dead, ctx.args.dead_after):
                living.append((claim, Node(remote)))
            else:
                dead.append(claim)
        if dead and ctx.flags.is_protected:
            cause = f"'{ctx.id}' is protected, but this run would replace the dead {dead[0].label}"
            raise StackwireError(
                cause, "Delete the machine at its provider, or remove `protect: true`."
            )
        _refuse_to_lose_volumes(self.api, [claim.name for claim in dead])
        expelled = self._reconcile_etcd(
            [(claim, node) for claim, node in living if claim.group == CONTROL]
        )
        for claim in (discarded := [*unused, *dead, *expelled]):
            self._delete(claim)
        return discarded

    def upgrade_control_plane(self) -> None:
        nodes = [node for _, node in self._control_nodes]
        version = self.spec.ctx.args.version
        if len(nodes) == 2 and all(node.joined_version() != version for node in nodes):
            raise StackwireError(
                "cannot upgrade the control plane: etcd has only two members, and would lose "
                "quorum",
                "Run with the previous `version` first, to restore the missing control plane node.",
            )
        self.control_plane.upgrade(nodes, self.api)

    def join_all(self, claims: list[MachineClaim]) -> None:
        """Join machines to the cluster: control plane nodes one by one, then workers in
        parallel.
        """
        control_nodes = [claim for claim in claims if claim.group == CONTROL]
        for claim in sorted(control_nodes, key=lambda claim: not self._control_node(claim)):
            self._join_control_node(claim)
        with ThreadPoolExecutor(_WORKERS_AT_ONCE) as threads:
            list(threads.map(self._join_worker, filter(self.spec.is_worker, claims)))

    def is_cordoned(self, claim: MachineClaim) -> bool:
        node = self.api.get(membership.node_path(claim.name))
        return bool(node and node["spec"].get("unschedulable"))

    def retire(self, claim: MachineClaim) -> None:
        """Drain a node, respecting disruption budgets, then remove it and delete its machine."""
        ctx = self.spec.ctx
        if [other for other, _ in self._control_nodes] == [claim]:
            raise StackwireError(
                f"cannot delete {claim.name}, because it is the only control plane node",
                "Run again.",
            )
        while time.monotonic() < self._routes_ready_at:
            ctx.progress("waiting for all nodes to have routes to the new nodes")
            time.sleep(0.5)
        if self.api.get(membership.node_path(claim.name)):
            membership.drain(self.api, claim.name, ctx.args.drain_timeout, ctx.progress)
        # A volume may have been created on the node since the plan. Cordoning prevents new ones.
        _refuse_to_lose_volumes(self.api, [claim.name])
        if claim.group == CONTROL:
            self._remove_control_node(claim)
        self._delete(claim)

    def _is_unjoined_worker(self, claim: MachineClaim) -> bool:
        return self.spec.is_worker(claim) and not self.api.get(membership.node_path(claim.name))

    def _start_services(self, node: Node) -> None:
        """Start a joined node's containerd and kubelet. Restart the kubelet if it is
        unresponsive.
        """
        listed = self.api.get(membership.node_path(node.name))
        if node.joined_version():
            verb = "restart" if listed is None or membership.is_unresponsive(listed) else "start"
            node.remote.script('systemctl start containerd; systemctl "$1" kubelet', verb)

    def _is_dead(self, claim: MachineClaim) -> bool:
        """Whether an unreachable machine's node has also been unresponsive for `dead_after`."""
        node = self.api.get(membership.node_path(claim.name))
        if not (node and membership.is_unresponsive(node)):
            return False
        since = datetime.fromisoformat(condition(node, "Ready")["lastTransitionTime"])
        return (datetime.now(UTC) - since).total_seconds() >= self.spec.ctx.args.dead_after

    def _reconcile_etcd(self, control_nodes: list[tuple[MachineClaim, Node]]) -> list[MachineClaim]:
        """Remove etcd members that are not among these nodes, and return the joined non-members."""
        progress = self.spec.ctx.progress
        joined = [(claim, node) for claim, node in control_nodes if node.joined_version()]
        members = etcd_members([node for _, node in joined], progress)
        self._control_nodes = [
            (claim, node) for claim, node in joined if _address_of(node) in members
        ]
        # A node that has begun to join may already be a member. A new machine is not a member, even
        # if it reuses a previous machine's address.
        begun = {_address_of(node) for _, node in control_nodes if node.marker()}
        remove_etcd_members(
            [node for _, node in self._control_nodes], members.keys() - begun, progress
        )
        return [claim for claim, _ in joined if not self._control_node(claim)]

    def _control_node(self, claim: MachineClaim) -> Node | None:
        return next((node for other, node in self._control_nodes if other == claim), None)

    def _join_control_node(self, claim: MachineClaim) -> None:
        node = self._control_node(claim)
        if node is None:
            node = Node(self.spec.fleet.wait_for_ssh(claim))
            self.control_plane.join(node, self._control_nodes[0][1], self.api)
            self._control_nodes.append((claim, node))
            self._update_balancer()
            self._delay_next_drain()
        else:
            self._start_services(node)
        self.control_plane.mark(node)
        self.control_plane.connect(node, self.api)
        membership.uncordon(self.api, claim.name)

    def _join_worker(self, claim: MachineClaim) -> None:
        node = Node(self.spec.fleet.wait_for_ssh(claim))
        pool = self.spec.pool(claim.group, self.uid)
        pool.examine(node)
        self._start_services(node)
        is_new = not node.joined_version()
        pool.bring_up(node, self.api)
        membership.await_daemon_pods(self.api, claim.name, self.spec.ctx.progress)
        if is_new:
            self._delay_next_drain()

    def _remove_control_node(self, claim: MachineClaim) -> None:
        remote = self.spec.fleet.wait_for_ssh(claim)
        self._control_nodes = [
            (other, node) for other, node in self._control_nodes if other != claim
        ]
        self._update_balancer()
        staying = [node for _, node in self._control_nodes]
        remove_etcd_members(staying, [str(remote.server.address)], self.spec.ctx.progress)
        with suppress(Unreachable):
            remote.script(_HALT)

    def _delete(self, claim: MachineClaim) -> None:
        self.spec.fleet.delete(claim)
        self.api.delete(membership.node_path(claim.name))

    def _update_balancer(self) -> None:
        _set_balancer_backends(
            self.spec, self.balancer, (claim for claim, _ in self._control_nodes)
        )

    def _delay_next_drain(self) -> None:
        self._routes_ready_at = time.monotonic() + pod_routes.PROPAGATION_SECONDS


def _address_of(node: Node) -> str:
    return str(node.remote.server.address)


class _ClusterRollout:
    """Brings a provisioned cluster's machines and nodes to the desired state."""

    def __init__(self, spec: _ClusterSpec) -> None:
        self._spec = spec
        self._fleet = spec.fleet
        self._present: list[MachineClaim] = []
        """The claims of the machines that currently exist."""
        self._booting: list[MachineClaim] = []
        """The machines that this run created or started, which may be unreachable while booting."""
        self._nodes: set[str] = set()
        """The names of the machines that may be nodes. Any other Node object has lost its
        machine.
        """

    def run(self) -> dict[str, Any]:
        spec = self._spec
        fleet = self._fleet
        self._present = list(filter(fleet.exists, spec.claims))
        self._booting = list(filter(fleet.start_if_stopped, self._present))
        self._nodes = {claim.name for claim in self._present}
        if spec.balancer not in self._present:
            self._make(spec.balancer, self._previous_balancer_address())
        self._make_additions()
        cluster, kubeconfig = self._connect(fleet.wait_for_ssh(spec.balancer))

        cluster.delete_orphaned_nodes(keep=self._nodes)
        _refuse_to_lose_volumes(cluster.api, [claim.name for claim in fleet.obsolete])
        nodes = [claim for claim in self._present if claim != spec.balancer]
        self._mark_deleted(cluster.delete_dead_machines(nodes, self._booting))
        cluster.upgrade_control_plane()
        self._make_additions()
        cluster.join_all([claim for claim in fleet.desired if claim in self._present])
        self._replace(cluster)
        return {"kubeconfig": kubeconfig, "uid": cluster.uid, "machines": fleet.addresses()}

    def _make(self, claim: MachineClaim, address: str | None = None) -> None:
        self._fleet.make(claim, address)
        self._present.append(claim)
        self._booting.append(claim)

    def _mark_deleted(self, claims: Collection[MachineClaim]) -> None:
        self._present = [claim for claim in self._present if claim not in claims]

    def _make_additions(self) -> None:
        """Create the machines that replace no other machine, so that they boot in parallel."""
        for claim in self._fleet.desired:
            if self._surplus_in(claim.group) < 0 and claim not in self._present:
                self._make(claim)

    def _surplus_in(self, group: str) -> int:
        return len(self._present_in(group)) - len(self._spec.desired(group))

    def _present_in(self, group: str) -> list[MachineClaim]:
        return [claim for claim in self._present if claim.group == group]

    def _previous_balancer_address(self) -> str | None:
        """Return the load balancer address that existing nodes use, or None for a new cluster."""
        control_nodes = self._joined_control_nodes()
        return (
            str(L4Endpoint.parse(_balancer_endpoint_of(control_nodes[0])).host)
            if control_nodes
            else None
        )

    def _joined_control_nodes(self) -> list[Node]:
        """Return control plane nodes that have joined the cluster.

        An empty result starts a new cluster, so it is returned only after every control plane
        machine has confirmed that it has not joined.
        """
        claims = self._present_in(CONTROL)
        reachable = []
        for claim in claims:
            with suppress(Unreachable):
                if claim not in self._booting:
                    reachable.append(Node(claim.connect()))
        if joined := [node for node in reachable if node.joined_version()]:
            return joined
        nodes = [Node(self._fleet.wait_for_ssh(claim)) for claim in claims]
        return [node for node in nodes if node.joined_version()]

    def _connect(self, balancer: Remote) -> tuple[_RunningCluster, str]:
        """Initialise the cluster if it is new, wait for its API, and return it with a
        kubeconfig.
        """
        spec = self._spec
        control_plane = spec.control_plane(str(_api_endpoint(str(balancer.server.address)).address))
        control_nodes = self._joined_control_nodes()
        if not control_nodes:
            self._prepare_new_cluster()
        _set_balancer_backends(spec, balancer, self._present_in(CONTROL))
        if not control_nodes:
            control_nodes = [Node(self._fleet.wait_for_ssh(spec.desired(CONTROL)[0]))]
            control_plane.examine(control_nodes[0])
            control_plane.initialise(control_nodes[0])
            self._nodes.add(control_nodes[0].name)
        kubeconfig = control_nodes[0].kubeconfig(_api_endpoint(str(balancer.server.endpoint.host)))
        uid = await_cluster(spec.ctx, kubeconfig, _SECONDS_TO_ANSWER, _UNREACHABLE_API_REMEDY)
        return _RunningCluster(spec, balancer, control_plane, api_for(kubeconfig), uid), kubeconfig

    def _prepare_new_cluster(self) -> None:
        """Replace the obsolete machines of a control plane that was never initialised."""
        _refuse_to_start_empty(self._spec)
        unwanted = [claim for claim in self._present_in(CONTROL) if claim in self._fleet.obsolete]
        for claim in unwanted:
            self._fleet.delete(claim)
        self._mark_deleted(unwanted)
        self._make_additions()

    def _replace(self, cluster: _RunningCluster) -> None:
        """Replace machines one at a time: create the new one, then retire an old one of its group.

        Obsolete machines that have no replacement are retired last.
        """

        def obsolete(group: str | None = None) -> list[MachineClaim]:
            claims = (claim for claim in self._fleet.obsolete[::-1] if claim in self._present)
            return [claim for claim in claims if group in (None, claim.group)]

        def retire(claim: MachineClaim) -> None:
            cluster.retire(claim)
            self._mark_deleted([claim])

        for claim in self._fleet.desired:
            if claim in self._present:
                continue
            # An interrupted run may have left a cordoned node whose replacement already exists.
            begun = next(filter(cluster.is_cordoned, obsolete(claim.group)), None)
            if begun and self._surplus_in(claim.group) > 0:
                retire(begun)
            self._make(claim)
            cluster.join_all([claim])
            for old in obsolete(claim.group)[:1]:
                retire(old)
        for old in obsolete():
            retire(old)


def _check_changes(spec: _ClusterSpec) -> None:
    """Raise if the cluster cannot safely take the planned changes. Nothing is modified."""
    ctx = spec.ctx
    _refuse_overlap(spec)
    machines = [claim for claim in ctx.previous_claims.values() if isinstance(claim, MachineClaim)]
    if any(claim.compute.id != ctx.inputs.compute.id for claim in machines):
        raise StackwireError(
            "a cluster cannot move to another compute source or network",
            f"Undo the change. {_RECREATE_HINT}",
        )
    control_claims = [claim for claim in machines if claim.group == CONTROL]
    if not control_claims:
        _refuse_to_start_empty(spec)
    if (control_node := next(_joined_nodes(control_claims), None)) is None:
        return
    spec.control_plane(_balancer_endpoint_of(control_node)).examine(control_node)
    balancer = next((claim.find() for claim in machines if claim.key == spec.balancer.key), None)
    if balancer and balancer.host:
        api = api_for(control_node.kubeconfig(_api_endpoint(balancer.host)))
        if _is_reachable(api):
            _refuse_to_lose_volumes(api, [claim.name for claim in spec.fleet.obsolete])
            _warn_of_unresponsive_nodes(spec, api)


def _refuse_to_start_empty(spec: _ClusterSpec) -> None:
    """Raise if an existing cluster has lost its whole control plane, unless `--recreate` is set."""
    if spec.ctx.flags.recreate:
        return
    workers = filter(spec.is_worker, spec.claims)
    if spec.ctx.previous_outputs or any(_joined_nodes(workers)):
        raise StackwireError(
            "all control plane machines are gone, so the cluster's etcd data is lost",
            f"Save what you need from the workers. {_RECREATE_HINT}",
        )


def _warn_of_unresponsive_nodes(spec: _ClusterSpec, api: Api) -> None:
    for node in filter(membership.is_unresponsive, api.items("/api/v1/nodes")):
        if spec.is_own_node(name := node["metadata"]["name"]) and pulumi.runtime.is_dry_run():
            spec.ctx.warn(
                f"the node {name} is not responding, and will be replaced if its machine is "
                "unreachable"
            )


def _refuse_overlap(spec: _ClusterSpec) -> None:
    ctx = spec.ctx
    if not isinstance(machines := ctx.inputs.compute.network_range, str):
        return
    for name in ("pod_range", "service_range"):
        if ip_network(getattr(ctx.args, name)).overlaps(ip_network(machines)):
            cause = f"`{name}` overlaps the machines' network range {machines}"
            raise StackwireError(cause, f"Change `{name}` or the network's range.")


def _balancer_endpoint_of(control_node: Node) -> str:
    """Return the load balancer endpoint that a control plane node was set up with."""
    return str((control_node.marker() or {})["fixed"]["endpoint"])


def _refuse_to_lose_volumes(api: Api, nodes: Collection[str]) -> None:
    """Raise if a PersistentVolume is stored on the local disk of one of these nodes."""
    lines = [
        f"  PersistentVolume {volume['metadata']['name']}{_claim_description(volume)} is on {node}"
        for volume in api.items("/api/v1/persistentvolumes")
        for node in _hosts_of(volume)
        if node in nodes
    ]
    if lines:
        raise StackwireError(
            "\n".join(["this change would delete machines that hold data:", *lines]),
            "Undo the change, or move the data and delete those volumes.",
        )


def _joined_nodes(claims: Iterable[MachineClaim]) -> Iterator[Node]:
    for claim in claims:
        with suppress(Unreachable):
            if (node := Node(claim.connect())).joined_version():
                yield node


def _is_reachable(api: Api) -> bool:
    """Whether the Kubernetes API responds. If not, the rollout may repair it and checks again."""
    try:
        api.ping(5)
    except StackwireError:
        return False
    return True


def _hosts_of(volume: Live) -> Iterator[str]:
    terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    for term in terms:
        for rule in (*term.get("matchExpressions", ()), *term.get("matchFields", ())):
            # Match any key: a storage driver may use its own label, like `openebs.io/nodename`.
            if rule["operator"] == "In":
                yield from rule["values"]


def _claim_description(volume: Live) -> str:
    claim = volume["spec"].get("claimRef")
    return f" (of {claim['namespace']}/{claim['name']})" if claim else ""


def _set_balancer_backends(
    spec: _ClusterSpec, balancer: Remote, control_nodes: Iterable[MachineClaim]
) -> None:
    """Configure the load balancer to forward to the API servers on these machines."""
    machines = filter(None, (claim.find() for claim in control_nodes))
    targets = [str(L4Endpoint(host=machine.address, port=API_PORT).address) for machine in machines]
    args = LoadBalancerUnit.Args(port=BALANCER_PORT, backend_port=API_PORT)
    on_wait = partial(spec.ctx.progress, "setting up the load balancer")
    set_up_balancer(replace(balancer, on_wait=on_wait), spec.ctx.owner, args, targets)
