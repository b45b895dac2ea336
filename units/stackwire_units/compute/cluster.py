"""A cluster's machines by group, and the settings that their nodes are made with."""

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
from stackwire_units.k8s.kubeadm import node_roles as etcd
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.k8s.kubeadm.node_roles import API_PORT, ControlPlane, WorkerSettings
from stackwire_units.kit import Api, Live, Remote, Unreachable, api_for, condition, performed
from stackwire_units.net.load_balancer import set_up_balancer

# MERGED stackwire_units.compute.cluster: A cluster that makes its own machines, and changes them one at a time.


# MERGED stackwire_units.compute.cluster.site: A cluster's machines by group, and the settings that their nodes are made with.


_POOL_LABEL = "stackwire/pool"
_SHARED_ARGS = (*ControlPlaneArgs.model_fields, "pod_range", "kubeadm", "ignore_preflight_errors")


def _node_name(cluster: str, group: str, number: int, build: Iterable[str]) -> str:
    """Return a node's name. Its end follows from the build, so a new one can run beside the old."""
    return f"{cluster}-{group}-{number}-{digest_of(*build)[:5]}"


def _api_endpoint(host: str) -> L4Endpoint:
    """Return the API's endpoint on the load balancer with that address."""
    return L4Endpoint(host=host, port=BALANCER_PORT)


@dataclass(frozen=True)
class _ClusterSpec:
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


# MERGED stackwire_units.compute.cluster.examination: Refuses, in a plan already, the changes that a cluster could not follow. Nothing is changed.


_RECREATE_HINT = "`--recreate` with `--allow-data-loss` makes an empty cluster in its place."


def _check_changes(site: _ClusterSpec) -> None:
    ctx = site.ctx
    _refuse_overlap(site)
    machines = [each for each in ctx.previous_claims.values() if isinstance(each, MachineClaim)]
    if any(each.compute.id != ctx.inputs.compute.id for each in machines):
        raise StackwireError(
            "a cluster cannot move to another compute or network",
            f"Undo the change. {_RECREATE_HINT}",
        )
    heads = [each for each in machines if each.group == CONTROL]
    if not heads:
        _refuse_to_start_empty(site)
    if (head := next(_joined_nodes(heads), None)) is None:
        return
    site.control_plane(_balancer_endpoint_of(head)).examine(head)
    balancer = next((each.find() for each in machines if each.key == site.balancer.key), None)
    if balancer and balancer.host:
        api = api_for(head.kubeconfig(_api_endpoint(balancer.host)))
        if _is_reachable(api):
            _refuse_to_lose_volumes(api, [each.name for each in site.fleet.leaving])
            _warn_of_unresponsive_nodes(site, api)


def _refuse_to_start_empty(site: _ClusterSpec) -> None:
    """Raise if a cluster that has no control plane now has had one, and is not recreated."""
    if site.ctx.flags.recreate:
        return
    workers = filter(site.is_worker, site.claims)
    if site.ctx.previous_outputs or any(_joined_nodes(workers)):
        raise StackwireError(
            "the control plane's machines are gone, and with them all that the cluster had stored",
            f"Save what you need from the workers. {_RECREATE_HINT}",
        )


def _warn_of_unresponsive_nodes(site: _ClusterSpec, api: Api) -> None:
    for node in filter(membership.is_unresponsive, api.items("/api/v1/nodes")):
        if site.is_own_node(name := node["metadata"]["name"]) and pulumi.runtime.is_dry_run():
            site.ctx.warn(f"{name} is silent: unless its machine answers, that is replaced")


def _refuse_overlap(site: _ClusterSpec) -> None:
    ctx = site.ctx
    if not isinstance(machines := ctx.inputs.compute.network_range, str):
        return
    for name in ("pod_range", "service_range"):
        if ip_network(getattr(ctx.args, name)).overlaps(ip_network(machines)):
            cause = f"`{name}` overlaps the machines' own range {machines}"
            raise StackwireError(cause, "Move one of them.")


def _balancer_endpoint_of(head: Node) -> str:
    """Return where the cluster that a node has joined has its load balancer."""
    return str((head.marker() or {})["fixed"]["endpoint"])


def _refuse_to_lose_volumes(api: Api, nodes: Collection[str]) -> None:
    """Raise if a volume lies on the disk of one of these nodes."""
    lines = [
        f"  PersistentVolume {volume['metadata']['name']}{_claim_description(volume)} lies on {node}"
        for volume in api.items("/api/v1/persistentvolumes")
        for node in _hosts_of(volume)
        if node in nodes
    ]
    if lines:
        raise StackwireError(
            "\n".join(["this would delete machines that hold data:", *lines]),
            "Undo the change, or move the data and delete those volumes.",
        )


def _joined_nodes(claims: Iterable[MachineClaim]) -> Iterator[Node]:
    for claim in claims:
        with suppress(Unreachable):
            if (node := Node(claim.reach())).joined_version():
                yield node


def _is_reachable(api: Api) -> bool:
    """The run may yet repair the way to it, and then asks again."""
    try:
        api.ping(5)
    except StackwireError:
        return False
    return True


def _hosts_of(volume: Live) -> Iterator[str]:
    terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    for term in terms:
        for rule in (*term.get("matchExpressions", ()), *term.get("matchFields", ())):
            # A storage driver may name the node by a label of its own, like `openebs.io/nodename`.
            if rule["operator"] == "In":
                yield from rule["values"]


def _claim_description(volume: Live) -> str:
    claim = volume["spec"].get("claimRef")
    return f" (of {claim['namespace']}/{claim['name']})" if claim else ""


# MERGED stackwire_units.compute.cluster.nodes: Makes machines nodes of a cluster that runs, and takes them out of it.


_WORKERS_AT_ONCE = 8
# Clients notice a closed connection at once, and a machine that has vanished only after a while.
_HALT = "systemctl stop kubelet; systemctl kill --signal=KILL kubepods.slice || true"


def _set_balancer_backends(
    site: _ClusterSpec, balancer: Remote, heads: Iterable[MachineClaim]
) -> None:
    """Have the load balancer lead to these machines' API servers."""
    machines = filter(None, (claim.find() for claim in heads))
    targets = [str(L4Endpoint(host=each.address, port=API_PORT).address) for each in machines]
    args = LoadBalancerUnit.Args(port=BALANCER_PORT, backend_port=API_PORT)
    saying = partial(site.ctx.progress, "setting up the load balancer")
    set_up_balancer(replace(balancer, on_wait=saying), site.ctx.owner, args, targets)


@dataclass
class _RunningCluster:
    """A cluster whose API answers."""

    site: _ClusterSpec
    balancer: Remote
    control_plane: ControlPlane
    api: Api
    uid: str
    _heads: list[tuple[MachineClaim, Node]] = field(default_factory=list)
    """The control plane's nodes that have joined."""
    _routes_known_at: float = 0

    def forget_nodes(self, *, but: Collection[str]) -> None:
        """Delete the nodes whose machines are gone."""
        for node in self.api.items("/api/v1/nodes"):
            name = node["metadata"]["name"]
            if self.site.is_own_node(name) and name not in but:
                self.api.delete(membership.node_path(name))

    def discard_the_dead(
        self, claims: list[MachineClaim], booting: list[MachineClaim]
    ) -> list[MachineClaim]:
        """Hear from each of these machines. Delete the dead and the useless, and return them.

        The silence of those that are `booting` says nothing.
        """
        ctx = self.site.ctx
        fleet = self.site.fleet
        unused = [each for each in claims if each in fleet.leaving and self._is_idle_worker(each)]
        living = []
        dead = []
        for claim in (each for each in claims if each not in unused):
            is_dead = partial(self._is_dead, claim) if claim not in booting else lambda: False
            if remote := fleet.await_answer_unless(claim, is_dead, ctx.args.dead_after):
                living.append((claim, Node(remote)))
            else:
                dead.append(claim)
        if dead and ctx.flags.is_protected:
            cause = f"'{ctx.id}' is protected, and this would replace the dead {dead[0].label}"
            raise StackwireError(cause, "Delete that at its provider, or remove `protect: true`.")
        _refuse_to_lose_volumes(self.api, [claim.name for claim in dead])
        expelled = self._sort_out_etcd([each for each in living if each[0].group == CONTROL])
        for claim in (discarded := [*unused, *dead, *expelled]):
            self._delete(claim)
        return discarded

    def upgrade_control_plane(self) -> None:
        nodes = [node for _, node in self._heads]
        version = self.site.ctx.args.version
        if len(nodes) == 2 and all(node.joined_version() != version for node in nodes):
            raise StackwireError(
                "etcd has two members now, and would stop while either is upgraded",
                "Run with the earlier `version` first, which makes the control plane whole.",
            )
        self.control_plane.upgrade(nodes, self.api)

    def admit_all(self, claims: list[MachineClaim]) -> None:
        """Make these nodes: those of the control plane one at a time, then the workers together."""
        heads = [claim for claim in claims if claim.group == CONTROL]
        for claim in sorted(heads, key=lambda each: not self._head(each)):
            self._admit_head(claim)
        with ThreadPoolExecutor(_WORKERS_AT_ONCE) as threads:
            list(threads.map(self._admit_worker, filter(self.site.is_worker, claims)))

    def is_cordoned(self, claim: MachineClaim) -> bool:
        node = self.api.get(membership.node_path(claim.name))
        return bool(node and node["spec"].get("unschedulable"))

    def retire(self, claim: MachineClaim) -> None:
        """Drain a node as disruption budgets allow, take it out of the cluster, and delete it."""
        ctx = self.site.ctx
        if [each for each, _ in self._heads] == [claim]:
            raise StackwireError(
                f"{claim.name} is the last node of the control plane", "Run again."
            )
        while time.monotonic() < self._routes_known_at:
            ctx.progress("waiting for all nodes to have routes to the new ones")
            time.sleep(0.5)
        if self.api.get(membership.node_path(claim.name)):
            membership.drain(self.api, claim.name, ctx.args.drain_timeout, ctx.progress)
        # A volume may have been put on it since the plan. Now that it is cordoned, no more are.
        _refuse_to_lose_volumes(self.api, [claim.name])
        if claim.group == CONTROL:
            self._dismiss_head(claim)
        self._delete(claim)

    def _is_idle_worker(self, claim: MachineClaim) -> bool:
        return self.site.is_worker(claim) and not self.api.get(membership.node_path(claim.name))

    def _revive(self, node: Node) -> None:
        """Have the services of a node that has joined run, anew if the cluster hears nothing."""
        listed = self.api.get(membership.node_path(node.name))
        if node.joined_version():
            verb = "restart" if listed is None or membership.is_unresponsive(listed) else "start"
            node.remote.script('systemctl start containerd; systemctl "$1" kubelet', verb)

    def _is_dead(self, claim: MachineClaim) -> bool:
        """Whether the cluster, too, has long heard nothing from a machine that does not answer."""
        node = self.api.get(membership.node_path(claim.name))
        if not (node and membership.is_unresponsive(node)):
            return False
        since = datetime.fromisoformat(condition(node, "Ready")["lastTransitionTime"])
        return (datetime.now(UTC) - since).total_seconds() >= self.site.ctx.args.dead_after

    def _sort_out_etcd(self, heads: list[tuple[MachineClaim, Node]]) -> list[MachineClaim]:
        """Remove the members that are none of these. Return the nodes that are members no more."""
        progress = self.site.ctx.progress
        joined = [(claim, node) for claim, node in heads if node.joined_version()]
        members = etcd.etcd_members([node for _, node in joined], progress)
        self._heads = [each for each in joined if _address_of(each[1]) in members]
        # One that has begun to join may be a member already. A new machine is not, even if it has
        # an earlier one's address.
        begun = {_address_of(node) for _, node in heads if node.marker()}
        etcd.remove_etcd_members(
            [node for _, node in self._heads], members.keys() - begun, progress
        )
        return [claim for claim, _ in joined if not self._head(claim)]

    def _head(self, claim: MachineClaim) -> Node | None:
        return next((node for each, node in self._heads if each == claim), None)

    def _admit_head(self, claim: MachineClaim) -> None:
        node = self._head(claim)
        if node is None:
            node = Node(self.site.fleet.await_answer(claim))
            self.control_plane.join(node, self._heads[0][1], self.api)
            self._heads.append((claim, node))
            self._lead_to_heads()
            self._note_new_node()
        else:
            self._revive(node)
        self.control_plane.mark(node)
        self.control_plane.connect(node, self.api)
        membership.uncordon(self.api, claim.name)

    def _admit_worker(self, claim: MachineClaim) -> None:
        node = Node(self.site.fleet.await_answer(claim))
        pool = self.site.pool(claim.group, self.uid)
        pool.examine(node)
        self._revive(node)
        is_new = not node.joined_version()
        pool.bring_up(node, self.api)
        membership.await_daemon_pods(self.api, claim.name, self.site.ctx.progress)
        if is_new:
            self._note_new_node()

    def _dismiss_head(self, claim: MachineClaim) -> None:
        remote = self.site.fleet.await_answer(claim)
        self._heads = [(each, node) for each, node in self._heads if each != claim]
        self._lead_to_heads()
        staying = [node for _, node in self._heads]
        etcd.remove_etcd_members(staying, [str(remote.server.address)], self.site.ctx.progress)
        with suppress(Unreachable):
            remote.script(_HALT)

    def _delete(self, claim: MachineClaim) -> None:
        self.site.fleet.delete(claim)
        self.api.delete(membership.node_path(claim.name))

    def _lead_to_heads(self) -> None:
        _set_balancer_backends(self.site, self.balancer, (claim for claim, _ in self._heads))

    def _note_new_node(self) -> None:
        self._routes_known_at = time.monotonic() + pod_routes.PROPAGATION_SECONDS


def _address_of(node: Node) -> str:
    return str(node.remote.server.address)


# MERGED stackwire_units.compute.cluster.rollout: Brings a cluster's machines from whatever they are to what is wanted.
# MERGED
# MERGED It keeps no record of its own. Each run goes by what the provider, the machines and the cluster say,
# MERGED and so takes up wherever another was killed.


_SECONDS_TO_ANSWER = 180
_UNREACHABLE_API_REMEDY = (
    "Check that this machine reaches the load balancer. "
    "A control plane that has lost most of its nodes needs etcd restored by hand."
)


class _ClusterRollout:
    """One run of a cluster's program."""

    def __init__(self, site: _ClusterSpec) -> None:
        self._site = site
        self._fleet = site.fleet
        self._present: list[MachineClaim] = []
        """The machines that exist."""
        self._booting: list[MachineClaim] = []
        """Those that this run has made or started, and whose silence says nothing yet."""
        self._nodes: set[str] = set()
        """The names of the machines that may be nodes. Any other node's machine is gone."""

    def run(self) -> dict[str, Any]:
        site = self._site
        fleet = self._fleet
        self._present = list(filter(fleet.is_there, site.claims))
        self._booting = list(filter(fleet.start_if_stopped, self._present))
        self._nodes = {claim.name for claim in self._present}
        if site.balancer not in self._present:
            self._make(site.balancer, self._earlier_balancer_address())
        self._make_additions()
        cluster, kubeconfig = self._open(fleet.await_answer(site.balancer))

        cluster.forget_nodes(but=self._nodes)
        _refuse_to_lose_volumes(cluster.api, [claim.name for claim in fleet.leaving])
        nodes = [claim for claim in self._present if claim != site.balancer]
        self._note_gone(cluster.discard_the_dead(nodes, self._booting))
        cluster.upgrade_control_plane()
        self._make_additions()
        cluster.admit_all([claim for claim in fleet.wanted if claim in self._present])
        self._replace(cluster)
        return {"kubeconfig": kubeconfig, "uid": cluster.uid, "machines": fleet.whereabouts()}

    def _make(self, claim: MachineClaim, address: str | None = None) -> None:
        self._fleet.make(claim, address)
        self._present.append(claim)
        self._booting.append(claim)

    def _note_gone(self, claims: Collection[MachineClaim]) -> None:
        self._present = [claim for claim in self._present if claim not in claims]

    def _make_additions(self) -> None:
        """Make at once the machines that take no other's place, so that they boot together."""
        for claim in self._fleet.wanted:
            if self._surplus_in(claim.group) < 0 and claim not in self._present:
                self._make(claim)

    def _surplus_in(self, group: str) -> int:
        return len(self._present_in(group)) - len(self._site.wanted(group))

    def _present_in(self, group: str) -> list[MachineClaim]:
        return [claim for claim in self._present if claim.group == group]

    def _earlier_balancer_address(self) -> str | None:
        """Return the address that the nodes know the load balancer by, if they have had one."""
        heads = self._joined_heads()
        return str(L4Endpoint.parse(_balancer_endpoint_of(heads[0])).host) if heads else None

    def _joined_heads(self) -> list[Node]:
        """Return nodes of the control plane that have joined.

        There are none only if every machine has said so itself, as a new cluster is then started.
        """
        claims = self._present_in(CONTROL)
        answering = []
        for claim in claims:
            with suppress(Unreachable):
                if claim not in self._booting:
                    answering.append(Node(claim.reach()))
        if joined := [node for node in answering if node.joined_version()]:
            return joined
        nodes = [Node(self._fleet.await_answer(claim)) for claim in claims]
        return [node for node in nodes if node.joined_version()]

    def _open(self, balancer: Remote) -> tuple[_RunningCluster, str]:
        """Return the cluster once its API answers, and its kubeconfig. Start it if it is new."""
        site = self._site
        control_plane = site.control_plane(str(_api_endpoint(str(balancer.server.address)).address))
        heads = self._joined_heads()
        if not heads:
            self._start_afresh()
        _set_balancer_backends(site, balancer, self._present_in(CONTROL))
        if not heads:
            heads = [Node(self._fleet.await_answer(site.wanted(CONTROL)[0]))]
            control_plane.examine(heads[0])
            control_plane.initialise(heads[0])
            self._nodes.add(heads[0].name)
        kubeconfig = heads[0].kubeconfig(_api_endpoint(str(balancer.server.endpoint.host)))
        uid = await_cluster(site.ctx, kubeconfig, _SECONDS_TO_ANSWER, _UNREACHABLE_API_REMEDY)
        return _RunningCluster(site, balancer, control_plane, api_for(kubeconfig), uid), kubeconfig

    def _start_afresh(self) -> None:
        """Drop the machines of a control plane that never started, if others are wanted now."""
        _refuse_to_start_empty(self._site)
        unwanted = [claim for claim in self._present_in(CONTROL) if claim in self._fleet.leaving]
        for claim in unwanted:
            self._fleet.delete(claim)
        self._note_gone(unwanted)
        self._make_additions()

    def _replace(self, cluster: _RunningCluster) -> None:
        """Make each remaining machine and then retire one of its group. Retire the rest last."""

        def leaving(group: str | None = None) -> list[MachineClaim]:
            claims = (each for each in self._fleet.leaving[::-1] if each in self._present)
            return [each for each in claims if group in (None, each.group)]

        def retire(claim: MachineClaim) -> None:
            cluster.retire(claim)
            self._note_gone([claim])

        for claim in self._fleet.wanted:
            if claim in self._present:
                continue
            # An earlier run may have begun with one whose successor is there already.
            begun = next(filter(cluster.is_cordoned, leaving(claim.group)), None)
            if begun and self._surplus_in(claim.group) > 0:
                retire(begun)
            self._make(claim)
            cluster.admit_all([claim])
            for old in leaving(claim.group)[:1]:
                retire(old)
        for old in leaving():
            retire(old)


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
    _claim_machines(ctx, fleet)
    site = _ClusterSpec(ctx, fleet)
    if not ctx.is_offline:
        _check_changes(site)
    made = performed(ctx, _ClusterRollout(site).run)
    machines = made["machines"]
    endpoints = [
        external_endpoint(machines[claim.name]["host"])
        for claim in fleet.wanted
        if claim.group in args.pools
    ]
    entrance = external_endpoint(machines[site.balancer.name]["host"])
    from_pods = [
        L4Endpoint(host=machines[claim.name]["address"], port=API_PORT, visibility="internal")
        for claim in site.wanted(CONTROL)
    ]
    cluster = publish_cluster(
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


def _claim_machines(ctx: Context[ProvisionedClusterUnit], fleet: Fleet) -> None:
    args = ctx.args
    check_control_plane_size(fleet.type_for(args.node_size).capacity)
    name = f"{ctx.id}-{BALANCER}"
    fleet.want(name, "balancer", _BALANCER_SIZE, _BALANCER_STORAGE, group=BALANCER)
    sizes = args.node_size, args.storage_size
    # The control plane is upgraded in place, so its machines' names do not depend on the version.
    for number in range(1, args.control_plane_nodes + 1):
        name = _node_name(ctx.id, CONTROL, number, normalized_sizes(*sizes))
        fleet.want(name, "control-plane", *sizes, group=CONTROL)
    for group, pool in args.pools.items():
        sizes = pool.node_size, pool.storage_size
        for number in range(1, pool.count + 1):
            name = _node_name(ctx.id, group, number, (*normalized_sizes(*sizes), args.version))
            shown = {"labels": pool.labels} if pool.labels else {}
            fleet.want(name, "worker", *sizes, group=group, shown=shown)
