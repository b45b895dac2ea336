"""Brings a cluster's machines from whatever they are to what is wanted.

It keeps no record of its own. Each run goes by what the provider, the machines and the cluster say,
and so takes up wherever another was killed.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from stackwire.compute.cluster import CONTROL
from stackwire.net import L4Endpoint
from stackwire_units.compute.claim import MachineClaim
from stackwire_units.compute.cluster.examination import (
    endpoint_of,
    refuse_to_lose_volumes,
    refuse_to_start_empty,
)
from stackwire_units.compute.cluster.nodes import RunningCluster, lead_to_heads
from stackwire_units.compute.cluster.site import ClusterSite, entrance_at
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.k8s.made_cluster import await_cluster
from stackwire_units.kit import Remote, Unreachable, api_for

_SECONDS_TO_ANSWER = 180
_NO_ANSWER = (
    "Check that this machine reaches the load balancer. "
    "A control plane that has lost most of its nodes needs etcd restored by hand."
)


class ClusterRollout:
    """One run of a cluster's program."""

    def __init__(self, site: ClusterSite) -> None:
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
        refuse_to_lose_volumes(cluster.api, [claim.name for claim in fleet.leaving])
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
        return str(L4Endpoint.parse(endpoint_of(heads[0])).host) if heads else None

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
        if joined := [node for node in answering if node.joined_at()]:
            return joined
        nodes = [Node(self._fleet.await_answer(claim)) for claim in claims]
        return [node for node in nodes if node.joined_at()]

    def _open(self, balancer: Remote) -> tuple[RunningCluster, str]:
        """Return the cluster once its API answers, and its kubeconfig. Start it if it is new."""
        site = self._site
        control_plane = site.control_plane(str(entrance_at(str(balancer.server.address)).address))
        heads = self._joined_heads()
        if not heads:
            self._start_afresh()
        lead_to_heads(site, balancer, self._present_in(CONTROL))
        if not heads:
            heads = [Node(self._fleet.await_answer(site.wanted(CONTROL)[0]))]
            control_plane.examine(heads[0])
            control_plane.initialise(heads[0])
            self._nodes.add(heads[0].name)
        kubeconfig = heads[0].kubeconfig(entrance_at(str(balancer.server.endpoint.host)))
        uid = await_cluster(site.ctx, kubeconfig, _SECONDS_TO_ANSWER, _NO_ANSWER)
        return RunningCluster(site, balancer, control_plane, api_for(kubeconfig), uid), kubeconfig

    def _start_afresh(self) -> None:
        """Drop the machines of a control plane that never started, if others are wanted now."""
        refuse_to_start_empty(self._site)
        unwanted = [claim for claim in self._present_in(CONTROL) if claim in self._fleet.leaving]
        for claim in unwanted:
            self._fleet.delete(claim)
        self._note_gone(unwanted)
        self._make_additions()

    def _replace(self, cluster: RunningCluster) -> None:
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
