from collections.abc import Iterator
from typing import Any

import stackwire
from stackwire import Invalid, Remark, Unit
from stackwire.k8s.args.places import (
    Foresee,
    cluster_key,
    namespace_faults,
    place_on,
)
from stackwire.k8s.args.ports import (
    chosen_port_faults,
    routed_port,
)
from stackwire.k8s.entities.routing import IngressController, Service, TcpRoute
from stackwire.k8s.entities.storage import SecretObject
from stackwire.kit import DnsLabel, DnsName, ObjectArgs
from stackwire.net import L4Endpoint, PortNumber


class TcpRouteUnit(
    Unit,
    type="k8s.tcp-route",
    category="Traffic and TLS",
    program="stackwire_units.k8s.tcp_route:program",
    shows=["hosts"],
):
    """Sends TCP connections from one of Traefik's entry points to a service."""

    class Args(ObjectArgs):
        entry_point: str
        """As Traefik's configuration names it. The sandbox has `tcp`."""
        entry_port: PortNumber | None = None
        """The port at which clients reach that entry point. Without it, there are no `endpoints`.
        """
        port: PortNumber | DnsLabel | None = None
        """The service's port. Needed only if it has several TCP ports."""
        hosts: list[DnsName] = []
        """Only TLS connections for these names. They are passed through, unless a certificate is
        wired.
        """

    class Inputs(stackwire.Inputs):
        service: Service
        certificate: SecretObject | None = None
        """Ends TLS at Traefik."""
        controller: IngressController | None = None
        """A `traefik.controller` with that entry point. It tells the port and the addresses."""

    class Outputs(stackwire.Outputs):
        route: TcpRoute
        endpoints: list[L4Endpoint]

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        place = place_on(inputs.service, foresee)
        yield from map(Remark, namespace_faults(place, [inputs.certificate], foresee))
        faults = chosen_port_faults(routed_port, inputs.service, args.port, foresee, ("port",))
        yield from map(Remark, faults)
        controller: Any = inputs.controller
        known = (foresee(controller) or {}).get("entry_points") if controller else None
        if isinstance(known, dict) and args.entry_point not in known:
            cause = f"the controller has no entry point {args.entry_point!r}"
            yield Remark(Invalid(cause, "Add it to its `entry_points`.", ("entry_point",)))
        proxy = inputs.controller or cluster_key(place, foresee)
        for host in (args.hosts or ["any host"]) if proxy else ():
            fault = Invalid(
                f"also routes {host} on the entry point {args.entry_point}",
                "Give each route its own `hosts` or `entry_point`.",
                ("hosts",) if args.hosts else ("entry_point",),
            )
            is_tls = bool(args.hosts or inputs.certificate)
            yield Remark(fault, conflict_key=("tcp", proxy, args.entry_point, host, is_tls))
