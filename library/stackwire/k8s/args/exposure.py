"""The settings of services and routes, which a workload can also take inline."""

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

# MERGED stackwire.k8s.args.exposure: The settings of services and routes, which a workload can also take inline.


MAIN_BACKEND = "service"
_HTTP_ROUTE_MAX_ITEMS = 16


class PortMapping(Model):
    """`80` is short for `{port: 80}`, `http` for `{target: http}`, and `80:http` for both."""

    port: PortNumber | None = None
    """The service's port. By default, the target's number."""
    target: PortNumber | PortName | None = None
    """A container port. By default the one with this entry's name, else the only one, else the same
    number.
    """
    protocol: Protocol | None = None
    """By default, the target's."""
    node_port: PortNumber | None = None
    """A fixed port on every node. By default, the cluster picks one."""
    app_protocol: str | None = None
    """A hint for proxies. It is set by itself for a gRPC port."""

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
        raise Invalid("several ports need names", "Write a map: {http: 80, https: 443}.")
    return {"0": ports[0]} if ports else {}


class LoadBalancerSettings(Model):
    ip: IpAddress | None = None
    """A fixed address, where the controller allows one."""
    port: PortNumber | None = None
    """Stands in for the number of the service's first port."""
    source_ranges: list[IpRange] = []
    """Who may connect, as address ranges."""
    controller: LabelKey | None = None
    """Its class, where the cluster has several kinds of load balancer."""
    node_ports: bool = True
    """Whether it also gets node ports."""


class ServiceSettings(ObjectArgs):
    type: ServiceType | None = None
    """By default ClusterIP."""
    external: bool = False
    """Expose it outside the cluster, with the type that the cluster's `external_service_type`
    names.
    """
    ports: Annotated[
        dict[DnsLabel, PortMapping] | list[PortMapping], BeforeValidator(_ports_as_map)
    ] = {}
    """By name, or a list of one without a name. By default, all of the workload's."""
    headless: bool = False
    """No cluster IP: its name resolves to its pods."""
    publish_not_ready: bool = False
    """List pods that are not ready, too."""
    load_balancer: LoadBalancerSettings = LoadBalancerSettings()
    """Applies whenever the type is LoadBalancer."""
    external_ips: list[Late[IpAddress]] | Literal["cluster"] = []
    """Addresses at which nodes accept its traffic, or `cluster` for the cluster's own."""
    local_traffic: bool = False
    """Keep outside traffic on the node where it arrives, and so keep the client's address."""
    sticky: bool = False
    """Send each client address to one pod."""
    sticky_for: Annotated[Duration, Field(gt=0, le=86400)] | None = None
    """For how long. By default 3h."""
    node_local: bool = False
    """Send traffic from inside the cluster only to pods on the caller's node."""
    traffic_distribution: Literal["PreferClose", "PreferSameZone", "PreferSameNode"] | None = None
    """Which pods to prefer."""
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = None
    """Whether it gets an address of both families."""
    ip_families: list[Literal["IPv4", "IPv6"]] = []
    """Their order. By default, the cluster's."""
    cluster_ip: IpAddress | None = None
    """A fixed address. By default, the cluster picks one."""
    serving_certificate: DnsName | None = None
    """The name of a Secret for OpenShift to put a certificate for this service in."""
    selector: Labels = {}
    """By default, that of the workload."""
    paused: bool = False
    """Select no pods. The service keeps its addresses and ports."""
    wait: bool = True
    """Whether to wait for a LoadBalancer's address. If not, it is not among the endpoints."""
    patience: Duration = 120
    """How long a LoadBalancer may go without an address while its controller is at work."""

    @property
    def port_map(self) -> dict[str, PortMapping]:
        assert isinstance(self.ports, dict)
        return self.ports

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        is_outside = self.external or self.type in ("NodePort", "LoadBalancer")
        if self.external and self.type == "ClusterIP":
            raise Invalid(
                "a ClusterIP service cannot be external", "Remove one of the two.", ("external",)
            )
        if self.headless and is_outside:
            raise Invalid(
                "a headless service cannot be reached from outside",
                "Remove one of the two.",
                ("headless",),
            )
        if self.headless and self.cluster_ip:
            raise Invalid("a headless service has no address", "Remove one.", ("cluster_ip",))
        if self.sticky_for and not self.sticky:
            raise Invalid("it is not sticky", "Set `sticky: true`.", ("sticky_for",))
        if self.local_traffic and not (is_outside or self.external_ips):
            raise Invalid(
                "no traffic reaches it from outside",
                "Remove this, or expose it.",
                ("local_traffic",),
            )
        is_balanced = self.type == "LoadBalancer" or (self.external and not self.type)
        if self.load_balancer != LoadBalancerSettings() and not is_balanced:
            raise Invalid(
                "this is not a LoadBalancer", "Set `type: LoadBalancer`.", ("load_balancer",)
            )
        for name, mapping in self.port_map.items():
            if mapping.node_port and not is_outside:
                raise Invalid(
                    "a ClusterIP service has no node ports",
                    "Set `type: NodePort`.",
                    ("ports", name),
                )
        return self


def _backends_as_weights(to: Any) -> Any:
    return {to: 1} if isinstance(to, str) else to


class PathTarget(Model):
    """A bare name is short for `{to: NAME}`."""

    to: Annotated[
        dict[str, Annotated[int, Field(ge=0, le=256)]] | str, BeforeValidator(_backends_as_weights)
    ] = {MAIN_BACKEND: 1}
    """`service`, one of the wired `backends`, or several with weights: `{service: 9, canary: 1}`.
    """
    port: PortNumber | DnsLabel | None = None
    """By default, the route's."""
    type: Literal["Prefix", "Exact", "ImplementationSpecific"] = "Prefix"
    """How the path is matched."""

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
    """Host names. One may start with `*.`. By default, any."""
    path: UrlPath = "/"
    """The prefix of the paths to send to the service."""
    paths: dict[UrlPath, PathTarget] = {}
    """Instead of `path`: several, each with its backends."""
    port: PortNumber | DnsLabel | None = None
    """The service's port, by name or number. Needed only if it has several TCP ports."""
    via: Literal["gateway", "openshift", "ingress"] | None = None
    """By default a wired gateway, else an OpenShift Route where the cluster serves those, else an
    Ingress.
    """
    ingress_class: DnsName | None = None
    """Of an Ingress. By default, the cluster's default class."""
    tls: Literal["terminate", "passthrough", "none"] | None = None
    """By default `terminate` if an issuer or a certificate is wired, or `tls_secret` is set."""
    tls_secret: DnsName | None = None
    """The Secret that the issuer fills (by default `NAME-tls`), or one that exists."""
    patience: Duration = 30
    """How long a gateway may take to accept the route. An Ingress's address is awaited for at most
    10s of it. Its records have four times as long to resolve.
    """

    @property
    def targets(self) -> dict[str, PathTarget]:
        return self.paths or {self.path: PathTarget()}

    @model_validator(mode="after")
    def _paths_add_up(self) -> Self:
        if self.paths and self.path != "/":
            raise Invalid("`paths` replaces `path`", "Move this one into `paths`.", ("path",))
        if self.tls == "passthrough" and (
            self.paths or self.path != "/" or self.tls_secret or not self.hosts
        ):
            cause = "passthrough goes by host name alone, and the backend holds the certificate"
            raise Invalid(cause, "Give `hosts`, and no paths or secret.", ("tls",))
        return self


class RouteInputs(stackwire.Inputs):
    gateway: Gateway | None = None
    """Makes the route a Gateway API one. It may be a `traefik.controller`."""
    issuer: TlsIssuer | None = None
    """Gets the route a certificate for its hosts."""
    certificate: SecretObject | None = None
    """A certificate for the route's hosts."""
    middlewares: list[Middleware] = []
    """Applied to the route's requests, in order."""
    zones: list[Zone] = []
    """Each host gets its records, in the zone that it lies in."""


def route_errors(
    route: RouteSettings, inputs: RouteInputs, backends: set[str]
) -> Iterator[Invalid]:
    if route.via == "gateway" and not inputs.gateway:
        yield Invalid("no gateway is wired", "Wire a `gateway`.", ("via",))
    is_http_route = inputs.gateway and route.via in (None, "gateway") and route.tls != "passthrough"
    for name, given in (("hosts", route.hosts), ("paths", route.paths)):
        if is_http_route and len(given) > _HTTP_ROUTE_MAX_ITEMS:
            yield Invalid(
                f"an HTTPRoute takes at most {_HTTP_ROUTE_MAX_ITEMS} {name}",
                "Split the route.",
                (name,),
            )
    if inputs.certificate and (inputs.issuer or route.tls_secret):
        yield Invalid(
            "the route has a certificate, and also an issuer or a `tls_secret`", "Keep one source."
        )
    if inputs.zones and not route.hosts:
        yield Invalid("the wired zones have no host to get records", "Set `hosts`.")
    if inputs.issuer and not route.hosts:
        yield Invalid("an issuer needs host names", "Set `hosts`.")
    if route.tls == "passthrough" and (inputs.issuer or inputs.certificate or inputs.middlewares):
        yield Invalid(
            "passthrough leaves requests and TLS to the backend",
            "Unwire what acts on them.",
            ("tls",),
        )
    for path, target in route.paths.items():
        for name in target.weights.keys() - backends - {MAIN_BACKEND}:
            yield Invalid(
                f"no backend named '{name}' is wired",
                "Add it to the input `backends`.",
                ("paths", path),
            )


# MERGED stackwire.k8s.args.ports: Which ports a service has, and which of them a route or a variable means.
# MERGED
# MERGED Programs work these out from entities, and `check` from what is foreseen.


ServicePorts = Mapping[str, ServicePort]
PORT_ARGS = ("ports", "containers", "init_containers")
"""A unit foresees these args, so that each is `UNKNOWN` while a var in it has no value."""


def service_ports(
    args: ServiceSettings, of_workloads: Sequence[Mapping[str, ContainerPort]]
) -> dict[str, ServicePort]:
    offered = {key: port for ports in reversed(of_workloads) for key, port in ports.items()}
    mappings = args.port_map or {
        key if is_named(key) or len(offered) == 1 else f"{port.protocol}-{port.port}": PortMapping(
            target=key if is_named(key) else port.port, protocol=port.protocol
        )
        for key, port in offered.items()
    }
    if not mappings and not args.headless:
        raise Invalid("the workload has no ports", "Add `ports` to it, or to the service.")
    return {name: _service_port(name, mapping, offered) for name, mapping in mappings.items()}


def route_port_name(service: str, ports: ServicePorts, wanted: int | str | None) -> str:
    """Return the name of the one TCP port that a route means."""
    tcp = {name: port.port for name, port in ports.items() if port.protocol == "tcp"}
    fitting = [name for name, number in tcp.items() if wanted in (None, name, number)]
    if len(fitting) != 1:
        problem = "has several TCP ports" if fitting else f"has no TCP port {wanted or ''}".rstrip()
        raise Invalid(
            f"the service {service} {problem}", f"Set `port` to one of: {', '.join(tcp)}."
        )
    return fitting[0]


def env_port_number(service: str, ports: ServicePorts, wanted: int | str | None) -> int | None:
    """Return the number of the port that a variable means. By default, the first."""
    fitting = [port.port for name, port in ports.items() if wanted in (None, name, port.port)]
    if wanted and not fitting:
        raise Invalid(f"the service {service} has no port {wanted}", suggest(str(wanted), ports))
    return fitting[0] if fitting else None


def service_port_errors(wire: Any, foresee: Foresee) -> Iterator[Invalid]:
    """Yield the fault that keeps a service from having its ports."""
    try:
        _foreseen_ports(wire, foresee)
    except Invalid as fault:
        yield fault


def port_reference_errors(
    choose: Callable[[str, ServicePorts, int | str | None], object],
    wire: Any,
    wanted: int | str | None,
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Invalid]:
    """Yield the fault that `route_port_name` or `env_port_number` will raise for a wired service."""
    ports = None
    with suppress(Invalid):  # The service reports its own faults.
        ports = _foreseen_ports(wire, foresee)
    if ports is not None:
        try:
            choose(wire.instance or (foresee(wire) or {})["id"], ports, wanted)
        except Invalid as fault:
            yield Invalid(fault.cause, fault.remedy, at)


def _foreseen_ports(wire: Any, foresee: Foresee) -> ServicePorts | None:
    """Return the ports of a `k8s.service` or of an inline service, if the file tells them."""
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
    name: str, mapping: PortMapping, offered: dict[str, ContainerPort]
) -> ServicePort:
    def numbered(number: int | None) -> str | None:
        fitting = (
            key
            for key, port in offered.items()
            if port.port == number and mapping.protocol in (None, port.protocol)
        )
        return next(fitting, None)

    target = mapping.target
    if isinstance(target, str) and target not in offered:
        raise Invalid(
            f"ports.{name}: no container has a port named '{target}'", suggest(target, offered)
        )
    if target is None:
        target = mapping.port
        likeliest = next(iter(offered)) if len(offered) == 1 else numbered(mapping.port)
        if key := name if name in offered else likeliest:
            target = key if is_named(key) else offered[key].port
    if target is None:
        raise Invalid(f"ports.{name}: it is not clear which port is meant", "Set its `target`.")
    behind = offered.get(target if isinstance(target, str) else numbered(target) or "")
    number = mapping.port or (behind.port if behind else int(target))
    protocol = mapping.protocol or (behind.protocol if behind else "tcp")
    return ServicePort(
        port=number, protocol=protocol, target=target, grpc=bool(behind and behind.grpc)
    )
