"""Connections to data servers: their URLs, passwords, TLS settings and tunnels."""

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

# Matches a generated password anywhere in a text, or an access key's secret as a whole line.
_GENERATED = re.compile(
    r"^[\w+/=]{33,64}$|(?<![A-Za-z0-9])[A-Za-z0-9]{32}(?![A-Za-z0-9])", re.MULTILINE
)
_TLS_REMEDY = (
    "If a private CA signed the server's certificate, set the server's `ca` to that CA's file. "
    "`host` must be a name in the certificate. For a server without TLS, set `tls: false`. "
    "For a server in the cluster, use a `host` that ends in `.svc`."
)
Address = tuple[str, int]

_RELAY_LIFETIME_SECONDS = 12 * 3600
S = TypeVar("S", bound=StoreServer)


@dataclass(frozen=True)
class Dialect:
    """How clients connect to one kind of server: the default port and the URL format."""

    kind: str
    port: int
    """The server's default port."""
    url: Callable[[bool | None], str]
    """Takes whether TLS is used, and returns a URL template with fields like `{host}` and
    `{port}`.
    """
    verifying_query: str = ""
    """The URL query that makes clients verify the server's certificate. `{ca}` is the CA file."""

    def fields(self, tls: bool | None, *, ca: str | None = None, **parts: Any) -> dict[str, Any]:
        """Return a `Connection`'s fields, given its host, port, user, password and database."""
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
        route = {"service": server.service, "ranges": server.ranges, "access": server.access}
        return route | self.fields(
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

    An instance that adopts an existing object keeps the password that `recover` returns. By
    default, that password is read from the Secrets of the server that the instance's `ServerArgs`
    describe.
    """
    given: Secret | None = ctx.args.password
    if given and (not given.reveal() or "\0" in given.reveal()):
        raise Invalid(
            "the password is empty or contains a NUL character",
            "Set a valid `password`, or remove the arg to generate one.",
        )

    def make() -> str:
        in_use = None if ctx.is_rotating else (recover or partial(_server_password, ctx))()
        return in_use or random_text()

    return given or ctx.generated("password", make)


def candidate_passwords(server: StoreServer, name: str, owner: str) -> list[str]:
    """Return values from the cluster's Secrets that may be a database's or bucket's password.

    A Secret is searched if it mentions the server's host and `name`. If Stackwire runs the server,
    the owner's other Secrets are searched too: trying their values is safe, because that server
    never asks for a password in plain text.
    """
    if not (place := server.access.place):
        return []
    api = api_for(place.cluster.kubeconfig)
    try:
        secrets = api.items("/api/v1/secrets", fieldSelector="type=Opaque")
    except Forbidden:
        secrets = api.items(f"/api/v1/namespaces/{place.name}/secrets")
    matching: list[str] = []
    others: list[str] = []
    for secret in filter(owner_of, secrets):
        text = _text_of(secret)
        if name in text and server.host in text:
            matching += _GENERATED.findall(text)
        elif server.access.pods and deployment_of(owner_of(secret)) == deployment_of(owner):
            others += _GENERATED.findall(text)
    return list(dict.fromkeys(matching + others))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def remedy_for(failure: str) -> str:
    """Return advice for the user, given the error text of a failed administrator connection."""
    if re.search("ssl|tls|certificate", failure, re.IGNORECASE):
        return _TLS_REMEDY
    return "Check that the server is running, and the administrator's password and privileges."


def uses_tls(ctx: Context[Any]) -> bool | None:
    """Return the `tls` arg. By default, True unless the server is in the cluster or on loopback."""
    tls: bool | None = ctx.args.tls
    if tls is not None:
        return tls
    host = (ctx.args.host or "").lower().rstrip(".")
    # A name without dots means a Service only if it is resolved from a pod. Stackwire may connect
    # directly to a server on which it creates databases.
    places = (getattr(ctx.inputs, name, None) for name in ("cluster", "namespace"))
    is_from_pods = any(places) or not isinstance(ctx.args, ManagedServerArgs)
    is_bare = is_from_pods and host.replace("-", "").isalnum()
    is_a_service = is_bare or host.endswith((".svc", ".svc.cluster.local"))
    is_local = ctx.inputs.service or is_a_service or is_loopback(host)
    return True if getattr(ctx.args, "ca", None) or not is_local else None


def ca_file_in_pod(connection: Connection) -> str | None:
    """Return the path of the CA file inside a pod that is wired to the connection, if it has
    one.
    """
    return None if connection.ca is None else ca_path(connection.host)


@contextmanager
def ca_file(server: StoreServer) -> Iterator[str | None]:
    """Yield a local temporary file with the server's trusted CAs, or None if TLS is not
    verified.
    """
    if server.ca is None:
        yield None
        return
    with NamedTemporaryFile("w", suffix=".crt") as file:
        file.write(trusted_certificates(server))
        file.flush()
        yield file.name


def existing_connection(
    ctx: Context[Any], entity: type[S], dialect: Dialect, **overrides: Any
) -> S:
    """Return the connection to an existing server from the instance's args, without contacting it.

    `overrides` replaces some of the args.
    """
    args = ctx.args.model_copy(update={"tls": uses_tls(ctx)} | overrides)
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
    # The id omits the address, so that the databases keep their identity if the address changes.
    server_id = f"existing/{ctx.id}"
    return entity(id=server_id, service=service, ranges=args.ranges, access=access, **fields)


def port_of(ctx: Context[Any], dialect: Dialect) -> int:
    service: Service | None = ctx.inputs.service
    offered = [port.port for port in service.ports.values()] if service else []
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


def _server_password(ctx: Context[Any]) -> str | None:
    """Return the generated password from the Secrets of an already deployed server, if any."""
    if ctx.is_offline or not isinstance(ctx.args, ServerArgs):
        return None
    place = Placement.chosen(ctx)
    names = (f"{ctx.args.name or ctx.id}-{part}" for part in ("files", "env"))
    secrets = (live_secret(place.cluster.kubeconfig, place.namespace, name) for name in names)
    texts = map(_text_of, filter(None, secrets))
    found = (password for text in texts for password in _GENERATED.findall(text))
    return next((password for password in found if password not in str(ctx.args.settings)), None)


def _text_of(secret: Live) -> str:
    values = (secret.get("data") or {}).values()
    return "\n".join(b64decode(value).decode(errors="replace") for value in values)


def _ca_certificates(ctx: Context[Any]) -> str | None:
    """Return the CA certificates to trust: "" for the public CAs, or None to skip verification."""
    if not (uses_tls(ctx) and ctx.args.verify_certificate):
        return None
    if not ctx.args.ca:
        return ""
    path = ctx.folder / ctx.args.ca.expanduser()
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise Invalid(f"the file {ctx.args.ca} contains no PEM certificate", at=("ca",)) from None
    # Return only the certificates, because the file may also contain a private key.
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)


@contextmanager
def open_tunnel(target: StoreServer | StoreTenant) -> Iterator[Address]:
    """Yield a host and port at which this process can connect to the server.

    The connection goes through a port forward, through a relay pod, or directly.
    """
    access = target.access
    if service := target.service:
        location = service.cluster.kubeconfig, service.namespace, f"service/{service.name}"
        try:
            forward = PortForward("kubectl", *location, target.port)
        except StackwireError as error:
            remedy = (
                f"{error.remedy} If the server is permanently gone, run `stackwire forget` for "
                "its databases and buckets."
            )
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
    """Yield a local port whose connections are relayed to the server by `nc` in a helper pod."""
    api = api_for(place.cluster.kubeconfig)
    labels = {"stackwire/relay": token_hex(4)}
    template = _relay_pod(place.cluster, image, labels)
    location = place.cluster.kubeconfig, place.name, "stackwire-relay"
    with (
        helper_pod(*location, template, lambda _: None, _RELAY_LIFETIME_SECONDS) as pod,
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
