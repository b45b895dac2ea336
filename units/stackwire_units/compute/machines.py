from stackwire import Context
from stackwire.compute import MachinesUnit
from stackwire_units.compute.fleet import Fleet, Whereabouts, outside_address
from stackwire_units.kit import performed


def program(ctx: Context[MachinesUnit]) -> MachinesUnit.Outputs:
    args = ctx.args
    fleet = Fleet(ctx, ctx.inputs.compute)
    for number in range(1, args.count + 1):
        fleet.want(f"{ctx.id}-{number}", "server", args.size, args.storage_size, holds_data=True)
    servers = list(fleet.offer(performed(ctx, lambda: _bring_up(fleet))).values())
    ctx.status("machines", [server.name for server in servers])
    ctx.status("size", str(fleet.type_for(args.size).capacity))
    ctx.status("addresses", [server.endpoint.host for server in servers])
    return MachinesUnit.Outputs(
        servers=servers,
        first=next(iter(servers), None),
        endpoints=[outside_address(server.endpoint.host) for server in servers],
    )


def _bring_up(fleet: Fleet) -> Whereabouts:
    """Make what is missing. The engine deletes the others once these have answered."""
    for claim in fleet.wanted:
        if fleet.is_there(claim):
            fleet.start_if_stopped(claim)
        else:
            fleet.make(claim)
    for claim in fleet.wanted:
        fleet.await_answer(claim)
    return fleet.whereabouts()
