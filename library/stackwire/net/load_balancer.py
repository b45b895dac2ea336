import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

import stackwire
from stackwire import Entity, Invalid, Unit
from stackwire.net.endpoints import Host, L4Endpoint, PortNumber
from stackwire.net.server import Server


def _check_path(path: str) -> str:
    if not re.fullmatch(r"/[-\w./?=&%]*", path, re.ASCII):
        raise Invalid(f"{path!r} is not a path for a health check", "Write one like /readyz.")
    return path


class LoadBalancer(Entity, type="net.load-balancer"):
    """One address for several servers."""

    endpoint: L4Endpoint
    backends: list[str]
    """The servers' ids."""
    backend_port: PortNumber


class LoadBalancerUnit(
    Unit, type="net.load-balancer", program="stackwire_units.net.load_balancer:program"
):
    """HAProxy on a server, passing TCP to those of its backends that are healthy. The defaults suit
    `k8s.cluster`.
    """

    class Args(stackwire.Args):
        port: PortNumber = 443
        """Where it listens."""
        backend_port: PortNumber = 6443
        """Where the backends listen."""
        algorithm: Literal["source", "roundrobin", "leastconn"] = "source"
        """`source` hashes the client's address."""
        health_check: Literal["https", "http", "tcp"] = "https"
        """How a backend is asked. Its certificate is not verified."""
        health_path: Annotated[str, AfterValidator(_check_path)] = "/readyz"
        """It must answer with 2xx or 3xx."""
        host: Host | None = None
        """The name or address that clients use, the backends included. By default, the server's
        address.
        """

    class Inputs(stackwire.Inputs):
        server: Server
        """Where it runs. HAProxy must be installed there, unless the server is to be prepared."""
        backends: Annotated[list[Server], Field(min_length=1)]

    class Outputs(stackwire.Outputs):
        load_balancer: LoadBalancer
        endpoint: L4Endpoint
