from stackwire import Context, when_known
from stackwire.k8s import IngressController
from stackwire.kit import MarkedArgs
from stackwire.net import L3Endpoint, visibility_of
from stackwire.traefik import pods
from stackwire.traefik.controller import ClassesStep
from stackwire_units.k8s.kubeadm.membership import addresses_of
from stackwire_units.k8s.manifests import policies
from stackwire_units.k8s.routes.grants import GROUP
from stackwire_units.kit import Objects, Placement, api_for, manifest


def program(ctx: Context[ClassesStep]) -> ClassesStep.Outputs:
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
            f"{GROUP}/v1",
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
        "port": pods.INNER_PORTS["web"],
        "allowedRoutes": {"namespaces": {"from": "All"}},
    }
    spec = {"gatewayClassName": own_class, "listeners": [listener]}
    objects.apply(
        manifest(f"{GROUP}/v1", "Gateway", place.namespace, name, spec=spec),
        gateway_class,
    )
    if place.isolated:
        # Each backend's own namespace decides whether these pods come in.
        ports = [policies.port(each.port, "tcp") for each in workload.ports.values()]
        rules = {"ingress": [{"ports": ports}], "egress": [{"to": [{"namespaceSelector": {}}]}]}
        objects.apply(policies.policy(place.namespace, f"{name}.proxy", workload.selector, **rules))
    addresses = _addresses(ctx)
    ctx.status("class", own_class)
    ctx.status("addresses", [each.host for each in addresses])
    gateway = IngressController(
        **place.located(name),
        https_port=pods.INNER_PORTS["websecure"],
        proxy_namespace=place.namespace,
        ingress_class=own_class,
        addresses=addresses,
        selector=workload.selector,
        routing_apis=["ingress", "gateway", "traefik"],
        entry_points=ctx.args.entry_points,
    )
    return ClassesStep.Outputs(gateway=gateway, addresses=addresses)


def _addresses(ctx: Context[ClassesStep]) -> list[L3Endpoint]:
    service = ctx.inputs.service
    if not ctx.args.addresses and service.type != "LoadBalancer":
        return _of_its_nodes(ctx)
    hosts = ctx.args.addresses or service.load_balancer_addresses
    # Before there is a load balancer, even the number of its addresses is not known.
    listed = hosts if isinstance(hosts, list) else [when_known(lambda each: str(each[0]), hosts)]
    return [L3Endpoint(host=host, visibility=when_known(visibility_of, host)) for host in listed]


def _of_its_nodes(ctx: Context[ClassesStep]) -> list[L3Endpoint]:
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
    unserved = {address for node in idle for address in addresses_of(node)}
    found = [each for each in cluster.endpoints if each.host not in unserved]
    if len(found) > len(serving):
        ctx.warn(f"it has {len(found)} addresses and runs on {len(serving)} nodes: check them")
    return found
