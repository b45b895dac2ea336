"""Passwords, and the connections that carry them."""

import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stackwire import Context, Invalid, Late, Secret, deployment_of
from stackwire.k8s import Namespace
from stackwire.k8s.entities.connections import filled
from stackwire.stores import ServerArgs, StoreServer
from stackwire_units.kit import Forbidden, Placement, api_for, owner_of, random_text, value_in_use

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

    def fields(self, tls: bool | None, **parts: Any) -> dict[str, Any]:
        """Return the fields of a connection with this host, port, user, password and database."""
        return {"kind": self.kind, "url": filled(self.url(tls), **parts), **parts}

    def tenant_fields(
        self, server: StoreServer, name: str, user: Late[str], password: Late[Secret]
    ) -> dict[str, Any]:
        """Return the fields of a connection to one of a server's databases or buckets."""
        way = {"service": server.service, "ranges": server.ranges, "access": server.access}
        return way | self.fields(
            server.access.tls,
            host=server.host,
            port=server.port,
            user=user,
            password=password,
            database=name,
        )


def password_for(ctx: Context[Any], recover: Callable[[], str | None] | None = None) -> Secret:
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


def files_secret(server_name: str) -> str:
    """Return the name of the Secret with a server's files, of which `password` is one."""
    return f"{server_name}-files"


def secrets_in_use(place: Namespace, name: str, owner: str) -> list[str]:
    """Return the texts in the cluster's Secrets that may be the password of a database or bucket.

    Only Secrets of the owner's environment count, and those of any graph that have the name.
    """
    api = api_for(place.cluster.kubeconfig)
    try:
        secrets = api.items("/api/v1/secrets", fieldSelector="type=Opaque")
    except Forbidden:
        secrets = api.items(f"/api/v1/namespaces/{place.name}/secrets")
    naming: list[str] = []
    others: list[str] = []
    for secret in filter(owner_of, secrets):
        encoded = (secret.get("data") or {}).values()
        text = "\n".join(b64decode(each).decode(errors="replace") for each in encoded)
        if name in text:
            naming += _GENERATED.findall(text)
        elif deployment_of(owner_of(secret)) == deployment_of(owner):
            others += _GENERATED.findall(text)
    return list(dict.fromkeys(naming + others))


def _server_password(ctx: Context[Any]) -> str:
    if not isinstance(ctx.args, ServerArgs):
        return ""
    secret_name = files_secret(ctx.args.name or ctx.id)
    return value_in_use(ctx, Placement.chosen(ctx), secret_name, "password")
