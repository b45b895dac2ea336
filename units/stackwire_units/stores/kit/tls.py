"""Whether a connection to an existing server is encrypted, and which authority vouches for it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from tempfile import NamedTemporaryFile
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from stackwire import Context, Invalid
from stackwire.k8s import Connection
from stackwire.k8s.entities.connections import ca_path
from stackwire.stores import StoreServer
from stackwire.stores.servers import ManagedServerArgs
from stackwire_units.k8s.connections import trusted_certificates

_TLS_REMEDY = (
    "If a private authority has signed the server's certificate, give that as the server's `ca`. "
    "`host` must be a name in the certificate. For a server without TLS, set `tls: false`. "
    "A host in the cluster ends in `.svc`."
)


def is_this_machine(host: str) -> bool:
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
    is_near = ctx.inputs.service or is_a_service or is_this_machine(host)
    return True if getattr(ctx.args, "ca", None) or not is_near else None


def authority_of(ctx: Context[Any]) -> str | None:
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
