"""The programs of the endpoint units."""

from stackwire import Context
from stackwire.net import EndpointFilterUnit, EndpointUnit, L3Endpoint


def endpoint(ctx: Context[EndpointUnit]) -> EndpointUnit.Outputs:
    found = L3Endpoint.parse(ctx.args.address)
    ctx.status("address", found.text)
    return EndpointUnit.Outputs(
        endpoint=found.model_copy(update={"visibility": ctx.args.visibility or found.visibility})
    )


def endpoint_filter(ctx: Context[EndpointFilterUnit]) -> EndpointFilterUnit.Outputs:
    args = ctx.args

    def matches(candidate: L3Endpoint) -> bool:
        return (
            (not args.visibility or candidate.visibility in args.visibility)
            and (not args.kind or candidate.kind in args.kind)
            and args.protocol in (None, getattr(candidate, "protocol", None))
            and args.port in (None, getattr(candidate, "port", None))
        )

    def preference(candidate: L3Endpoint) -> int:
        return next(
            (
                rank
                for rank, visibility in enumerate(args.visibility)
                if visibility == candidate.visibility
            ),
            0,
        )

    kept = sorted(filter(matches, ctx.inputs.endpoints), key=preference)
    ctx.status("endpoints", [candidate.text for candidate in kept])
    return EndpointFilterUnit.Outputs(endpoints=kept, best=next(iter(kept), None))
