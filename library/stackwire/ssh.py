"""stackwire.ssh"""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator, model_validator

import stackwire
from stackwire import Invalid, Secret, Unit
from stackwire.kit import IpAddress
from stackwire.net import L3Endpoint, L7Endpoint
from stackwire.net.server import Mirror, Server


def _check_endpoint(text: str) -> str:
    endpoint = L3Endpoint.parse(text)
    if isinstance(endpoint, L7Endpoint) or getattr(endpoint, "protocol", "tcp") != "tcp":
        raise Invalid(f"{text!r} is not where an SSH daemon listens", "Write host or host:port.")
    return text


def _check_user(name: str) -> str:
    if not re.fullmatch(r"\w[-\w.]{0,31}", name, re.ASCII):
        raise Invalid(f"{name!r} is not a user name", "Use letters, digits, '-', '_' and '.'.")
    return name


def _check_host_key(line: str) -> str:
    if match := re.search(
        r"(?:^|\s)((?:ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) AAAA[A-Za-z0-9+/]+=*)(?:\s|$)", line
    ):
        return match[1]
    raise Invalid(
        "this is not a host key",
        "Paste the line in the server's /etc/ssh/ssh_host_ed25519_key.pub.",
    )


class ExistingServerUnit(
    Unit,
    type="ssh.existing-server",
    program="stackwire_units.ssh:program",
    lookup=True,
    shows=["endpoint"],
):
    """A Linux server that already exists. Its CPUs, memory and disk are measured.

    The key is read afresh by every command and never stored. Your own SSH settings and agent are
    not used.
    """

    class Args(stackwire.Args):
        endpoint: Annotated[str, AfterValidator(_check_endpoint)]
        """`host` or `host:port`."""
        user: Annotated[str, AfterValidator(_check_user)] = "root"
        """root, or one who may use sudo without a password."""
        key: Path | Secret
        """A private key without a passphrase: a file, or a secret that holds one."""
        host_key: Annotated[str, AfterValidator(_check_host_key)]
        """The server's public key, like `ssh-ed25519 AAAA…`. No other is accepted."""
        address: IpAddress | None = None
        """The IP address at which the other servers reach it. By default, the one at which it takes
        this connection.
        """
        prepare: bool = False
        """Let the units that it is wired to install what they need. It must run Debian or Ubuntu.
        """
        mirror: Mirror | None = None
        """Where it then downloads programs: `MIRROR/HOST/PATH` in place of `https://HOST/PATH`."""

        @model_validator(mode="after")
        def _mirror_is_used(self) -> Self:
            if self.mirror and not self.prepare:
                raise Invalid("nothing is downloaded", "Set `prepare: true`.", ("mirror",))
            return self

        @field_validator("key", mode="before")
        @classmethod
        def _refuse_inline(cls, value: object) -> object:
            if isinstance(value, str) and ("\n" in value or "PRIVATE KEY" in value):
                remedy = (
                    "Give its path, or store it with `stackwire secret set` and write {secret: "
                    "NAME}."
                )
                raise Invalid(
                    "a private key is a secret, and secrets are never in this file", remedy
                )
            return value

    class Outputs(stackwire.Outputs):
        server: Server


# MERGED stackwire.ssh: Servers that are reached over SSH.


__all__ = ["ExistingServerUnit", "Server"]
