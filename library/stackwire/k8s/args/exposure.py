"""The settings of Services and routes, and the rules that choose their ports.

A workload can also take these settings inline. Programs resolve ports from entities, and `check`
resolves them from the graph file.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

import stackwire
from stackwire import UNKNOWN, Duration, Invalid, Late, Model, suggest
from stackwire.dns import Zone
from stackwire.k8s.args.locations import Foresee
from stackwire.k8s.args.strings import PortName, RouteHost, UrlPath
from stackwire.k8s.entities import (
    ContainerPort,
    Gateway,
    Middleware,
    SecretObject,
    ServicePort,
    ServiceType,
    TlsIssuer,
    is_named,
)
from stackwire.kit import DnsLabel, DnsName, IpAddress, IpRange, LabelKey, Labels, ObjectArgs
from stackwire.net import PortNumber
from stackwire.net.endpoints import Protocol

MAIN_BACKEND = "service"
_HTTP_ROUTE_MAX_ITEMS = 16
ServicePorts = Mapping[str, ServicePort]
PORT_ARGS = ("ports", "containers", "init_containers")
"""The args that define ports. `foresee` returns them, so that each is `UNKNOWN` while it uses a var
that has no value.
"""


class PortMapping(Model):
    """A Service port and the container port that it forwards to.

    `80` is short for `{port: 80}`, `http` for `{target: http}`, and `80:http` for both.
    """

    port: PortNumber | None = None
    """The Service's port number. By default, the number of the target port."""
    target: PortNumber | PortName | None = None
    """The container port to forward to. By default the port with this entry's name, else the
    workload's only port, else the port with the same number.
    """
    protocol: Protocol | None = None
    """The transport protocol. By default, the protocol of the target port."""
    node_port: PortNumber | None = None
    """The port to open on every node. By default, the cluster picks a port."""
    app_protocol: str | None = None
    """The application protocol, as a hint for proxies. It is set automatically for a gRPC port."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str | int):
            return value
        match = re.fullmatch(r"(?:([0-9]{1,9})(?::|$|(?=/)))?([-\w]*)(?:/(tcp|udp))?", str(value))
        if not match or not (match[1] or match[2]):
            raise Invalid(
                f"{value!r} is not a port mapping", "Write 80, http, 80:http, 80:8080 or 53/udp."
            )
        target = int(match[2]) if re.fullmatch(r"[0-9]{1,9}", match[2]) else match[2]
        return {"port": match[1] and int(match[1]), "target": target or None, "protocol": match[3]}


def _ports_as_map(ports: Any) -> Any:
    if not isinstance(ports, list):
        return ports
    if len(ports) > 1:
        raise Invalid(
            "a Service with several ports needs a name for each port",
            "Write `ports` as a map: {http: 80, https: 443}.",
        )
    return {"0": ports[0]} if ports else {}


class LoadBalancerSettings(Model):
    ip: IpAddress | None = None
    """A fixed IP address for the load balancer, if its controller supports that."""
    port: PortNumber | None = None
    """The load balancer's port. It replaces the number of the Service's first port."""
    source_ranges: list[IpRange] = []
    """The address ranges that may connect to the load balancer."""
    controller: LabelKey | None = None
    """The load balancer class, for a cluster that has several load balancer controllers."""
    node_ports: bool = True
    """Whether the Service also gets node ports."""


class ServiceSettings(ObjectArgs):
    type: ServiceType | None = None
    """The Service type. By default, ClusterIP."""
    external: bool = False
    """Expose the Service outside the cluster, with the type in the cluster's
    `quirks.external_service_type`.
    """
    ports: Annotated[
        dict[DnsLabel, PortMapping] | list[PortMapping], BeforeValidator(_ports_as_map)
    ] = {}
    """The Service's ports by name, or a list with one unnamed port. By default, all ports of the
    workload.
    """
    headless: bool = False
    """Give the Service no cluster IP, so that its DNS name resolves to its pods."""
    publish_not_ready: bool = False
    """Include pods that are not ready in the Service's endpoints."""
    load_balancer: LoadBalancerSettings = LoadBalancerSettings()
    """Settings that apply when the Service's type is LoadBalancer."""
    external_ips: list[Late[IpAddress]] | Literal["cluster"] = []
    """IP addresses at which nodes accept the Service's traffic. `cluster` means the cluster's
    external addresses.
    """
    local_traffic: bool = False
    """Send external traffic only to pods on the node where it arrives, which preserves the client's
    IP address.
    """
    sticky: bool = False
    """Send all connections from one client IP address to the same pod."""
    sticky_for: Annotated[Duration, Field(gt=0, le=86400)] | None = None
    """How long a `sticky` Service keeps a client on the same pod. By default, 3h."""
    node_local: bool = False
    """Send traffic from inside the cluster only to pods on the caller's node."""
    traffic_distribution: Literal["PreferClose", "PreferSameZone", "PreferSameNode"] | None = None
    """Which pods the Service prefers, by their distance from the caller."""
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = None
    """Whether the Service gets both an IPv4 and an IPv6 address."""
    ip_families: list[Literal["IPv4", "IPv6"]] = []
    """The Service's IP families, in order. By default, the cluster's IP families."""
    cluster_ip: IpAddress | None = None
    """A fixed cluster IP for the Service. By default, the cluster picks an address."""
    serving_certificate: DnsName | None = None
    """The name of a Secret in which OpenShift stores a certificate for this Service."""
    selector: Labels = {}
    """The labels of the pods to select. By default, the workload's selector."""
    paused: bool = False
    """Make the Service select no pods. The Service keeps its addresses and ports."""
    wait: bool = True
    """Whether to wait for a LoadBalancer's address. If false, the address is missing from the
    `endpoints` output.
    """
    patience: Duration = 120
    """How long to wait for a LoadBalancer's address while a controller is provisioning it."""

    @property
    def port_map(self) -> dict[str, PortMapping]:
        assert isinstance(self.ports, dict)
        return self.ports

    @model_validator(mode="after")
    def _check_fields_match_type(self) -> Self:
        is_exposed = self.external or self.type in ("NodePort", "LoadBalancer")
        if self.external and self.type == "ClusterIP":
            raise Invalid(
                "a ClusterIP Service cannot be external",
                "Remove `external` or `type`.",
                ("external",),
            )
        if self.headless and is_exposed:
            raise Invalid(
                "a headless Service cannot be reached from outside the cluster",
                "Remove `headless`, or remove `external` and `type`.",
                ("headless",),
            )
        if self.headless and self.cluster_ip:
            raise Invalid(
                "a headless Service cannot have a `cluster_ip`",
                "Remove `headless` or `cluster_ip`.",
                ("cluster_ip",),
            )
        if self.sticky_for and not self.sticky:
            raise Invalid(
                "`sticky_for` applies only to a sticky Service",
                "Set `sticky: true`.",
                ("sticky_for",),
            )
        if self.local_traffic and not (is_exposed or self.external_ips):
            raise Invalid(
                "`local_traffic` applies only to a Service that is exposed outside the cluster",
                "Remove `local_traffic`, or set `external`, `type` or `external_ips`.",
                ("local_traffic",),
            )
        is_load_balancer = self.type == "LoadBalancer" or (self.external and not self.type)
        if self.load_balancer != LoadBalancerSettings() and not is_load_balancer:
            raise Invalid(
                "`load_balancer` applies only to a Service of the type LoadBalancer",
                "Set `type: LoadBalancer`.",
                ("load_balancer",),
            )
        for name, mapping in self.port_map.items():
            if mapping.node_port and not is_exposed:
                raise Invalid(
                    "a ClusterIP Service has no node ports",
                    "Set `type: NodePort`, or remove `node_port`.",
                    ("ports", name),
                )
        return self


def _backends_as_weights(to: Any) -> Any:
    return {to: 1} if isinstance(to, str) else to


class PathTarget(Model):
    """The backends of one URL path of a route. A plain name is short for `{to: NAME}`."""

    to: Annotated[
        dict[str, Annotated[int, Field(ge=0, le=256)]] | str, BeforeValidator(_backends_as_weights)
    ] = {MAIN_BACKEND: 1}
    """Where the path's requests go: `service`, the name of a wired backend, or several names with
    weights, such as `{service: 9, canary: 1}`.
    """
    port: PortNumber | DnsLabel | None = None
    """The port of the backend Services. By default, the route's `port`."""
    type: Literal["Prefix", "Exact", "ImplementationSpecific"] = "Prefix"
    """How request paths are matched against this path."""

    @property
    def weights(self) -> dict[str, int]:
        assert isinstance(self.to, dict)
        return self.to

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"to": value} if isinstance(value, str) else value


class RouteSettings(ObjectArgs):
    hosts: list[RouteHost] = []
    """The host names to route. A name may start with `*.`. By default, the route matches any host.
    """
    path: UrlPath = "/"
    """The URL path prefix whose requests go to the Service."""
    paths: dict[UrlPath, PathTarget] = {}
    """Several URL paths, each with its own backends. Use this instead of `path`."""
    port: PortNumber | DnsLabel | None = None
    """The Service's port, by name or number. Required only if the Service has several TCP ports."""
    via: Literal["gateway", "openshift", "ingress"] | None = None
    """The API that implements the route. By default the Gateway API if a gateway is wired, else an
    OpenShift Route if the cluster supports those, else an Ingress.
    """
    ingress_class: DnsName | None = None
    """The IngressClass, if the route is an Ingress. By default, the cluster's default class."""
    tls: Literal["terminate", "passthrough", "none"] | None = None
    """How the route handles TLS. By default `terminate` if an issuer or a certificate is wired, or
    `tls_secret` is set.
    """
    tls_secret: DnsName | None = None
    """The name of the TLS Secret: an existing Secret, or the Secret that the wired issuer creates
    (by default `NAME-tls`).
    """
    patience: Duration = 30
    """How long to wait for a gateway to accept the route. The wait for an Ingress's address is at
    most 10s. The route's DNS records get four times `patience` to resolve.
    """

    @property
    def targets(self) -> dict[str, PathTarget]:
        return self.paths or {self.path: PathTarget()}

    @model_validator(mode="after")
    def _check_paths(self) -> Self:
        if self.paths and self.path != "/":
            raise Invalid(
                "`path` and `paths` cannot both be set",
                "Move the value of `path` into `paths`.",
                ("path",),
            )
        if self.tls == "passthrough" and (
            self.paths or self.path != "/" or self.tls_secret or not self.hosts
        ):
            cause = (
                "`tls: passthrough` routes by host name alone, and the backend provides the "
                "certificate"
            )
            raise Invalid(
                cause, "Set `hosts`, and remove `path`, `paths` and `tls_secret`.", ("tls",)
            )
        return self


class RouteInputs(stackwire.Inputs):
    gateway: Gateway | None = None
    """The gateway that serves the route, which then uses the Gateway API. It may be a
    `traefik.controller`.
    """
    issuer: TlsIssuer | None = None
    """The cert-manager issuer that issues a certificate for the route's hosts."""
    certificate: SecretObject | None = None
    """A TLS certificate for the route's hosts."""
    middlewares: list[Middleware] = []
    """Traefik middlewares to apply to the route's requests, in order."""
    zones: list[Zone] = []
    """DNS zones. Each of the route's hosts gets DNS records in the zone that it belongs to."""


def route_errors(
    route: RouteSettings, inputs: RouteInputs, backends: set[str]
) -> Iterator[Invalid]:
    if route.via == "gateway" and not inputs.gateway:
        yield Invalid(
            "the route has `via: gateway`, but no gateway is wired",
            "Wire a gateway to the input `gateway`.",
            ("via",),
        )
    is_http_route = inputs.gateway and route.via in (None, "gateway") and route.tls != "passthrough"
    for name, given in (("hosts", route.hosts), ("paths", route.paths)):
        if is_http_route and len(given) > _HTTP_ROUTE_MAX_ITEMS:
            yield Invalid(
                f"an HTTPRoute takes at most {_HTTP_ROUTE_MAX_ITEMS} {name}",
                "Split the route into several instances.",
                (name,),
            )
    if inputs.certificate and (inputs.issuer or route.tls_secret):
        yield Invalid(
            "the route has a wired certificate, and also an issuer or a `tls_secret`",
            "Keep only one of `certificate`, `issuer` and `tls_secret`.",
        )
    if inputs.zones and not route.hosts:
        yield Invalid(
            "DNS zones are wired, but the route has no hosts to create records for", "Set `hosts`."
        )
    if inputs.issuer and not route.hosts:
        yield Invalid(
            "an issuer is wired, but the route has no hosts to issue a certificate for",
            "Set `hosts`.",
        )
    if route.tls == "passthrough" and (inputs.issuer or inputs.certificate or inputs.middlewares):
        yield Invalid(
            "a route with `tls: passthrough` cannot use an issuer, a certificate or middlewares, "
            "because it does not decrypt requests",
            "Unwire them, or set `tls: terminate`.",
            ("tls",),
        )
    for path, target in route.paths.items():
        for name in target.weights.keys() - backends - {MAIN_BACKEND}:
            yield Invalid(
                f"no backend named '{name}' is wired",
                "Wire a Service to the input `backends` under that name.",
                ("paths", path),
            )


def service_ports(
    args: ServiceSettings, workload_ports: Sequence[Mapping[str, ContainerPort]]
) -> dict[str, ServicePort]:
    container_ports = {
        key: port for ports in reversed(workload_ports) for key, port in ports.items()
    }
    mappings = args.port_map or {
        key
        if is_named(key) or len(container_ports) == 1
        else f"{port.protocol}-{port.port}": PortMapping(
            target=key if is_named(key) else port.port, protocol=port.protocol
        )
        for key, port in container_ports.items()
    }
    if not mappings and not args.headless:
        raise Invalid(
            "the workload has no ports for the Service to forward to",
            "Add `ports` to the workload or to the Service.",
        )
    return {
        name: _service_port(name, mapping, container_ports) for name, mapping in mappings.items()
    }


def route_port_name(service: str, ports: ServicePorts, wanted: int | str | None) -> str:
    """Return the name of the Service's TCP port that `wanted` selects for a route.

    Raises `Invalid` unless exactly one port matches. If `wanted` is None, every TCP port matches.
    """
    tcp = {name: port.port for name, port in ports.items() if port.protocol == "tcp"}
    matches = [name for name, number in tcp.items() if wanted in (None, name, number)]
    if len(matches) != 1:
        problem = "has several TCP ports" if matches else f"has no TCP port {wanted or ''}".rstrip()
        raise Invalid(
            f"the service {service} {problem}", f"Set `port` to one of: {', '.join(tcp)}."
        )
    return matches[0]


def env_port_number(service: str, ports: ServicePorts, wanted: int | str | None) -> int | None:
    """Return the number of the Service port that an environment variable refers to.

    If `wanted` is None, that is the first port.
    """
    matches = [port.port for name, port in ports.items() if wanted in (None, name, port.port)]
    if wanted and not matches:
        raise Invalid(f"the service {service} has no port {wanted}", suggest(str(wanted), ports))
    return matches[0] if matches else None


def service_port_errors(wire: Any, foresee: Foresee) -> Iterator[Invalid]:
    """Yield an error if the ports of the Service on `wire` cannot be resolved."""
    try:
        _foreseen_ports(wire, foresee)
    except Invalid as error:
        yield error


def port_reference_errors(
    choose: Callable[[str, ServicePorts, int | str | None], object],
    wire: Any,
    wanted: int | str | None,
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Invalid]:
    """Yield an error if the Service on `wire` has no single port that matches `wanted`.

    `choose` is `route_port_name` or `env_port_number`, which the program calls at deploy time.
    """
    ports = None
    with suppress(Invalid):  # The Service's own instance reports these errors.
        ports = _foreseen_ports(wire, foresee)
    if ports is not None:
        try:
            choose(wire.instance or (foresee(wire) or {})["id"], ports, wanted)
        except Invalid as error:
            yield Invalid(error.cause, error.remedy, at)


def _foreseen_ports(wire: Any, foresee: Foresee) -> ServicePorts | None:
    """Return the ports of a `k8s.service` or an inline Service, or None if the graph file does not
    determine them.
    """
    fields = foresee(wire) or {}
    settings = fields.get("service")
    workloads = [foresee(workload) or {} for workload in fields.get("workloads", [wire])]
    if not isinstance(settings, ServiceSettings):
        return None
    if any(known.get(name) is UNKNOWN for known in (fields, *workloads) for name in PORT_ARGS):
        return None
    if not all("container_ports" in workload for workload in workloads):
        return None
    ports = service_ports(settings, [workload["container_ports"] for workload in workloads])
    # Whether the service is a LoadBalancer can depend on the cluster.
    return None if settings.load_balancer.port else ports


def _service_port(
    name: str, mapping: PortMapping, container_ports: dict[str, ContainerPort]
) -> ServicePort:
    def key_with_number(number: int | None) -> str | None:
        matches = (
            key
            for key, port in container_ports.items()
            if port.port == number and mapping.protocol in (None, port.protocol)
        )
        return next(matches, None)

    target = mapping.target
    if isinstance(target, str) and target not in container_ports:
        raise Invalid(
            f"ports.{name}: no container has a port named '{target}'",
            suggest(target, container_ports),
        )
    if target is None:
        target = mapping.port
        default_key = (
            next(iter(container_ports))
            if len(container_ports) == 1
            else key_with_number(mapping.port)
        )
        if key := name if name in container_ports else default_key:
            target = key if is_named(key) else container_ports[key].port
    if target is None:
        raise Invalid(
            f"ports.{name}: cannot determine which container port to forward to",
            "Set the port's `target`.",
        )
    container_port = container_ports.get(
        target if isinstance(target, str) else key_with_number(target) or ""
    )
    number = mapping.port or (container_port.port if container_port else int(target))
    protocol = mapping.protocol or (container_port.protocol if container_port else "tcp")
    return ServicePort(
        port=number,
        protocol=protocol,
        target=target,
        grpc=bool(container_port and container_port.grpc),
    )
