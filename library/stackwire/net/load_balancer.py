"""`net.load-balancer`: HAProxy on a server."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

import stackwire
from stackwire import Entity, Invalid, Unit
from stackwire.net.endpoints import Host, L4Endpoint, PortNumber
from stackwire.net.server import Server


def _check_path(path: str) -> str:
    if not re.fullmatch(r"/[-\w./?=&%]*", path, re.ASCII):
        raise Invalid(f"{path!r} is not a valid health check path", "Use a path like /readyz.")
    return path


class LoadBalancer(Entity, type="net.load-balancer"):
    """A TCP load balancer in front of several servers."""

    endpoint: L4Endpoint
    backends: list[str]
    """The ids of the backend servers."""
    backend_port: PortNumber


class LoadBalancerUnit(
    Unit,
    type="net.load-balancer",
    program="stackwire_units.net.load_balancer:program",
    role="route",
    icon=("⋔", "teal"),
):
    """HAProxy on a server, forwarding TCP to healthy backends. The defaults suit `k8s.cluster`."""

    class Args(stackwire.Args):
        port: PortNumber = 443
        """The port that the load balancer listens on."""
        backend_port: PortNumber = 6443
        """The port that the backends listen on."""
        algorithm: Literal["source", "roundrobin", "leastconn"] = "source"
        """HAProxy's balancing algorithm. `source` picks a backend by hashing the client's
        address.
        """
        health_check: Literal["https", "http", "tcp"] = "https"
        """The protocol of the backends' health checks. With `https`, certificates are not
        verified.
        """
        health_path: Annotated[str, AfterValidator(_check_path)] = "/readyz"
        """The path for HTTP health checks. A healthy backend responds with 2xx or 3xx."""
        host: Host | None = None
        """The host name or address at which clients, including the backends, reach the load
        balancer. By default, the server's address.
        """

    class Inputs(stackwire.Inputs):
        server: Server
        """The server to run HAProxy on. HAProxy must already be installed, unless the server has
        `prepare: true`.
        """
        backends: Annotated[list[Server], Field(min_length=1)]

    class Outputs(stackwire.Outputs):
        load_balancer: LoadBalancer
        endpoint: L4Endpoint
