"""The programs of the child units of `traefik.controller`: its CRDs, classes and gateway.

The CRDs are never deleted, because other controllers may need them too.
"""

import shutil
from pathlib import Path

from stackwire import Context, StackwireError, when_known
from stackwire.k8s import IngressController, Manifests
from stackwire.kit import MarkedArgs, read_manifests
from stackwire.net import L3Endpoint, visibility_of
from stackwire.traefik.controller import (
    CLASS_LABEL,
    CONTAINER_PORTS,
    NAMESPACE_LABEL,
    ClassesStep,
    CrdFilesStep,
    class_name,
)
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
        raise StackwireError(
            "Traefik's CRDs have not been downloaded", "List local CRD files in `crds`."
        )
    return _install_crds(ctx, [Path(file)])


def crds_from_files(ctx: Context[CrdFilesStep]) -> CrdFilesStep.Outputs:
    return _install_crds(ctx, [ctx.folder / path.expanduser() for path in ctx.args.files])


def gateway(ctx: Context[ClassesStep]) -> ClassesStep.Outputs:
    workload = ctx.inputs.workload
    place = Placement.of(workload)
    name = workload.name
    own_class = class_name(place.namespace, name)
    objects = Objects(ctx, place.cluster, MarkedArgs(labels=ctx.args.labels))
    class_labels = {CLASS_LABEL: name, NAMESPACE_LABEL: place.namespace}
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
            metadata={"labels": class_labels},
            spec={"controllerName": "traefik.io/gateway-controller"},
        )
    )
    listener = {
        "name": "http",
        "protocol": "HTTP",
        "port": CONTAINER_PORTS["web"],
        "allowedRoutes": {"namespaces": {"from": "All"}},
    }
    spec = {"gatewayClassName": own_class, "listeners": [listener]}
    objects.apply(
        manifest(f"{GATEWAY_GROUP}/v1", "Gateway", place.namespace, name, spec=spec),
        gateway_class,
    )
    if place.isolated:
        # Allow egress to every namespace. Each backend's own policies decide whether Traefik may
        # connect.
        ports = [policies.port(port.port, "tcp") for port in workload.ports.values()]
        rules = {"ingress": [{"ports": ports}], "egress": [{"to": [{"namespaceSelector": {}}]}]}
        objects.apply(policies.policy(place.namespace, f"{name}.proxy", workload.selector, **rules))
    addresses = _public_addresses(ctx)
    ctx.status("class", own_class)
    ctx.status("addresses", [address.host for address in addresses])
    gateway = IngressController(
        **place.located(name),
        https_port=CONTAINER_PORTS["websecure"],
        proxy_namespace=place.namespace,
        ingress_class=own_class,
        addresses=addresses,
        selector=workload.selector,
        routing_apis=["ingress", "gateway", "traefik"],
        entry_points=ctx.args.entry_points,
    )
    return ClassesStep.Outputs(gateway=gateway, addresses=addresses)


def _install_crds(ctx: Context[CrdFilesStep], files: list[Path]) -> CrdFilesStep.Outputs:
    cluster = Placement.chosen(ctx).cluster
    objects = Objects(ctx, cluster).keeping()
    documents = (sourced.content for sourced in read_manifests(files))
    given = {
        document["metadata"]["name"]: document
        for document in documents
        if document["kind"] == _CRD_KIND[1]
    }
    names = [f"{kind}.{group}" for group, kinds in _REQUIRED_CRDS.items() for kind in kinds.split()]
    is_reachable = cluster.kubeconfig.is_issued
    missing = []
    for name in names:
        live = objects.api.get(objects.api.path(*_CRD_KIND, None, name)) if is_reachable else None
        if name in given and (not live or _is_managed_here(objects, given[name], live)):
            objects.apply(as_declared(given[name])).live(await_established)
        elif is_reachable and not live:
            missing.append(name)
    if missing:
        cause = (
            "Traefik needs CRDs that are neither in the cluster nor in `crds`: "
            f"{', '.join(missing)}"
        )
        raise StackwireError(cause, "Add their files to `crds`, or write `crds: release`.")
    return CrdFilesStep.Outputs(crds=Manifests(cluster=cluster, objects=names))


def _is_managed_here(objects: Objects, crd: Manifest, live: Live) -> bool:
    """Return whether this instance installed the CRD, or an earlier deployment of the same graph
    and environment left it behind.
    """
    marker = owner_of(live)
    owner = objects.ctx.owner
    was_left = bool(marker) and marker != owner and marker.split("/")[:2] == owner.split("/")[:2]
    return was_left or objects.has_made(crd)


def _public_addresses(ctx: Context[ClassesStep]) -> list[L3Endpoint]:
    service = ctx.inputs.service
    if not ctx.args.addresses and service.type != "LoadBalancer":
        return _node_addresses_with_pods(ctx)
    hosts = ctx.args.addresses or service.load_balancer_addresses
    # Until the load balancer exists, even the number of its addresses is unknown, so use the first.
    listed = (
        hosts
        if isinstance(hosts, list)
        else [when_known(lambda addresses: str(addresses[0]), hosts)]
    )
    return [L3Endpoint(host=host, visibility=when_known(visibility_of, host)) for host in listed]


def _node_addresses_with_pods(ctx: Context[ClassesStep]) -> list[L3Endpoint]:
    """Return the cluster's external addresses, except those of nodes that run no Traefik pod."""
    workload = ctx.inputs.workload
    cluster = workload.cluster
    are_known = all(isinstance(endpoint.host, str) for endpoint in cluster.endpoints)
    if not (cluster.kubeconfig.is_issued and are_known):
        return cluster.endpoints
    api = api_for(cluster.kubeconfig)
    selector = ",".join(f"{key}={value}" for key, value in workload.selector.items())
    pods = api.items(f"/api/v1/namespaces/{workload.namespace}/pods", labelSelector=selector)
    if not (serving := {pod["spec"].get("nodeName") for pod in pods}):
        return cluster.endpoints  # During a plan, the pods do not exist yet.
    idle = (node for node in api.items("/api/v1/nodes") if node["metadata"]["name"] not in serving)
    unserved = {address for node in idle for address in node_addresses(node)}
    found = [endpoint for endpoint in cluster.endpoints if endpoint.host not in unserved]
    if len(found) > len(serving):
        ctx.warn(
            f"Traefik runs on {len(serving)} nodes but has {len(found)} addresses: check them, or "
            "set `addresses`"
        )
    return found
