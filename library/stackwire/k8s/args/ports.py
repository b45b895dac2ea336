"""Which ports a service has, and which of them a route or a variable means.

Programs work these out from entities, and `check` from what is foreseen.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from stackwire import UNKNOWN, Invalid, suggest
from stackwire.k8s.args.exposure import PortMapping, ServiceSettings
from stackwire.k8s.args.places import Foresee
from stackwire.k8s.entities.routing import ServicePort
from stackwire.k8s.entities.workloads import ContainerPort, is_named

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
    return {name: _port(name, mapping, offered) for name, mapping in mappings.items()}


def routed_port(service: str, ports: ServicePorts, wanted: int | str | None) -> str:
    """Return the name of the one TCP port that a route means."""
    tcp = {name: port.port for name, port in ports.items() if port.protocol == "tcp"}
    fitting = [name for name, number in tcp.items() if wanted in (None, name, number)]
    if len(fitting) != 1:
        problem = "has several TCP ports" if fitting else f"has no TCP port {wanted or ''}".rstrip()
        raise Invalid(
            f"the service {service} {problem}", f"Set `port` to one of: {', '.join(tcp)}."
        )
    return fitting[0]


def called_port(service: str, ports: ServicePorts, wanted: int | str | None) -> int | None:
    """Return the number of the port that a variable means. By default, the first."""
    fitting = [port.port for name, port in ports.items() if wanted in (None, name, port.port)]
    if wanted and not fitting:
        raise Invalid(f"the service {service} has no port {wanted}", suggest(str(wanted), ports))
    return fitting[0] if fitting else None


def service_port_faults(wire: Any, foresee: Foresee) -> Iterator[Invalid]:
    """Yield the fault that keeps a service from having its ports."""
    try:
        _foreseen_ports(wire, foresee)
    except Invalid as fault:
        yield fault


def chosen_port_faults(
    choose: Callable[[str, ServicePorts, int | str | None], object],
    wire: Any,
    wanted: int | str | None,
    foresee: Foresee,
    at: tuple[str, ...],
) -> Iterator[Invalid]:
    """Yield the fault that `routed_port` or `called_port` will raise for a wired service."""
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


def _port(name: str, mapping: PortMapping, offered: dict[str, ContainerPort]) -> ServicePort:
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
