"""The program of `net.load-balancer`: runs HAProxy as a systemd service on a server."""

from stackwire import Context, StackwireError, when_known
from stackwire.net import L4Endpoint, LoadBalancer, LoadBalancerUnit, visibility_of
from stackwire_units.kit import (
    Remote,
    ServerClaim,
    ServerMark,
    is_reachable_yet,
    performed,
    require_engine,
)

_SERVICE = """\
[Unit]
Description=Stackwire's load balancer
After=network-online.target
Wants=network-online.target

[Service]
Type=notify
ExecStart=haproxy -Ws -f {config}
ExecReload=kill -USR2 $MAINPID
KillMode=mixed
Restart=always

[Install]
WantedBy=multi-user.target
"""
_START = """
systemctl daemon-reload
systemctl enable --quiet "$1"
systemctl reload-or-restart "$1" ||
  { echo "Is HAProxy's port taken? See: journalctl -u $1" >&2; exit 1; }
"""
_REMOVE = """
[ ! -e "/etc/systemd/system/$1" ] || systemctl disable --quiet --now "$1"
rm -f "/etc/systemd/system/$1" "$2"
systemctl daemon-reload
rmdir "${2%/*}" 2>/dev/null || true
"""


class BalancerClaim(ServerClaim, type="net.load-balancer"):
    """The claim on the HAProxy service that listens on one port of a server."""

    port: int

    def mark(self, remote: Remote) -> ServerMark | None:
        text = remote.read(_config_of(self.port))
        owner, _, server_id = (text or "").partition("\n")[0].removeprefix("# ").partition(" ")
        return ServerMark(owner, server_id) if text else None

    def take_down(self) -> None:
        Remote(self.server).script(_REMOVE, _service_of(self.port), _config_of(self.port))


def program(ctx: Context[LoadBalancerUnit]) -> LoadBalancerUnit.Outputs:
    require_engine(ctx)
    args = ctx.args
    server = ctx.inputs.server
    backends = ctx.inputs.backends
    if args.port == args.backend_port and server.id in (backend.id for backend in backends):
        cause = f"the load balancer on {server.name} would forward port {args.port} to itself"
        raise StackwireError(cause, "Choose another `port`, or another server.")
    targets = [
        L4Endpoint(host=backend.address, port=args.backend_port).address for backend in backends
    ]
    claim = BalancerClaim(
        key=f"ssh/{server.id}/port/{args.port}",
        label=f"HAProxy {server.name}:{args.port}",
        declared={
            **args.model_dump(include={"algorithm", "health_check", "health_path"}),
            "backends": targets,
        },
        server=server,
        port=args.port,
    )
    ctx.claim(claim)
    remote = Remote(server, lambda: ctx.progress(f"setting up HAProxy on {server.name}"))
    if is_reachable_yet(server) and server.prepare:
        remote.require_preparable()
    elif is_reachable_yet(server):
        remote.require("haproxy", "systemctl")
    performed(ctx, lambda: set_up_balancer(remote, ctx.owner, args, list(map(str, targets))))
    host = args.host or server.address
    endpoint = L4Endpoint(host=host, port=args.port, visibility=when_known(visibility_of, host))
    ctx.status("endpoint", endpoint.text)
    ctx.status("backends", targets)
    balancer = LoadBalancer(
        endpoint=endpoint,
        backends=[backend.id for backend in backends],
        backend_port=args.backend_port,
    )
    return LoadBalancerUnit.Outputs(load_balancer=balancer, endpoint=endpoint)


def set_up_balancer(
    remote: Remote, owner: str, args: LoadBalancerUnit.Args, targets: list[str]
) -> None:
    """Start HAProxy on the server with these backends, or reload it if it is already running."""
    server = remote.server
    if server.prepare:
        remote.install("haproxy")
    settings = haproxy_config(args, targets, ipv6=":" in str(server.address))
    config = f"# {owner} {server.id}\n{settings}"
    remote.run("haproxy", "-c", "-f", "/dev/stdin", stdin=config)
    remote.write(_config_of(args.port), config)
    service = _service_of(args.port)
    unit = _SERVICE.format(config=_config_of(args.port))
    remote.write(f"/etc/systemd/system/{service}", unit, "644")
    remote.script(_START, service)


def _service_of(port: int) -> str:
    return f"stackwire-balancer-{port}.service"


def _config_of(port: int) -> str:
    return f"/etc/stackwire/balancer-{port}.cfg"


def haproxy_config(args: LoadBalancerUnit.Args, targets: list[str], *, ipv6: bool) -> str:
    check = "check check-ssl verify none" if args.health_check == "https" else "check"
    lines = [
        *("global", "  uid 65534", "  gid 65534", "listen balancer", "  mode tcp"),
        f"  bind :::{args.port} v4v6" if ipv6 else f"  bind :{args.port}",
        f"  balance {args.algorithm}",
        *(["  hash-type consistent"] if args.algorithm == "source" else []),
        *([f"  option httpchk GET {args.health_path}"] if args.health_check != "tcp" else []),
        *("  option redispatch", "  timeout connect 2s", "  timeout check 5s"),
        # Watches and terminal sessions can be idle for hours.
        *("  timeout client 4h", "  timeout server 4h"),
        *(
            f"  server s{n} {target} {check} inter 2s downinter 500ms rise 1 fall 3"
            for n, target in enumerate(targets)
        ),
    ]
    return "".join(f"{line}\n" for line in lines)
