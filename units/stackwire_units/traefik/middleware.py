from typing import Any

from stackwire import Context
from stackwire.traefik import Middleware, MiddlewareUnit
from stackwire_units.k8s.routes.route import require_api
from stackwire_units.kit import Manifest, Objects, Placement, manifest, present


def program(ctx: Context[MiddlewareUnit]) -> MiddlewareUnit.Outputs:
    args = ctx.args
    inputs = ctx.inputs
    place = Placement.ready(ctx)
    place.require(*inputs.first, inputs.users)
    require_api(place.cluster, "traefik", "a middleware", inputs.controller)
    name = args.name or ctx.id
    objects = Objects(ctx, place.cluster, args)
    steps = _steps(args, inputs)

    def middleware(name: str, spec: Manifest) -> Manifest:
        return manifest("traefik.io/v1alpha1", "Middleware", place.namespace, name, spec=spec)

    if len(steps) == 1 and not inputs.first:
        objects.main(middleware(name, steps))
    else:
        # A Traefik Middleware has one step, so several steps need a chain.
        links = [
            objects.apply(middleware(f"{name}-{kind.lower()}", {kind: step}))
            for kind, step in steps.items()
        ]
        names = [
            *(earlier.name for earlier in inputs.first),
            *(link.manifest["metadata"]["name"] for link in links),
        ]
        objects.main(
            middleware(
                name, {"chain": {"middlewares": [{"name": link_name} for link_name in names]}}
            ),
            *links,
        )
    ctx.status("steps", [*(earlier.name for earlier in inputs.first), *steps])
    return MiddlewareUnit.Outputs(middleware=Middleware(**place.located(name)))


def _steps(args: MiddlewareUnit.Args, inputs: MiddlewareUnit.Inputs) -> dict[str, Any]:
    headers = present(
        {
            "customRequestHeaders": args.request_headers,
            "customResponseHeaders": args.response_headers,
        }
    )
    steps = {
        "redirectScheme": args.redirect_to_https and {"scheme": "https", "permanent": True},
        "ipAllowList": args.allow_from and {"sourceRange": args.allow_from},
        "rateLimit": args.rate_limit and {"average": args.rate_limit, "burst": args.rate_limit},
        "basicAuth": inputs.users and {"secret": inputs.users.name},
        "stripPrefix": args.strip_prefixes and {"prefixes": args.strip_prefixes},
        "headers": headers,
    }
    return (
        {kind: step for kind, step in steps.items() if step}
        | ({"compress": {}} if args.compress else {})
        | args.custom
    )
