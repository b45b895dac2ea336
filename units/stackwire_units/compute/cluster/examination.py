"""Refuses, in a plan already, the changes that a cluster could not follow. Nothing is changed."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_network

import pulumi

from stackwire import StackwireError
from stackwire.compute.cluster import CONTROL
from stackwire_units.compute.claim import MachineClaim
from stackwire_units.compute.cluster.site import ClusterSite, entrance_at
from stackwire_units.k8s.kubeadm import membership
from stackwire_units.k8s.kubeadm.node import Node
from stackwire_units.kit import Api, Live, Unreachable, api_for

_STARTING_OVER = "`--recreate` with `--allow-data-loss` makes an empty cluster in its place."


def examine(site: ClusterSite) -> None:
    ctx = site.ctx
    _refuse_overlap(site)
    machines = [each for each in ctx.previous_claims.values() if isinstance(each, MachineClaim)]
    if any(each.compute.id != ctx.inputs.compute.id for each in machines):
        raise StackwireError(
            "a cluster cannot move to another compute or network",
            f"Undo the change. {_STARTING_OVER}",
        )
    heads = [each for each in machines if each.group == CONTROL]
    if not heads:
        refuse_to_start_empty(site)
    if (head := next(_joined(heads), None)) is None:
        return
    site.control_plane(endpoint_of(head)).examine(head)
    balancer = next((each.find() for each in machines if each.key == site.balancer.key), None)
    if balancer and balancer.host:
        api = api_for(head.kubeconfig(entrance_at(balancer.host)))
        if _answers(api):
            refuse_to_lose_volumes(api, [each.name for each in site.fleet.leaving])
            _warn_of_silent_nodes(site, api)


def refuse_to_start_empty(site: ClusterSite) -> None:
    """Raise if a cluster that has no control plane now has had one, and is not recreated."""
    if site.ctx.flags.recreate:
        return
    workers = filter(site.is_worker, site.claims)
    if site.ctx.previous_outputs or any(_joined(workers)):
        raise StackwireError(
            "the control plane's machines are gone, and with them all that the cluster had stored",
            f"Save what you need from the workers. {_STARTING_OVER}",
        )


def _warn_of_silent_nodes(site: ClusterSite, api: Api) -> None:
    for node in filter(membership.is_silent, api.items("/api/v1/nodes")):
        if site.is_own_node(name := node["metadata"]["name"]) and pulumi.runtime.is_dry_run():
            site.ctx.warn(f"{name} is silent: unless its machine answers, that is replaced")


def _refuse_overlap(site: ClusterSite) -> None:
    ctx = site.ctx
    if not isinstance(machines := ctx.inputs.compute.network_range, str):
        return
    for name in ("pod_range", "service_range"):
        if ip_network(getattr(ctx.args, name)).overlaps(ip_network(machines)):
            cause = f"`{name}` overlaps the machines' own range {machines}"
            raise StackwireError(cause, "Move one of them.")


def endpoint_of(head: Node) -> str:
    """Return where the cluster that a node has joined has its load balancer."""
    return str((head.marker() or {})["fixed"]["endpoint"])


def refuse_to_lose_volumes(api: Api, nodes: Collection[str]) -> None:
    """Raise if a volume lies on the disk of one of these nodes."""
    lines = [
        f"  PersistentVolume {volume['metadata']['name']}{_holder_of(volume)} lies on {node}"
        for volume in api.items("/api/v1/persistentvolumes")
        for node in _hosts_of(volume)
        if node in nodes
    ]
    if lines:
        raise StackwireError(
            "\n".join(["this would delete machines that hold data:", *lines]),
            "Undo the change, or move the data and delete those volumes.",
        )


def _joined(claims: Iterable[MachineClaim]) -> Iterator[Node]:
    for claim in claims:
        with suppress(Unreachable):
            if (node := Node(claim.reach())).joined_at():
                yield node


def _answers(api: Api) -> bool:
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


def _holder_of(volume: Live) -> str:
    claim = volume["spec"].get("claimRef")
    return f" (of {claim['namespace']}/{claim['name']})" if claim else ""
