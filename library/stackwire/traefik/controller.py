"""The `traefik.controller` composite, its child units, and the settings of Traefik's pods."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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

_PUBLIC_PORTS = {"web": 80, "websecure": 443}
CONTAINER_PORTS = {"web": 8000, "websecure": 8443}
_HEALTH_ENTRY_POINT = "traefik"
"""The name of the Traefik entry point that serves health probes. The Service does not expose it."""
CLASS_LABEL = "stackwire/controller"
NAMESPACE_LABEL = "stackwire/controller-namespace"
"""Traefik selects its own GatewayClass by this label and `CLASS_LABEL`, so that several controllers
can share a cluster.
"""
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
    """Return the name of a controller's IngressClass and GatewayClass, which must be unique in the
    cluster.
    """
    return f"{namespace}-{name}"


class ControllerArgs(stackwire.Args):
    image: Image = "traefik:v3.7.1"
    """The Traefik image. It must be version 3.7 or later."""
    expose: Literal["load-balancer", "nodes"] = "load-balancer"
    """How clients reach Traefik: through a LoadBalancer Service, or on ports 80 and 443 of every
    worker node. Use `nodes` in a cluster that has no load balancers.
    """
    addresses: list[Host] = []
    """The addresses at which clients reach Traefik. By default, the addresses of the load balancer
    or of the worker nodes.
    """
    replicas: Annotated[int, Field(gt=0, le=1000)] | None = None
    """The number of Traefik pods behind the load balancer. By default, 2."""
    local_traffic: bool = False
    """Make the load balancer send traffic only to nodes that run Traefik, which preserves client IP
    addresses.
    """
    redirect_to_https: bool = False
    """Redirect all plain HTTP requests to HTTPS."""
    entry_points: dict[PortName, PortNumber] = {}
    """Additional TCP ports, by entry point name, for use by `k8s.tcp-route`."""
    flags: list[str] = []
    """Additional command-line flags for Traefik, such as the flag that enables its access log."""
    crds: Literal["release", "existing"] | list[Path] = "release"
    """Where the Gateway API and Traefik CRDs come from: `release` for pinned upstream releases,
    `existing` to install none, or a list of files and folders. CRDs that something else installed
    are not changed. Destroying the instance deletes no CRDs.
    """
    resources: Resources = Resources.model_validate({"requests": {"cpu": "50m", "memory": "96Mi"}})
    """The resource requests and limits of each Traefik pod."""
    scheduling: Scheduling = Scheduling()
    """Which nodes the Traefik pods may run on."""
    service_annotations: Annotations = {}
    """Annotations for Traefik's Service, for example to configure a cloud load balancer."""
    namespace: DnsLabel | None = None
    """An existing namespace to use if no namespace is wired. By default, the cluster's default
    namespace.
    """
    labels: Labels = {}
    """Labels for all objects of the instance, except the CRDs."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.replicas and self.expose == "nodes":
            raise Invalid(
                "`replicas` does not apply to `expose: nodes`, where every worker runs one pod",
                "Remove `replicas`.",
                ("replicas",),
            )
        if self.local_traffic and self.expose == "nodes":
            raise Invalid(
                "`local_traffic` does not apply to `expose: nodes`, which has no load balancer",
                "Remove `local_traffic`.",
                ("local_traffic",),
            )
        if self.crds == []:
            raise Invalid(
                "`crds` is an empty list",
                "List CRD files, or write `existing` or `release`.",
                ("crds",),
            )
        taken = [*_PUBLIC_PORTS, _HEALTH_ENTRY_POINT, *_PUBLIC_PORTS.values()]
        for name, port in self.entry_points.items():
            if name in taken or port in taken:
                remedy = "Choose another name or port."
                raise Invalid(
                    f"Traefik already has an entry point with the name '{name}' or the port {port}",
                    remedy,
                    ("entry_points", name),
                )
            taken.append(port)
        return self


class CrdFilesStep(
    Unit,
    type="traefik.controller.crds",
    program="stackwire_units.traefik.controller:crds_from_files",
):
    """Installs the CRDs that Traefik needs, from local files."""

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
    """Installs the CRDs that Traefik needs, from the pinned upstream releases."""


class ClassesStep(
    Unit, type="traefik.controller.gateway", program="stackwire_units.traefik.controller:gateway"
):
    """The IngressClass, GatewayClass and Gateway of a Traefik controller."""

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


class ControllerUnit(
    Composite,
    type="traefik.controller",
    category="Traffic and TLS",
    role="route",
    icon=("⋔", "teal"),
):
    """The Traefik proxy, with its CRDs, RBAC rules, IngressClass, GatewayClass and Gateway.

    Wire it to a route's `gateway` input. The route then needs no `routing_apis` and no `after`, and
    an isolated namespace allows route traffic only from these Traefik pods.
    """

    class Args(ControllerArgs):
        pass

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        gateway: IngressController
        """The gateway to wire to routes. It also carries the name of the IngressClass."""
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
        classes = parts.add(
            "gateway",
            ClassesStep,
            ClassesStep.Args(
                addresses=args.addresses, entry_points=args.entry_points, labels=args.labels
            ),
            ClassesStep.Inputs(workload=proxy.workload, service=proxy.service),
        )
        return cls.Outputs(
            gateway=classes.gateway, addresses=classes.addresses, service=proxy.service
        )


def _proxy_args(name: str, args: ControllerArgs) -> dict[str, Any]:
    """Return the args of the `k8s.workload` that runs Traefik."""
    public_ports = _PUBLIC_PORTS | args.entry_points
    extra_ports = enumerate(args.entry_points, start=_FIRST_EXTRA_PORT)
    container_ports = CONTAINER_PORTS | {entry: port for port, entry in extra_ports}
    health = {"path": "/ping", "port": _HEALTH_PORT, "period": 2}
    service = {
        "ports": {entry: f"{port}:{entry}" for entry, port in public_ports.items()},
        "annotations": args.service_annotations,
    }
    common = {
        "image": args.image,
        "command": ["traefik"],
        "args": [*_flags(name, args, container_ports), *args.flags],
        "env": {"NAMESPACE": {"field": "metadata.namespace"}},
        "ports": container_ports,
        "probes": {"readiness": health, "liveness": health | {"period": 10}},
        "pre_stop": [],  # Traefik delays its own shutdown: see `_flags`.
        "resources": args.resources,
        "scheduling": args.scheduling,
        "pod_security": {"user": 65532, "group": 65532, "non_root": True},
        "security": {"read_only_root": True, "drop_capabilities": ["ALL"]},
    }
    if args.expose == "nodes":
        ports = [{"name": entry, "hostPort": port} for entry, port in public_ports.items()]
        patch = {"spec": {"template": {"spec": {"containers": [{"name": name, "ports": ports}]}}}}
        return common | {"kind": "DaemonSet", "service": service, "patch": patch}
    return common | {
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
        # A terminating pod keeps serving until the nodes have stopped sending traffic to it.
        flags.append(f"--entrypoints.{entry}.transport.lifecycle.requestacceptgracetimeout=3s")
    flags += [f"--entrypoints.{entry}.asdefault=true" for entry in CONTAINER_PORTS]
    if args.expose == "load-balancer":
        status = "--providers.kubernetesgateway.statusaddress.service"
        flags += [f"{status}.name={name}", f"{status}.namespace={namespace}"]
    if args.redirect_to_https:
        redirect = "--entrypoints.web.http.redirections.entrypoint"
        flags += [f"{redirect}.to=:{_PUBLIC_PORTS['websecure']}", f"{redirect}.scheme=https"]
    return flags
