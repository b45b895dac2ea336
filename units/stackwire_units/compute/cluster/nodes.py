"""Makes machines nodes of a cluster that runs, and takes them out of it."""

import time
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from stackwire import StackwireError
from stackwire.compute.cluster import CONTROL
from stackwire.compute.driver import BALANCER_PORT
from stackwire.net import L4Endpoint, LoadBalancerUnit
from stackwire_units.compute.claim import MachineClaim
from stackwire_units.compute.cluster.examination import refuse_to_lose_volumes
from stackwire_units.compute.cluster.site import ClusterSite
from stackwire_units.k8s.kubeadm import etcd, membership, pod_routes
from stackwire_units.k8s.kubeadm.configuration import API_PORT
from stackwire_units.k8s.kubeadm.control_plane import ControlPlane
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.kit import Api, Remote, Unreachable, condition
from stackwire_units.ssh.load_balancer import set_up_balancer

_WORKERS_AT_ONCE = 8
# Clients notice a closed connection at once, and a machine that has vanished only after a while.
_HALT = "systemctl stop kubelet; systemctl kill --signal=KILL kubepods.slice || true"


def lead_to_heads(site: ClusterSite, balancer: Remote, heads: Iterable[MachineClaim]) -> None:
    """Have the load balancer lead to these machines' API servers."""
    machines = filter(None, (claim.find() for claim in heads))
    targets = [str(L4Endpoint(host=each.address, port=API_PORT).address) for each in machines]
    args = LoadBalancerUnit.Args(port=BALANCER_PORT, backend_port=API_PORT)
    saying = partial(site.ctx.progress, "setting up the load balancer")
    set_up_balancer(replace(balancer, on_wait=saying), site.ctx.owner, args, targets)


@dataclass
class RunningCluster:
    """A cluster whose API answers."""

    site: ClusterSite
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
        refuse_to_lose_volumes(self.api, [claim.name for claim in dead])
        expelled = self._sort_out_etcd([each for each in living if each[0].group == CONTROL])
        for claim in (discarded := [*unused, *dead, *expelled]):
            self._delete(claim)
        return discarded

    def upgrade_control_plane(self) -> None:
        nodes = [node for _, node in self._heads]
        version = self.site.ctx.args.version
        if len(nodes) == 2 and all(node.joined_at() != version for node in nodes):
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
        refuse_to_lose_volumes(self.api, [claim.name])
        if claim.group == CONTROL:
            self._dismiss_head(claim)
        self._delete(claim)

    def _is_idle_worker(self, claim: MachineClaim) -> bool:
        return self.site.is_worker(claim) and not self.api.get(membership.node_path(claim.name))

    def _revive(self, node: Node) -> None:
        """Have the services of a node that has joined run, anew if the cluster hears nothing."""
        listed = self.api.get(membership.node_path(node.name))
        if node.joined_at():
            verb = "restart" if listed is None or membership.is_silent(listed) else "start"
            node.remote.script('systemctl start containerd; systemctl "$1" kubelet', verb)

    def _is_dead(self, claim: MachineClaim) -> bool:
        """Whether the cluster, too, has long heard nothing from a machine that does not answer."""
        node = self.api.get(membership.node_path(claim.name))
        if not (node and membership.is_silent(node)):
            return False
        since = datetime.fromisoformat(condition(node, "Ready")["lastTransitionTime"])
        return (datetime.now(UTC) - since).total_seconds() >= self.site.ctx.args.dead_after

    def _sort_out_etcd(self, heads: list[tuple[MachineClaim, Node]]) -> list[MachineClaim]:
        """Remove the members that are none of these. Return the nodes that are members no more."""
        progress = self.site.ctx.progress
        joined = [(claim, node) for claim, node in heads if node.joined_at()]
        members = etcd.members([node for _, node in joined], progress)
        self._heads = [each for each in joined if _address_of(each[1]) in members]
        # One that has begun to join may be a member already. A new machine is not, even if it has
        # an earlier one's address.
        begun = {_address_of(node) for _, node in heads if node.marker()}
        etcd.expel([node for _, node in self._heads], members.keys() - begun, progress)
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
        is_new = not node.joined_at()
        pool.bring_up(node, self.api)
        membership.await_daemons(self.api, claim.name, self.site.ctx.progress)
        if is_new:
            self._note_new_node()

    def _dismiss_head(self, claim: MachineClaim) -> None:
        remote = self.site.fleet.await_answer(claim)
        self._heads = [(each, node) for each, node in self._heads if each != claim]
        self._lead_to_heads()
        staying = [node for _, node in self._heads]
        etcd.expel(staying, [str(remote.server.address)], self.site.ctx.progress)
        with suppress(Unreachable):
            remote.script(_HALT)

    def _delete(self, claim: MachineClaim) -> None:
        self.site.fleet.delete(claim)
        self.api.delete(membership.node_path(claim.name))

    def _lead_to_heads(self) -> None:
        lead_to_heads(self.site, self.balancer, (claim for claim, _ in self._heads))

    def _note_new_node(self) -> None:
        self._routes_known_at = time.monotonic() + pod_routes.SECONDS_TO_SPREAD


def _address_of(node: Node) -> str:
    return str(node.remote.server.address)
