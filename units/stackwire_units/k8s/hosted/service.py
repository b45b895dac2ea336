import json
import re

from stackwire import Context, Late, StackwireError, when_known
from stackwire.k8s import (
    ContainerPort,
    Deployment,
    LoadBalancerSettings,
    PortMapping,
    Service,
    ServiceSettings,
)
from stackwire.k8s.hosted.pods import etcd_name
from stackwire.k8s.hosted.settings import ApiService
from stackwire.k8s.hosted.steps import API_PORT, CONTROL_PLANE_LABEL, VERSION_LABEL, ServiceStep
from stackwire.net import L4Endpoint, visibility_of
from stackwire_units.k8s.made_cluster import refuse_leap
from stackwire_units.k8s.service import make_service
from stackwire_units.kit import Api, Objects, Placement


def program(ctx: Context[ServiceStep]) -> ServiceStep.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    if not place.cluster.quirks.runs_pods:
        cause = "the host cluster runs no pods, and so no control plane"
        raise StackwireError(
            cause, "Wire a cluster with nodes. The sandbox has one when root starts it on Linux."
        )
    settings = _settings(args)
    objects = Objects(ctx, place.cluster, settings)
    _refuse_what_the_data_would_not_outlast(objects.api, place.namespace, args)

    pods_to_come = Deployment(
        **place.located(args.name),
        selector={CONTROL_PLANE_LABEL: args.name},
        ports={"api": ContainerPort(port=API_PORT)},
    )
    service, _ = make_service(objects, settings, [pods_to_come], args.name)
    endpoint = _endpoint(args.service, service)
    ctx.status("name", service.name)
    ctx.status("namespace", service.namespace)
    ctx.status("port", endpoint.port)
    ctx.status("address", endpoint.host)
    return ServiceStep.Outputs(service=service, endpoint=endpoint)


def _refuse_what_the_data_would_not_outlast(
    api: Api, namespace: str, args: ServiceStep.Args
) -> None:
    """Refuse changes that the tenant's data would not survive.

    This child runs first, so nothing has changed when it refuses.
    """
    if running := api.get(api.path("apps/v1", "Deployment", namespace, args.name)):
        refuse_leap(running["metadata"].get("labels", {}).get(VERSION_LABEL), args.version)
        found = re.search(r"--service-cluster-ip-range=([\d./]+)", json.dumps(running["spec"]))
        if found and found[1] != args.service_range:
            raise StackwireError(
                f"`service_range` cannot change from {found[1]}", "Undo the change."
            )
    if etcd := api.get(api.path("apps/v1", "StatefulSet", namespace, etcd_name(args.name))):
        tag = etcd["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]
        old, new = (re.match(r"v?3\.(\d+)\.", each) for each in (tag, args.etcd_version))
        has_run = etcd.get("status", {}).get("readyReplicas")
        if has_run and old and new and int(new[1]) - int(old[1]) not in (0, 1):
            cause = f"etcd cannot go from {tag} to {args.etcd_version}"
            raise StackwireError(cause, "It moves only upwards, by one minor version at a time.")


def _settings(args: ServiceStep.Args) -> ServiceSettings:
    wanted = args.service
    node_port = wanted.port if wanted.type == "NodePort" else None
    return ServiceSettings(
        type=wanted.type,
        ports={"api": PortMapping(port=wanted.port or API_PORT, node_port=node_port)},
        load_balancer=LoadBalancerSettings(
            ip=wanted.address if wanted.type == "LoadBalancer" else None
        ),
        external_ips=[wanted.address] if wanted.address and wanted.address_as_external_ip else [],
        labels=args.labels | wanted.labels,
        annotations=wanted.annotations,
        wait=not wanted.address,
        patience=args.patience,
    )


def _endpoint(wanted: ApiService, service: Service) -> L4Endpoint:
    port = service.ports["api"]
    number = when_known(int, port.node_port) if wanted.type == "NodePort" else port.port
    host: Late[str]
    if wanted.address:
        host = wanted.address
    elif wanted.type == "ClusterIP":
        return L4Endpoint(
            host=when_known(str, service.cluster_ip), port=number, visibility="internal"
        )
    elif wanted.type == "LoadBalancer":
        host = when_known(lambda addresses: str(addresses[0]), service.load_balancer_addresses)
    elif service.cluster.endpoints:
        host = service.cluster.endpoints[0].host
    else:
        remedy = "Set `service.address`, or the host's `external_ips` or `internal_ips_policy`."
        raise StackwireError("the host cluster has no external address for a node port", remedy)
    return L4Endpoint(host=host, port=number, visibility=when_known(visibility_of, host))
