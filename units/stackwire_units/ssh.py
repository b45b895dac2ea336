"""The program of `ssh.existing-server`: connects to a server and reads its size."""

import hashlib
from pathlib import Path

from stackwire import Context, Credential, Invalid, Secret
from stackwire.net import L3Endpoint, L4Endpoint
from stackwire.ssh import ExistingServerUnit, Server
from stackwire_units.kit import Remote, Unreachable, server_terminal

_MEASURE = """
echo "machine=$(cat /etc/machine-id)"
echo "address=$(echo "$SSH_CONNECTION" | cut -d' ' -f3)"
echo "cpus=$(nproc)"
echo "memory=$(sed -n 's/^MemTotal: *\\([0-9]*\\).*/\\1/p' /proc/meminfo)"
echo "disk=$(df -Pk /var/lib | tail -n 1 | tr -s ' ' | cut -d' ' -f2)"
"""
_SIZES = ("cpus", "memory", "disk")
# Sizes are rounded, since the kernel's reserved memory varies between boots and is not a change.
_ROUNDING_BYTES = 64 * 2**20


def program(ctx: Context[ExistingServerUnit]) -> ExistingServerUnit.Outputs:
    args = ctx.args
    parsed = L3Endpoint.parse(ctx.args.endpoint)
    server = Server(
        id=ctx.id,
        name=ctx.id,
        endpoint=parsed if isinstance(parsed, L4Endpoint) else L4Endpoint(**dict(parsed), port=22),
        address=args.address or parsed.host,
        user=args.user,
        key=Credential(f"{ctx.id}.key")
        if ctx.is_offline
        else ctx.credential("key", _read_key(args.key, ctx.folder)),
        host_key=args.host_key,
        cpus=0,
        memory=0,
        disk=0,
        prepare=args.prepare,
        mirror=args.mirror,
    )
    if ctx.is_offline:
        return ExistingServerUnit.Outputs(server=server)
    try:
        facts = _measure(server)
    except Unreachable as error:
        # A single unreachable server must not block every deploy to its cluster.
        if not (facts := dict(ctx.last_found)):
            raise
        ctx.warn(f"{error.cause}; using the server's last known details")
    sizes = {name: int(facts[name]) for name in _SIZES}
    identity = ctx.identify(facts, new_id=facts["machine"])
    server = server.model_copy(
        update={"id": identity, "address": args.address or facts["address"], **sizes}
    )
    ctx.status("endpoint", f"{server.user}@{server.endpoint}")
    ctx.status("cpus", server.cpus)
    ctx.status("memory", f"{sizes['memory'] / 2**30:.1f}Gi")
    ctx.status("disk", f"{sizes['disk'] / 2**30:.0f}Gi")
    ctx.terminal("ssh", server_terminal(server))
    return ExistingServerUnit.Outputs(server=server)


def _measure(server: Server) -> dict[str, str]:
    lines = Remote(server).run_as_user("sh", "-c", _MEASURE).splitlines()
    found = dict(line.partition("=")[::2] for line in lines)
    if not all(found.get(name, "").isdigit() for name in _SIZES):
        raise Invalid(
            f"could not read the CPUs, memory and disk size of {server.name}",
            "Check that the server runs Linux, and that the SSH user has a shell.",
        )
    # Clones of one image may share a machine id, or a host key, but seldom both.
    machine = hashlib.sha256(f"{found['machine']} {server.host_key}".encode()).hexdigest()[:16]
    in_bytes = {
        name: str(round(int(found[name]) * 1024 / _ROUNDING_BYTES) * _ROUNDING_BYTES)
        for name in ("memory", "disk")
    }
    return {"machine": machine, "address": found["address"], "cpus": found["cpus"], **in_bytes}


def _read_key(key: Path | Secret, folder: Path) -> str:
    try:
        text = (
            key.reveal()
            if isinstance(key, Secret)
            else (folder / key.expanduser()).read_text("utf-8-sig", "replace")
        )
    except OSError as error:
        raise Invalid(
            f"the key {key} cannot be read: {error.strerror}",
            "A relative path starts from the graph's folder.",
        ) from None
    if "PRIVATE KEY-----" not in text:
        raise Invalid(
            "`key` is not a private key",
            "Use the private key in OpenSSH's format, not the .pub file.",
        )
    # OpenSSH rejects a key that has lost its last line break, or gained carriage returns.
    return "".join(f"{line}\n" for line in text.strip().splitlines())
