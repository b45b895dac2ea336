import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

import stackwire
from stackwire import OWN_INSTANCE, Invalid, Remark
from stackwire.k8s.args.locations import (
    Foresee,
    location_fields,
    location_of_wire,
    namespace_errors,
)
from stackwire.k8s.args.strings import UrlPath
from stackwire.k8s.entities import IngressController, Middleware, SecretObject
from stackwire.kit import IpRange, PlacedArgs, PlacedInputs, PlacedUnit


class MiddlewareUnit(
    PlacedUnit,
    type="traefik.middleware",
    category="Traffic and TLS",
    program="stackwire_units.traefik.middleware:program",
    role="supporting",
    icon=("▪", "teal"),
):
    """A Traefik middleware, which modifies or filters requests.

    If several args are set, their steps form a chain in the order of the args here.
    """

    class Args(PlacedArgs):
        redirect_to_https: bool = False
        """Redirect plain HTTP requests to HTTPS."""
        allow_from: list[IpRange] = []
        """Reject clients outside these address ranges."""
        rate_limit: Annotated[int, Field(gt=0)] | None = None
        """The maximum number of requests per second from one client."""
        strip_prefixes: list[UrlPath] = []
        """Prefixes to remove from the request path."""
        request_headers: dict[str, str] = {}
        """Headers to set on requests."""
        response_headers: dict[str, str] = {}
        """Headers to set on responses."""
        compress: bool = False
        """Compress responses."""
        custom: dict[str, Any] = {}
        """Other middlewares, by their names in Traefik's configuration: `{retry: {attempts: 3}}`.
        """

    class Inputs(PlacedInputs):
        controller: IngressController | None = None
        """The `traefik.controller` that installs Traefik's CRDs, if the graph has one."""
        first: list[Middleware] = []
        """Other middlewares to apply before this middleware's own steps."""
        users: SecretObject | None = None
        """Require basic authentication. The Secret must have one key, which contains htpasswd
        lines.
        """

    class Outputs(stackwire.Outputs):
        middleware: Middleware

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if re.search(r"\.|--", name := args.name or instance_id):
            yield Invalid(
                f"Traefik cannot refer to a middleware named {name!r}",
                "Use no dots and no double dashes.",
            )
        steps = [value for name, value in args if name not in PlacedArgs.model_fields]
        if not any([*steps, inputs.first, inputs.users]):
            yield Invalid(
                "the middleware does nothing",
                "Set at least one arg that adds a step, such as `strip_prefixes`.",
            )

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        location = location_of_wire(OWN_INSTANCE, foresee)
        return map(Remark, namespace_errors(location, [*inputs.first, inputs.users], foresee))
