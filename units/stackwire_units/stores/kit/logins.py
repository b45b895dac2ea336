"""Passwords, and the connections that carry them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stackwire import Context, Invalid, Late, Secret
from stackwire.k8s.entities.connections import filled
from stackwire.stores import StoreServer
from stackwire_units.kit import random_text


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


def password_for(ctx: Context[Any]) -> Secret:
    """Return the instance's `password` arg, or else a generated one."""
    given: Secret | None = ctx.args.password
    if given and (not given.reveal() or "\0" in given.reveal()):
        raise Invalid("the password is empty, or holds a NUL", "Give another, or remove the arg.")
    return given or ctx.generated("password", random_text)
