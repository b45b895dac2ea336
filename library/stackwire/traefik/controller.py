"""stackwire.traefik.controller"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

import stackwire
from stackwire import Composite, Invalid, Parts, Unit
from stackwire.k8s import ExposableWorkload, IngressController, Manifests, Service
from stackwire.k8s.args.container import Resources
from stackwire.k8s.args.pod import Scheduling
from stackwire.k8s.args.strings import PortName
from stackwire.k8s.rbac import ServiceAccountUnit
from stackwire.k8s.workload import WorkloadUnit
from stackwire.kit import (
    MANIFEST_FILES,
    Annotations,
    DnsLabel,
    Image,
    Labels,
    PlacedInputs,
    object_name_faults,
    placement_faults,
)
from stackwire.net import Host, L3Endpoint, PortNumber

# MERGED stackwire.traefik.pods: Traefik's pods: what they may do, and how they are started.


if TYPE_CHECKING:
    pass

_PUBLIC_PORTS = {"web": 80, "websecure": 443}
CONTAINER_PORTS = {"web": 8000, "websecure": 8443}
_HEALTH_ENTRY_POINT = "traefik"
"""The entry point that answers probes. It is not exposed."""
CLASS_LABEL = "stackwire/controller"
NAMESPACE_LABEL = "stackwire/controller-namespace"
"""By these two it finds its own GatewayClass, among those of other Traefiks."""
_HEALTH_PORT = 8080
_FIRST_EXTRA_PORT = 9000
_READ = ["get", "list", "watch"]
_GATEWAY_KINDS = [
    *("gatewayclasses", "gateways", "backendtlspolicies"),
    *("httproutes", "grpcroutes", "tlsroutes"),
]
_GATEWAY_API = "gateway.networking.k8s.io"
_RBAC_RULES = [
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


def _proxy_args(name: str, args: ControllerArgs) -> dict[str, Any]:
    """Return the args of the `k8s.workload` that runs it."""
    outer = _PUBLIC_PORTS | args.entry_points
    further = enumerate(args.entry_points, start=_FIRST_EXTRA_PORT)
    inner = CONTAINER_PORTS | {entry: port for port, entry in further}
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
        f"--entrypoints.{_HEALTH_ENTRY_POINT}.address=:{_HEALTH_PORT}",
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
    flags += [f"--entrypoints.{entry}.asdefault=true" for entry in CONTAINER_PORTS]
    if args.expose == "load-balancer":
        status = "--providers.kubernetesgateway.statusaddress.service"
        flags += [f"{status}.name={name}", f"{status}.namespace={namespace}"]
    if args.redirect_to_https:
        redirect = "--entrypoints.web.http.redirections.entrypoint"
        flags += [f"{redirect}.to=:{_PUBLIC_PORTS['websecure']}", f"{redirect}.scheme=https"]
    return flags


class ControllerArgs(stackwire.Args):
    image: Image = "traefik:v3.7.1"
    """Traefik 3.7 or later."""
    expose: Literal["load-balancer", "nodes"] = "load-balancer"
    """Through a LoadBalancer service, or on the ports 80 and 443 of every worker, for a cluster
    that has no load balancers.
    """
    addresses: list[Host] = []
    """At which clients reach it. By default, those of the load balancer or of the workers."""
    replicas: Annotated[int, Field(gt=0, le=1000)] | None = None
    """Behind a load balancer. By default 2."""
    local_traffic: bool = False
    """Have the load balancer send only to nodes that run it, and so keep clients' addresses."""
    redirect_to_https: bool = False
    """Answer all plain HTTP with a redirect."""
    entry_points: dict[PortName, PortNumber] = {}
    """Further TCP ports, by name, for `k8s.tcp-route`."""
    flags: list[str] = []
    """Further flags of Traefik's own, such as the one that turns its access log on."""
    crds: Literal["release", "existing"] | list[Path] = "release"
    """Where the Gateway API's and Traefik's CRDs come from: their makers' pinned releases, or files
    and folders. Those that the cluster has from elsewhere are left alone. All outlast a destroy.
    """
    resources: Resources = Resources.model_validate({"requests": {"cpu": "50m", "memory": "96Mi"}})
    """Of each pod."""
    scheduling: Scheduling = Scheduling()
    """Where its pods run."""
    service_annotations: Annotations = {}
    """For its service, and so for a cloud's load balancer."""
    namespace: DnsLabel | None = None
    """An existing namespace, if none is wired. By default, the cluster's."""
    labels: Labels = {}
    """For all its objects but the CRDs."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.replicas and self.expose == "nodes":
            raise Invalid("every worker runs one pod", "Remove this.", ("replicas",))
        if self.local_traffic and self.expose == "nodes":
            raise Invalid("there is no load balancer", "Remove this.", ("local_traffic",))
        if self.crds == []:
            raise Invalid("no file is named", "Name some, or write `existing`.", ("crds",))
        taken = [*_PUBLIC_PORTS, _HEALTH_ENTRY_POINT, *_PUBLIC_PORTS.values()]
        for name, port in self.entry_points.items():
            if name in taken or port in taken:
                remedy = "Choose another name or port."
                raise Invalid("it has such an entry point already", remedy, ("entry_points", name))
            taken.append(port)
        return self


class CrdFilesStep(
    Unit,
    type="traefik.controller.crds",
    program="stackwire_units.traefik.controller:crds_from_files",
):
    """The CRDs, from files."""

    class Args(stackwire.Args):
        files: Annotated[list[Path], MANIFEST_FILES] = []

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        crds: Manifests


class ReleasedCrdsStep(
    CrdFilesStep,
    type="traefik.controller.released-crds",
    program="stackwire_units.traefik.controller:released_crds",
    tools=["traefik-crds"],
):
    """The CRDs, from their makers."""


class ClassesStep(
    Unit, type="traefik.controller.gateway", program="stackwire_units.traefik.controller:gateway"
):
    """Its classes and its gateway."""

    class Args(stackwire.Args):
        addresses: list[Host]
        entry_points: dict[str, PortNumber]
        labels: Labels

    class Inputs(stackwire.Inputs):
        workload: ExposableWorkload
        service: Service

    class Outputs(stackwire.Outputs):
        gateway: IngressController
        addresses: list[L3Endpoint]

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        return {"addresses": args.addresses, "entry_points": args.entry_points}


class ControllerUnit(Composite, type="traefik.controller", category="Traffic and TLS"):
    """Traefik, with its CRDs, its rights, its classes and a gateway.

    Wire it to a route's `gateway`. The route then needs no `routing_apis` and no `after`, and an
    isolated namespace admits just these pods.
    """

    class Args(ControllerArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        gateway: IngressController
        """It also has the ingress class."""
        addresses: list[L3Endpoint]
        service: Service

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from placement_faults(args, inputs)
        yield from object_name_faults("Service", instance_id, None)

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        place: dict[str, Any] = dict(inputs)
        shared = {"name": parts.id, "namespace": args.namespace, "labels": args.labels}
        step = ReleasedCrdsStep if args.crds == "release" else CrdFilesStep
        files = args.crds if isinstance(args.crds, list) else []
        crds = parts.add("crds", step, step.Args(files=files), step.Inputs(**place)).crds
        account = parts.add(
            "account",
            ServiceAccountUnit,
            ServiceAccountUnit.Args.model_validate(shared | {"cluster_rules": _RBAC_RULES}),
            ServiceAccountUnit.Inputs(**place),
        ).account
        proxy = parts.add(
            "proxy",
            WorkloadUnit,
            WorkloadUnit.Args.model_validate(shared | _proxy_args(parts.id, args)),
            WorkloadUnit.Inputs(
                cluster=inputs.cluster, namespace=inputs.namespace, account=account, after=[crds]
            ),
        )
        assert proxy.service
        front = parts.add(
            "gateway",
            ClassesStep,
            ClassesStep.Args(
                addresses=args.addresses, entry_points=args.entry_points, labels=args.labels
            ),
            ClassesStep.Inputs(workload=proxy.workload, service=proxy.service),
        )
        return cls.Outputs(gateway=front.gateway, addresses=front.addresses, service=proxy.service)
