"""Passwords, and the connections that carry them."""

import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stackwire import Context, Invalid, Late, Secret, deployment_of
from stackwire.k8s.entities.connections import ca_path, filled
from stackwire.stores import ServerArgs, StoreServer
from stackwire_units.kit import Forbidden, Live, Placement, api_for, owner_of, random_text
from stackwire_units.kit.k8s.key_values import live_secret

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
        return {"kind": self.kind, "url": filled(url, **parts), "ca": ca, **parts}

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


def secrets_in_use(server: StoreServer, name: str, owner: str) -> list[str]:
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
