"""Describes a server that something else runs. It is not contacted for that."""

from typing import Any, TypeVar

from stackwire import Context, StackwireError, deployment_of
from stackwire.contract.errors import beyond_the_sandbox
from stackwire.k8s import Namespace, Service
from stackwire.stores import ServerAccess, StoreServer
from stackwire.stores.servers import DatabaseServerArgs, ManagedServerArgs
from stackwire_units.stores.kit.logins import Dialect
from stackwire_units.stores.kit.tls import authority_of, is_this_machine, uses_tls

S = TypeVar("S", bound=StoreServer)


def described(ctx: Context[Any], entity: type[S], dialect: Dialect, **settled: Any) -> S:
    """Return the connection that the args describe, with `settled` in place of some of them."""
    args = ctx.args.model_copy(update={"tls": uses_tls(ctx)} | settled)
    service: Service | None = ctx.inputs.service
    host = service.dns_name if service else args.host
    port = port_of(ctx, dialect)
    access = ServerAccess(
        tls=args.tls,
        region=getattr(args, "region", ""),
        has_iam=getattr(args, "iam", True),
        described_by=deployment_of(ctx.owner),
    )
    if isinstance(args, ManagedServerArgs):
        access = _with_the_way(ctx, args, access)

    ctx.status("address", f"{host}:{port}")
    fields = dialect.fields(
        args.tls,
        ca=authority_of(ctx) if isinstance(args, DatabaseServerArgs) else None,
        host=host,
        port=port,
        user=args.user,
        password=args.password,
        database=getattr(args, "database", ""),
    )
    # Not its address, so that its databases follow it to another.
    server_id = f"existing/{ctx.id}"
    return entity(id=server_id, service=service, ranges=args.ranges, access=access, **fields)


def port_of(ctx: Context[Any], dialect: Dialect) -> int:
    service: Service | None = ctx.inputs.service
    offered = [each.port for each in service.ports.values()] if service else []
    port: int = ctx.args.port or (offered[0] if len(offered) == 1 else dialect.port)
    if service and offered and port not in offered:
        remedy = f"Set `port` to one of {', '.join(map(str, offered))}."
        raise StackwireError(f"the service {service.name} has no port {port}", remedy)
    return port


def _with_the_way(ctx: Context[Any], args: ManagedServerArgs, access: ServerAccess) -> ServerAccess:
    inputs = ctx.inputs
    if service := inputs.service:
        place = Namespace(
            cluster=service.cluster, name=service.namespace, isolated=service.isolated
        )
        return access.model_copy(update={"place": place})

    place = inputs.namespace
    if inputs.cluster and not place:
        place = Namespace(cluster=inputs.cluster, name=inputs.cluster.namespace)
    is_relayed = args.through_cluster
    if is_relayed is None:
        is_relayed = bool(place) and not is_this_machine(str(args.host))
    if not is_relayed and ctx.flags.is_confined:
        raise beyond_the_sandbox(f"{args.host} is not in a cluster")
    relay_image = args.relay_image if is_relayed else None
    return access.model_copy(update={"place": place, "relay_image": relay_image})
