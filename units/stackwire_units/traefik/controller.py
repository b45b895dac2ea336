"""The CRDs that Traefik watches. Other controllers may need them too, so they are never deleted."""

import shutil
from pathlib import Path

from stackwire import Context, StackwireError, when_known
from stackwire.k8s import IngressController, Manifests
from stackwire.kit import MarkedArgs, read_manifests
from stackwire.net import L3Endpoint, visibility_of
from stackwire.traefik import controller as pods
from stackwire.traefik.controller import ClassesStep, CrdFilesStep
from stackwire_units.k8s import policies
from stackwire_units.k8s.kubeadm.membership import node_addresses
from stackwire_units.k8s.manifest import await_established
from stackwire_units.k8s.routes.route import GATEWAY_GROUP
from stackwire_units.kit import (
    Live,
    Manifest,
    Objects,
    Placement,
    api_for,
    as_declared,
    manifest,
    owner_of,
)

# MERGED stackwire_units.traefik.crds: The CRDs that Traefik watches. Other controllers may need them too, so they are never deleted.


_CRD_KIND = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_REQUIRED_CRDS = {
    "gateway.networking.k8s.io": (
        "backendtlspolicies gatewayclasses gateways grpcroutes httproutes referencegrants tlsroutes"
    ),
    "traefik.io": (
        "ingressroutes ingressroutetcps ingressrouteudps middlewares middlewaretcps "
        "serverstransports serverstransporttcps tlsoptions tlsstores traefikservices"
    ),
}


def released_crds(ctx: Context[CrdFilesStep]) -> CrdFilesStep.Outputs:
    file = shutil.which("traefik-crds")
    if file is None:
        raise StackwireError("the CRDs have not been fetched", "Name their files in `crds`.")
    return _install_crds(ctx, [Path(file)])


def crds_from_files(ctx: Context[CrdFilesStep]) -> CrdFilesStep.Outputs:
    return _install_crds(ctx, [ctx.folder / path.expanduser() for path in ctx.args.files])


def _install_crds(ctx: Context[CrdFilesStep], files: list[Path]) -> CrdFilesStep.Outputs:
    cluster = Placement.chosen(ctx).cluster
    objects = Objects(ctx, cluster).keeping()
    documents = (each.content for each in read_manifests(files))
    given = {each["metadata"]["name"]: each for each in documents if each["kind"] == _CRD_KIND[1]}
    names = [f"{kind}.{group}" for group, kinds in _REQUIRED_CRDS.items() for kind in kinds.split()]
    can_look = cluster.kubeconfig.is_issued
    missing = []
    for name in names:
        live = objects.api.get(objects.api.path(*_CRD_KIND, None, name)) if can_look else None
        if name in given and (not live or _is_managed_here(objects, given[name], live)):
            objects.apply(as_declared(given[name])).live(await_established)
        elif can_look and not live:
            missing.append(name)
    if missing:
        cause = f"Traefik needs CRDs that neither the cluster nor `crds` has: {', '.join(missing)}"
        raise StackwireError(cause, "Name their files too, or write `crds: release`.")
    return CrdFilesStep.Outputs(crds=Manifests(cluster=cluster, objects=names))


def _is_managed_here(objects: Objects, crd: Manifest, live: Live) -> bool:
    """Whether the instance has installed it, or an earlier life of its graph has left it."""
    mark = owner_of(live)
    owner = objects.ctx.owner
    was_left = bool(mark) and mark != owner and mark.split("/")[:2] == owner.split("/")[:2]
    return was_left or objects.has_made(crd)


def gateway(ctx: Context[ClassesStep]) -> ClassesStep.Outputs:
    workload = ctx.inputs.workload
    place = Placement.of(workload)
    name = workload.name
    own_class = pods.class_name(place.namespace, name)
    objects = Objects(ctx, place.cluster, MarkedArgs(labels=ctx.args.labels))
    finding = {pods.CLASS_LABEL: name, pods.NAMESPACE_LABEL: place.namespace}
    objects.apply(
        manifest(
            "networking.k8s.io/v1",
            "IngressClass",
            None,
            own_class,
            spec={"controller": "traefik.io/ingress-controller"},
        )
    )
    gateway_class = objects.apply(
        manifest(
            f"{GATEWAY_GROUP}/v1",
            "GatewayClass",
            None,
            own_class,
            metadata={"labels": finding},
            spec={"controllerName": "traefik.io/gateway-controller"},
        )
    )
    listener = {
        "name": "http",
        "protocol": "HTTP",
        "port": pods.CONTAINER_PORTS["web"],
        "allowedRoutes": {"namespaces": {"from": "All"}},
    }
    spec = {"gatewayClassName": own_class, "listeners": [listener]}
    objects.apply(
        manifest(f"{GATEWAY_GROUP}/v1", "Gateway", place.namespace, name, spec=spec),
        gateway_class,
    )
    if place.isolated:
        # Each backend's own namespace decides whether these pods come in.
        ports = [policies.port(each.port, "tcp") for each in workload.ports.values()]
        rules = {"ingress": [{"ports": ports}], "egress": [{"to": [{"namespaceSelector": {}}]}]}
        objects.apply(policies.policy(place.namespace, f"{name}.proxy", workload.selector, **rules))
    addresses = _public_addresses(ctx)
    ctx.status("class", own_class)
    ctx.status("addresses", [each.host for each in addresses])
    gateway = IngressController(
        **place.located(name),
        https_port=pods.CONTAINER_PORTS["websecure"],
        proxy_namespace=place.namespace,
        ingress_class=own_class,
        addresses=addresses,
        selector=workload.selector,
        routing_apis=["ingress", "gateway", "traefik"],
        entry_points=ctx.args.entry_points,
    )
    return ClassesStep.Outputs(gateway=gateway, addresses=addresses)


def _public_addresses(ctx: Context[ClassesStep]) -> list[L3Endpoint]:
    service = ctx.inputs.service
    if not ctx.args.addresses and service.type != "LoadBalancer":
        return _node_addresses_with_pods(ctx)
    hosts = ctx.args.addresses or service.load_balancer_addresses
    # Before there is a load balancer, even the number of its addresses is not known.
    listed = hosts if isinstance(hosts, list) else [when_known(lambda each: str(each[0]), hosts)]
    return [L3Endpoint(host=host, visibility=when_known(visibility_of, host)) for host in listed]


def _node_addresses_with_pods(ctx: Context[ClassesStep]) -> list[L3Endpoint]:
    """Return the cluster's addresses, without those of nodes that run none of its pods."""
    workload = ctx.inputs.workload
    cluster = workload.cluster
    are_known = all(isinstance(each.host, str) for each in cluster.endpoints)
    if not (cluster.kubeconfig.is_issued and are_known):
        return cluster.endpoints
    api = api_for(cluster.kubeconfig)
    selector = ",".join(f"{key}={value}" for key, value in workload.selector.items())
    own = api.items(f"/api/v1/namespaces/{workload.namespace}/pods", labelSelector=selector)
    if not (serving := {pod["spec"].get("nodeName") for pod in own}):
        return cluster.endpoints  # It is a plan, and they are yet to be made.
    idle = (node for node in api.items("/api/v1/nodes") if node["metadata"]["name"] not in serving)
    unserved = {address for node in idle for address in node_addresses(node)}
    found = [each for each in cluster.endpoints if each.host not in unserved]
    if len(found) > len(serving):
        ctx.warn(f"it has {len(found)} addresses and runs on {len(serving)} nodes: check them")
    return found
