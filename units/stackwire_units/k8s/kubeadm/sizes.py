from collections.abc import Iterator, Sequence

from stackwire import StackwireError
from stackwire.k8s.args.nodes import NodeArgs
from stackwire.kit import amount_of
from stackwire.ssh import Server

# A machine that is sold with 4 GiB shows about 3.8, and so it is with disks.
_SHOWN_SHARE = 0.9


def refuse_unfit(servers: Sequence[Server], args: NodeArgs) -> None:
    """Fail, naming every server that is too small.

    A size that is not known yet is judged when the run gets here.
    """
    if faults := [
        f"{server.name} has {lack}" for server in servers for lack in _lacks(server, args)
    ]:
        raise StackwireError(
            "\n".join(faults), "Wire larger servers, or lower `node_size` or `storage_size`."
        )
    for index, server in enumerate(servers):
        if twin := next((each for each in servers[:index] if each.id == server.id), None):
            raise StackwireError(
                f"{twin.name} and {server.name} are the same machine", "Wire it once."
            )


def _lacks(server: Server, args: NodeArgs) -> Iterator[str]:
    if isinstance(server.cpus, int) and server.cpus < args.node_size.cpus:
        yield f"{server.cpus} CPUs, and needs {args.node_size.cpus}"
    for what, has, needs in (
        ("memory", server.memory, args.node_size.memory),
        ("disk", server.disk, args.storage_size),
    ):
        if isinstance(has, int) and has < float(amount_of(needs)) * _SHOWN_SHARE:
            yield f"{has / 2**30:.1f}Gi of {what}, and needs {needs}"
