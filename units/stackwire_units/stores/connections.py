"""Passwords, and the connections that carry them."""

import re
import socket
import subprocess
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from secrets import token_hex
from tempfile import NamedTemporaryFile
from threading import Thread
from typing import Any, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from stackwire import Context, Invalid, Late, Secret, StackwireError, deployment_of
from stackwire.contract.errors import sandbox_violation
from stackwire.k8s import Cluster, Connection, Namespace, Service
from stackwire.k8s.entities import ca_path, fill_connection_template
from stackwire.stores import ServerAccess, ServerArgs, StoreServer, StoreTenant
from stackwire.stores.base import DatabaseServerArgs, ManagedServerArgs
from stackwire_units.k8s import policies
from stackwire_units.k8s.connections import trusted_certificates
from stackwire_units.kit import (
    Forbidden,
    Live,
    Manifest,
    Placement,
    api_for,
    merged,
    owner_of,
    random_text,
)
from stackwire_units.kit.k8s.pod_access import LOOPBACK, PortForward, helper_pod, owner_reference
from stackwire_units.kit.k8s.secret_data import live_secret
from stackwire_units.stores.pods import restricted_pod

# MERGED stackwire_units.stores.kit.logins: Passwords, and the connections that carry them.


# A generated password anywhere in a text, or an access key's secret as a whole value.
_GENERATED = re.compile(
    r"^[\w+/=]{33,64}$|(?<![A-Za-z0-9])[A-Za-z0-9]{32}(?![A-Za-z0-9])", re.MULTILINE
)


@dataclass(frozen=True)
class Dialect:
    """How clients address one kind of server."""

    kind: str
    port: int
    """The usual one."""
    url: Callable[[bool | None], str]
    """Is told whether to use TLS, and returns a URL with a connection's parts in braces."""
    verifying_query: str = ""
    """The URL's query that has clients verify the certificate. `{ca}` is the authorities' file."""

    def fields(self, tls: bool | None, *, ca: str | None = None, **parts: Any) -> dict[str, Any]:
        """Return the fields of a connection with this host, port, user, password and database."""
        url = self.url(tls)
        if ca is not None:
            url = (
                f"{url.partition('?')[0]}?{self.verifying_query.format(ca=ca_path(parts['host']))}"
            )
        return {"kind": self.kind, "url": fill_connection_template(url, **parts), "ca": ca, **parts}

    def tenant_fields(
        self, server: StoreServer, name: str, user: Late[str], password: Late[Secret]
    ) -> dict[str, Any]:
        """Return the fields of a connection to one of a server's databases or buckets."""
        way = {"service": server.service, "ranges": server.ranges, "access": server.access}
        return way | self.fields(
            server.access.tls,
            ca=server.ca,
            host=server.host,
            port=server.port,
            user=user,
            password=password,
            database=name,
        )


def password_for(ctx: Context[Any], *, recover: Callable[[], str | None] | None = None) -> Secret:
    """Return the instance's `password` arg, or else a generated password.

    An instance that takes over an existing object keeps the password that `recover` finds. By
    default, that is the password of the server that the instance's `ServerArgs` describe.
    """
    given: Secret | None = ctx.args.password
    if given and (not given.reveal() or "\0" in given.reveal()):
        raise Invalid("the password is empty, or holds a NUL", "Give another, or remove the arg.")

    def make() -> str:
        in_use = None if ctx.is_rotating else (recover or partial(_server_password, ctx))()
        return in_use or random_text()

    return given or ctx.generated("password", make)


def candidate_passwords(server: StoreServer, name: str, owner: str) -> list[str]:
    """Return the texts in the cluster's Secrets that may be the password of a database or bucket.

    A Secret counts if it has the server's host and the name. If Stackwire runs the server, and so
    knows that it never asks for a password in the clear, the owner's other Secrets count too.
    """
    if not (place := server.access.place):
        return []
    api = api_for(place.cluster.kubeconfig)
    try:
        secrets = api.items("/api/v1/secrets", fieldSelector="type=Opaque")
    except Forbidden:
        secrets = api.items(f"/api/v1/namespaces/{place.name}/secrets")
    naming: list[str] = []
    others: list[str] = []
    for secret in filter(owner_of, secrets):
        text = _text_of(secret)
        if name in text and server.host in text:
            naming += _GENERATED.findall(text)
        elif server.access.pods and deployment_of(owner_of(secret)) == deployment_of(owner):
            others += _GENERATED.findall(text)
    return list(dict.fromkeys(naming + others))


def _server_password(ctx: Context[Any]) -> str | None:
    """Return the generated password in an existing server's files or variables."""
    if ctx.is_offline or not isinstance(ctx.args, ServerArgs):
        return None
    place = Placement.chosen(ctx)
    names = (f"{ctx.args.name or ctx.id}-{part}" for part in ("files", "env"))
    secrets = (live_secret(place.cluster.kubeconfig, place.namespace, name) for name in names)
    found = (it for each in filter(None, secrets) for it in _GENERATED.findall(_text_of(each)))
    return next((each for each in found if each not in str(ctx.args.settings)), None)


def _text_of(secret: Live) -> str:
    values = (secret.get("data") or {}).values()
    return "\n".join(b64decode(each).decode(errors="replace") for each in values)


# MERGED stackwire_units.stores.kit.tls: Whether a connection to an existing server is encrypted, and which authority vouches for it.


_TLS_REMEDY = (
    "If a private authority has signed the server's certificate, give that as the server's `ca`. "
    "`host` must be a name in the certificate. For a server without TLS, set `tls: false`. "
    "A host in the cluster ends in `.svc`."
)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def remedy_for(failure: str) -> str:
    """Return what to do about a failure of the administrator's session."""
    if re.search("ssl|tls|certificate", failure, re.IGNORECASE):
        return _TLS_REMEDY
    return "Check that the server runs, and its administrator's password and rights."


def uses_tls(ctx: Context[Any]) -> bool | None:
    """Return the `tls` arg. By default, a connection that leaves the cluster is encrypted."""
    tls: bool | None = ctx.args.tls
    if tls is not None:
        return tls
    host = (ctx.args.host or "").lower().rstrip(".")
    # Stackwire itself connects to a server with databases, and only a pod resolves a bare name.
    places = (getattr(ctx.inputs, name, None) for name in ("cluster", "namespace"))
    is_from_pods = any(places) or not isinstance(ctx.args, ManagedServerArgs)
    is_bare = is_from_pods and host.replace("-", "").isalnum()
    is_a_service = is_bare or host.endswith((".svc", ".svc.cluster.local"))
    is_near = ctx.inputs.service or is_a_service or is_loopback(host)
    return True if getattr(ctx.args, "ca", None) or not is_near else None


def _ca_certificates(ctx: Context[Any]) -> str | None:
    """Return a database server's `Connection.ca`, from its args."""
    if not (uses_tls(ctx) and ctx.args.verify_certificate):
        return None
    if not ctx.args.ca:
        return ""
    path = ctx.folder / ctx.args.ca.expanduser()
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise Invalid(f"{ctx.args.ca} holds no certificate in PEM", at=("ca",)) from None
    # Only the certificates: the file may hold a key too.
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)


def ca_file_in_pod(connection: Connection) -> str | None:
    """Return the file with the authorities in a pod that is wired to the connection."""
    return None if connection.ca is None else ca_path(connection.host)


@contextmanager
def ca_file(server: StoreServer) -> Iterator[str | None]:
    """Yield a file on this machine with the authorities to trust. None if nothing is verified."""
    if server.ca is None:
        yield None
        return
    with NamedTemporaryFile("w", suffix=".crt") as file:
        file.write(trusted_certificates(server))
        file.flush()
        yield file.name


# MERGED stackwire_units.stores.kit.existing: Describes a server that something else runs. It is not contacted for that.


S = TypeVar("S", bound=StoreServer)


def existing_connection(ctx: Context[Any], entity: type[S], dialect: Dialect, **settled: Any) -> S:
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
        access = _with_route(ctx, args, access)

    ctx.status("address", f"{host}:{port}")
    fields = dialect.fields(
        args.tls,
        ca=_ca_certificates(ctx) if isinstance(args, DatabaseServerArgs) else None,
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


def _with_route(ctx: Context[Any], args: ManagedServerArgs, access: ServerAccess) -> ServerAccess:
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
        is_relayed = bool(place) and not is_loopback(str(args.host))
    if not is_relayed and ctx.flags.is_confined:
        raise sandbox_violation(f"{args.host} is not in a cluster")
    relay_image = args.relay_image if is_relayed else None
    return access.model_copy(update={"place": place, "relay_image": relay_image})


# MERGED stackwire_units.stores.kit.tunnels: The way from a worker to a server, wherever that is.


Address = tuple[str, int]

_RELAY_LIFETIME_SECONDS = 12 * 3600


@contextmanager
def open_tunnel(target: StoreServer | StoreTenant) -> Iterator[Address]:
    """Yield an address at which this process reaches the server."""
    access = target.access
    if service := target.service:
        way = service.cluster.kubeconfig, service.namespace, f"service/{service.name}"
        try:
            forward = PortForward("kubectl", *way, target.port)
        except StackwireError as error:
            remedy = f"{error.remedy} If it is gone for good, `stackwire forget` what is on it."
            raise StackwireError(error.cause, remedy) from None
        with closing(forward):
            yield LOOPBACK, forward.local_port
    elif access.place and access.relay_image:
        with _open_relay(access.place, access.relay_image, (target.host, target.port)) as port:
            yield LOOPBACK, port
    else:
        yield target.host, target.port


@contextmanager
def _open_relay(place: Namespace, image: str, server: Address) -> Iterator[int]:
    """Yield a local port, each connection to which is carried by an `nc` in a pod."""
    api = api_for(place.cluster.kubeconfig)
    labels = {"stackwire/relay": token_hex(4)}
    template = _relay_pod(place.cluster, image, labels)
    way = place.cluster.kubeconfig, place.name, "stackwire-relay"
    with (
        helper_pod(*way, template, lambda _: None, _RELAY_LIFETIME_SECONDS) as pod,
        socket.create_server((LOOPBACK, 0)) as listener,
    ):
        if place.isolated:
            rules = [{"ports": [policies.port(server[1], "tcp")]}]
            policy = policies.policy(place.name, pod.job["metadata"]["name"], labels, egress=rules)
            owner = {"ownerReferences": [owner_reference("batch/v1", "Job", pod.job)]}
            path = api.path(policy["apiVersion"], policy["kind"], place.name)
            api.create(path, merged(policy, {"metadata": owner}))
        command = [*pod.command_prefix("relay"), "nc", *map(str, server)]
        Thread(target=_relay_connections, args=[listener, command], daemon=True).start()
        yield listener.getsockname()[1]


def _relay_pod(cluster: Cluster, image: str, labels: dict[str, str]) -> Manifest:
    security = restricted_pod(cluster, 65534)
    amounts = {"cpu": "100m", "memory": "32Mi"}
    container = {
        "name": "relay",
        "image": image,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": security["container"],
    }
    pod = {"containers": [container], "securityContext": security["pod"]}
    return {"metadata": {"labels": labels}, "spec": pod}


def _relay_connections(listener: socket.socket, command: list[str]) -> None:
    with suppress(OSError):  # The listener has been closed.
        while True:
            with listener.accept()[0] as client:
                subprocess.Popen(command, stdin=client.fileno(), stdout=client.fileno())
