from collections.abc import Iterator

import stackwire
from stackwire import Invalid, Remark, Unit
from stackwire.k8s.args.exposure import MAIN_BACKEND, RouteInputs, RouteSettings, route_faults
from stackwire.k8s.args.places import Foresee
from stackwire.k8s.args.route_review import route_remarks
from stackwire.k8s.entities.routing import HttpRoute, Service
from stackwire.net import L7Endpoint


class HttpRouteUnit(
    Unit,
    type="k8s.http-route",
    category="Start here",
    program="stackwire_units.k8s.http_route:program",
    shows=["hosts"],
):
    """Sends HTTP requests for some hosts to services: an HTTPRoute, an OpenShift Route or an
    Ingress.

    Weights need a gateway or OpenShift, and middlewares need Traefik. On a gateway, a route with
    TLS adds its own listeners. On an Ingress, passthrough is a Traefik IngressRouteTCP.
    """

    class Args(RouteSettings):
        pass

    class Inputs(RouteInputs):
        service: Service
        """The route lies in its namespace."""
        backends: dict[str, Service] = {}
        """Further services, for `paths`."""

    class Outputs(stackwire.Outputs):
        route: HttpRoute
        urls: list[L7Endpoint]
        """One for each path of each host that is not a wildcard."""

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from route_faults(args, inputs, set(inputs.backends))
        for name in inputs.backends.keys() - {
            each for target in args.targets.values() for each in target.weights
        }:
            yield Invalid(
                f"no path leads to the backend '{name}'", f"Add one: `paths: {{/{name}: {name}}}`."
            )

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        services = inputs.backends | {MAIN_BACKEND: inputs.service}
        return route_remarks(args, inputs, services, foresee, ())
