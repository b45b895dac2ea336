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
):
    """Changes requests on their way through Traefik. Several steps form a chain, in the order
    listed here.
    """

    class Args(PlacedArgs):
        redirect_to_https: bool = False
        """Answer plain HTTP with a redirect."""
        allow_from: list[IpRange] = []
        """Refuse clients outside these address ranges."""
        rate_limit: Annotated[int, Field(gt=0)] | None = None
        """Requests a second from one client."""
        strip_prefixes: list[UrlPath] = []
        """Taken off the path."""
        request_headers: dict[str, str] = {}
        """Set on requests."""
        response_headers: dict[str, str] = {}
        """Set on responses."""
        compress: bool = False
        """Compress responses."""
        custom: dict[str, Any] = {}
        """Any others, by Traefik's names for them: `{retry: {attempts: 3}}`."""

    class Inputs(PlacedInputs):
        controller: IngressController | None = None
        """A `traefik.controller`, if that is what brings Traefik's CRDs."""
        first: list[Middleware] = []
        """Other middlewares, to apply before its own steps."""
        users: SecretObject | None = None
        """Ask for basic authentication, against the htpasswd lines in this secret's one key."""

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
                "the middleware does nothing", "Set one of its steps, such as `strip_prefixes`."
            )

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs)

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        place = location_of_wire(OWN_INSTANCE, foresee)
        return map(Remark, namespace_errors(place, [*inputs.first, inputs.users], foresee))
