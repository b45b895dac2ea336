"""Traefik's pods: what they may do, and how they are started."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stackwire.traefik.controller import ControllerArgs

OUTER_PORTS = {"web": 80, "websecure": 443}
INNER_PORTS = {"web": 8000, "websecure": 8443}
HEALTH = "traefik"
"""The entry point that answers probes. It is not exposed."""
CLASS_LABEL = "stackwire/controller"
NAMESPACE_LABEL = "stackwire/controller-namespace"
"""By these two it finds its own GatewayClass, among those of other Traefiks."""
_HEALTH_PORT = 8080
_FIRST_FURTHER_PORT = 9000
_READ = ["get", "list", "watch"]
_GATEWAY_KINDS = [
    *("gatewayclasses", "gateways", "backendtlspolicies"),
    *("httproutes", "grpcroutes", "tlsroutes"),
]
_GATEWAY_API = "gateway.networking.k8s.io"
RIGHTS = [
    {"verbs": _READ, "resources": ["services", "secrets", "configmaps", "nodes", "namespaces"]},
    {"verbs": ["get"], "resources": ["pods"]},
    {"verbs": _READ, "groups": ["discovery.k8s.io"], "resources": ["endpointslices"]},
    {"verbs": _READ, "groups": ["networking.k8s.io"], "resources": ["ingresses", "ingressclasses"]},
    {"verbs": ["update"], "groups": ["networking.k8s.io"], "resources": ["ingresses/status"]},
    {"verbs": _READ, "groups": ["traefik.io"], "resources": ["*"]},
    {"verbs": _READ, "groups": [_GATEWAY_API], "resources": [*_GATEWAY_KINDS, "referencegrants"]},
    {
        "verbs": ["update"],
        "groups": [_GATEWAY_API],
        "resources": [f"{kind}/status" for kind in _GATEWAY_KINDS],
    },
]


def class_name(namespace: str, name: str) -> str:
    """Return the name of a controller's classes, which lie in no namespace."""
    return f"{namespace}-{name}"


def workload_args(name: str, args: ControllerArgs) -> dict[str, Any]:
    """Return the args of the `k8s.workload` that runs it."""
    outer = OUTER_PORTS | args.entry_points
    further = enumerate(args.entry_points, start=_FIRST_FURTHER_PORT)
    inner = INNER_PORTS | {entry: port for port, entry in further}
    health = {"path": "/ping", "port": _HEALTH_PORT, "period": 2}
    service = {
        "ports": {entry: f"{port}:{entry}" for entry, port in outer.items()},
        "annotations": args.service_annotations,
    }
    basics = {
        "image": args.image,
        "command": ["traefik"],
        "args": [*_flags(name, args, inner), *args.flags],
        "env": {"NAMESPACE": {"field": "metadata.namespace"}},
        "ports": inner,
        "probes": {"readiness": health, "liveness": health | {"period": 10}},
        "pre_stop": [],  # Traefik has a pause of its own, among its flags.
        "resources": args.resources,
        "scheduling": args.scheduling,
        "pod_security": {"user": 65532, "group": 65532, "non_root": True},
        "security": {"read_only_root": True, "drop_capabilities": ["ALL"]},
    }
    if args.expose == "nodes":
        ports = [{"name": entry, "hostPort": port} for entry, port in outer.items()]
        patch = {"spec": {"template": {"spec": {"containers": [{"name": name, "ports": ports}]}}}}
        return basics | {"kind": "DaemonSet", "service": service, "patch": patch}
    return basics | {
        "replicas": args.replicas or 2,
        "disruption_budget": {"max_unavailable": 1},
        "service": service
        | {"type": "LoadBalancer", "wait": not args.addresses, "local_traffic": args.local_traffic},
    }


def _flags(name: str, args: ControllerArgs, ports: dict[str, int]) -> list[str]:
    namespace = "$(NAMESPACE)"
    flags = [
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--ping",
        f"--entrypoints.{HEALTH}.address=:{_HEALTH_PORT}",
        "--providers.providersthrottleduration=100ms",
        "--providers.kubernetescrd",
        f"--providers.kubernetesingress.ingressclass={class_name(namespace, name)}",
        f"--providers.kubernetesingress.ingressendpoint.publishedservice={namespace}/{name}",
        "--providers.kubernetesgateway.labelselector="
        f"{CLASS_LABEL}={name},{NAMESPACE_LABEL}={namespace}",
    ]
    for entry, port in ports.items():
        flags.append(f"--entrypoints.{entry}.address=:{port}")
        # A pod that is told to stop goes on serving until the nodes have stopped sending to it.
        flags.append(f"--entrypoints.{entry}.transport.lifecycle.requestacceptgracetimeout=3s")
    flags += [f"--entrypoints.{entry}.asdefault=true" for entry in INNER_PORTS]
    if args.expose == "load-balancer":
        status = "--providers.kubernetesgateway.statusaddress.service"
        flags += [f"{status}.name={name}", f"{status}.namespace={namespace}"]
    if args.redirect_to_https:
        redirect = "--entrypoints.web.http.redirections.entrypoint"
        flags += [f"{redirect}.to=:{OUTER_PORTS['websecure']}", f"{redirect}.scheme=https"]
    return flags
