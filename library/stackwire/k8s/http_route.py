from typing import Annotated

from pydantic import Field

import stackwire
from stackwire import Unit
from stackwire.k8s.entities import HttpRoute, Service
from stackwire.k8s.names import DnsName, PortName, RouteHost, UrlPath
from stackwire.k8s.object_args import ObjectArgs
from stackwire.net.endpoints import L7Endpoint, PortNumber


class HttpRouteUnit(Unit, type="k8s.http-route", program="stackwire_units.k8s.http_route:program"):
    """Sends HTTP requests for some hosts to a service, through an Ingress."""

    class Args(ObjectArgs):
        hosts: Annotated[list[RouteHost], Field(min_length=1)]
        """Host names. One may start with `*.`."""
        path: UrlPath = "/"
        """The prefix of the paths to send."""
        port: PortNumber | PortName | None = None
        """The service's port, by name or number. Needed only if it has several TCP ports."""
        ingress_class: DnsName | None = None
        """By default, the cluster's default class."""

    class Inputs(stackwire.Inputs):
        service: Service

    class Outputs(stackwire.Outputs):
        route: HttpRoute
        urls: list[L7Endpoint]
        """One for each host that is not a wildcard."""
