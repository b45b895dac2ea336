from typing import Any, Literal

import stackwire
from stackwire import Unit
from stackwire.net.endpoints import EndpointText, L3Endpoint, PortNumber, Protocol, Visibility


class EndpointUnit(
    Unit,
    type="net.endpoint",
    program="stackwire_units.net:endpoint",
    lookup=True,
    shows=["address"],
):
    """A place outside the graph, such as a managed database, to wire to workloads."""

    class Args(stackwire.Args):
        address: EndpointText
        """A host, `host:port`, `udp://host:port` or a URL."""
        visibility: Visibility | None = None
        """By default, judged by the address."""

    class Outputs(stackwire.Outputs):
        endpoint: L3Endpoint

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Any) -> dict[str, Any]:
        return {"address": L3Endpoint.parse(args.address).host}


class EndpointFilterUnit(
    Unit, type="net.endpoint-filter", program="stackwire_units.net:endpoint_filter", lookup=True
):
    """Picks endpoints out of many. A preview defers it while their addresses are unknown."""

    class Args(stackwire.Args):
        visibility: list[Visibility] = []
        """Only these, in this order of preference."""
        kind: list[Literal["ipv4", "ipv6", "hostname"]] = []
        """Only these kinds of host."""
        protocol: Protocol | None = None
        """Only this transport."""
        port: PortNumber | None = None
        """Only this port."""

    class Inputs(stackwire.Inputs):
        endpoints: list[L3Endpoint] = []

    class Outputs(stackwire.Outputs):
        endpoints: list[L3Endpoint]
        best: L3Endpoint | None = None
        """The first of them."""
