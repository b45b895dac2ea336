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

    def fits(each: L3Endpoint) -> bool:
        return (
            (not args.visibility or each.visibility in args.visibility)
            and (not args.kind or each.kind in args.kind)
            and args.protocol in (None, getattr(each, "protocol", None))
            and args.port in (None, getattr(each, "port", None))
        )

    def preference(each: L3Endpoint) -> int:
        return next(
            (rank for rank, reach in enumerate(args.visibility) if reach == each.visibility), 0
        )

    kept = sorted(filter(fits, ctx.inputs.endpoints), key=preference)
    ctx.status("endpoints", [each.text for each in kept])
    return EndpointFilterUnit.Outputs(endpoints=kept, best=next(iter(kept), None))
