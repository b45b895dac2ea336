"""The programs of the child units of `k8s.hosted-cluster`."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from ipaddress import ip_network
from typing import Any

import pulumi

from stackwire import Context, Late, Secret, StackwireError, when_known
from stackwire.k8s import (
    ContainerPort,
    Deployment,
    LoadBalancerSettings,
    PortMapping,
    SecretObject,
    Service,
    ServiceSettings,
)
from stackwire.k8s.hosted_cluster import (
    API_PORT,
    CONTROL_PLANE_LABEL,
    VERSION_LABEL,
    Access,
    ApiService,
    ClusterStep,
    KeysStep,
    ServiceStep,
    etcd_name,
)
from stackwire.kit import MarkedArgs
from stackwire.net import L4Endpoint, visibility_of
from stackwire_units.k8s.control_plane import await_cluster, publish_cluster, refuse_version_skip
from stackwire_units.k8s.service import make_service
from stackwire_units.kit import (
    Api,
    KeyPair,
    Kubeconfig,
    Objects,
    Placement,
    Subject,
    certificate_expiry,
    key_pair,
    performed,
    private_key,
    public_key,
    secret_checksum,
    secret_manifest,
)

_AUTHORITY_DAYS = 3650
_CLUSTER_IP_REMEDY = (
    "A ClusterIP Service is reachable only from inside the host cluster. From outside, set "
    "`service.type` to NodePort or LoadBalancer, or set the host cluster's `quirks.inside_proxy`."
)
_EXTERNAL_ADDRESS_REMEDY = (
    "Check that this address leads to the host cluster's Service, or raise `patience`."
)


def service(ctx: Context[ServiceStep]) -> ServiceStep.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    if not place.cluster.quirks.runs_pods:
        cause = "the host cluster runs no pods, so it cannot run a hosted control plane"
        raise StackwireError(
            cause,
            "Wire a cluster that has nodes. The sandbox has a node when it is started as root on "
            "Linux.",
        )
    settings = _service_settings(args)
    objects = Objects(ctx, place.cluster, settings)
    _refuse_unsafe_changes(objects.api, place.namespace, args)

    control_plane_pods = Deployment(
        **place.located(args.name),
        selector={CONTROL_PLANE_LABEL: args.name},
        ports={"api": ContainerPort(port=API_PORT)},
    )
    service, _ = make_service(objects, settings, [control_plane_pods], args.name)
    endpoint = _api_endpoint(args.service, service)
    ctx.status("name", service.name)
    ctx.status("namespace", service.namespace)
    ctx.status("port", endpoint.port)
    ctx.status("address", endpoint.host)
    return ServiceStep.Outputs(service=service, endpoint=endpoint)


def keys(ctx: Context[KeysStep]) -> KeysStep.Outputs:
    args = ctx.args
    service = ctx.inputs.service
    objects = Objects(ctx, service.cluster, MarkedArgs(labels=args.labels))
    place = Placement.of(service)

    def authority(name: str) -> KeyPair:
        return key_pair(ctx, name, Subject(name, is_authority=True), _AUTHORITY_DAYS)

    def signed(signer: KeyPair, name: str, **subject: Any) -> KeyPair:
        return key_pair(ctx, name, Subject(name, **subject), args.certificate_days, signer)

    def stored(name: str, files: Mapping[str, Any]) -> SecretObject:
        content: dict[str, Late[bytes]] = {key: _as_bytes(text) for key, text in files.items()}
        objects.apply(secret_manifest(place.namespace, name, content))
        return SecretObject(
            **place.located(name), keys=list(files), checksum=secret_checksum(ctx, content)
        )

    # etcd has its own CA. Otherwise any client certificate of the hosted cluster could read etcd
    # directly. The private keys of both CAs are stored only in the state.
    ca = authority("kubernetes")
    etcd_ca = authority("etcd")
    etcd = signed(etcd_ca, "etcd-server", hosts=[etcd_name(args.name)])
    etcd_client = signed(etcd_ca, "etcd-client")
    admin = signed(ca, "stackwire-admin", groups=["system:masters"])
    unknown: Any = pulumi.Output.from_input(pulumi.output.UNKNOWN)
    hosts = _certificate_hosts(ctx)
    address = ctx.inputs.endpoint.address
    server = signed(ca, "kube-apiserver", hosts=hosts) if hosts else None
    files = {
        "ca.crt": ca.certificate,
        "server.crt": server.certificate if server else unknown,
        "server.key": private_key(ctx, "kube-apiserver"),
        "service-account.key": private_key(ctx, "service-account"),
        "service-account.pub": public_key(private_key(ctx, "service-account")),
        "etcd-ca.crt": etcd_ca.certificate,
        "etcd-client.crt": etcd_client.certificate,
        "etcd-client.key": etcd_client.key,
    }
    for client in ("controller-manager", "scheduler"):
        user = signed(ca, f"system:kube-{client}")
        files[f"{client}.conf"] = _kubeconfig(args.name, f"127.0.0.1:{API_PORT}", ca, user)
    ctx.status("expires", f"{certificate_expiry(admin.certificate):%Y-%m-%d}")
    proxy = place.cluster.quirks.inside_proxy
    return KeysStep.Outputs(
        control_plane=stored(f"{args.name}-keys", files),
        etcd=stored(
            f"{etcd_name(args.name)}-keys",
            {"ca.crt": etcd_ca.certificate, "server.crt": etcd.certificate, "server.key": etcd.key},
        ),
        access=Access(
            kubeconfig=_kubeconfig(args.name, address, ca, admin, proxy)
            if isinstance(address, str)
            else unknown
        ),
    )


def cluster(ctx: Context[ClusterStep]) -> ClusterStep.Outputs:
    args = ctx.args
    endpoint = ctx.inputs.endpoint
    kubeconfig = when_known(Secret.reveal, ctx.inputs.access.kubeconfig)
    remedy = (
        _CLUSTER_IP_REMEDY
        if args.service.type == "ClusterIP" and not args.service.address
        else _EXTERNAL_ADDRESS_REMEDY
    )
    uid = performed(ctx, lambda: await_cluster(ctx, str(kubeconfig), args.patience, remedy))
    quirks = args.quirks.model_copy(update={"runs_pods": False})
    cluster = publish_cluster(
        ctx, args, kubeconfig, uid=uid, api_endpoints=[endpoint], quirks=quirks
    )
    return ClusterStep.Outputs(cluster=cluster, api_endpoints=[endpoint])


def _refuse_unsafe_changes(api: Api, namespace: str, args: ServiceStep.Args) -> None:
    """Raise for a change of version or service range that would break the hosted cluster's data.

    The Service is the first child to run, so nothing has changed yet when this raises.
    """
    if running := api.get(api.path("apps/v1", "Deployment", namespace, args.name)):
        refuse_version_skip(running["metadata"].get("labels", {}).get(VERSION_LABEL), args.version)
        found = re.search(r"--service-cluster-ip-range=([\d./]+)", json.dumps(running["spec"]))
        if found and found[1] != args.service_range:
            raise StackwireError(
                f"`service_range` cannot change from {found[1]} after the cluster is created",
                f"Set `service_range` back to {found[1]}.",
            )
    if etcd := api.get(api.path("apps/v1", "StatefulSet", namespace, etcd_name(args.name))):
        tag = etcd["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]
        old, new = (re.match(r"v?3\.(\d+)\.", version) for version in (tag, args.etcd_version))
        has_run = etcd.get("status", {}).get("readyReplicas")
        if has_run and old and new and int(new[1]) - int(old[1]) not in (0, 1):
            cause = f"etcd cannot go from {tag} to {args.etcd_version}"
            raise StackwireError(
                cause,
                "Set `etcd_version` to the same or the next minor version. etcd cannot be "
                "downgraded.",
            )


def _service_settings(args: ServiceStep.Args) -> ServiceSettings:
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


def _api_endpoint(wanted: ApiService, service: Service) -> L4Endpoint:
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
        remedy = (
            "Set `service.address`, or set the host cluster's `external_ips` or "
            "`internal_ips_policy`."
        )
        raise StackwireError("the host cluster has no external address for a node port", remedy)
    return L4Endpoint(host=host, port=number, visibility=when_known(visibility_of, host))


def _certificate_hosts(ctx: Context[KeysStep]) -> list[str] | None:
    """Return the host names and addresses for the API server's certificate.

    Returns None in a preview, while the Service has no address yet.
    """
    service = ctx.inputs.service
    in_host = [
        service.cluster_ip,
        service.name,
        f"{service.name}.{service.namespace}.svc",
        service.dns_name,
    ]
    in_hosted = [str(ip_network(ctx.args.service_range)[1]), "kubernetes.default.svc"]
    hosts = [
        ctx.inputs.endpoint.host,
        *ctx.args.hosts,
        *in_host,
        *in_hosted,
        "127.0.0.1",
        "localhost",
    ]
    known = [host for host in hosts if isinstance(host, str)]
    return list(dict.fromkeys(known)) if len(known) == len(hosts) else None


def _kubeconfig(
    name: str, address: str, ca: KeyPair, user: KeyPair, proxy: str | None = None
) -> Secret:
    def encoded(text: str) -> str:
        return b64encode(text.encode()).decode()

    cluster = {
        "server": f"https://{address}",
        "certificate-authority-data": encoded(ca.certificate),
    }
    credentials = {
        "client-certificate-data": encoded(user.certificate),
        "client-key-data": encoded(user.key.reveal()),
    }
    return Secret(
        Kubeconfig(
            name, "default", cluster | ({"proxy-url": proxy} if proxy else {}), credentials
        ).text()
    )


def _as_bytes(text: Any) -> Any:
    text = text.reveal() if isinstance(text, Secret) else text
    return text.encode() if isinstance(text, str) else text
