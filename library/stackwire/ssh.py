"""Existing servers that Stackwire connects to over SSH."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator, model_validator

import stackwire
from stackwire import Invalid, Secret, Unit
from stackwire.kit import IpAddress
from stackwire.net import L3Endpoint, L7Endpoint
from stackwire.net.server import Mirror, Server

__all__ = ["ExistingServerUnit", "Server"]


def _check_endpoint(text: str) -> str:
    endpoint = L3Endpoint.parse(text)
    if isinstance(endpoint, L7Endpoint) or getattr(endpoint, "protocol", "tcp") != "tcp":
        raise Invalid(f"{text!r} is not an SSH address", "Write host or host:port.")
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
        "the value is not a public SSH host key",
        "Paste the line in the server's /etc/ssh/ssh_host_ed25519_key.pub.",
    )


class ExistingServerUnit(
    Unit,
    type="ssh.existing-server",
    program="stackwire_units.ssh:program",
    lookup=True,
    shows=["endpoint"],
):
    """An existing Linux server, reached over SSH. Stackwire detects its CPUs, memory and disk size.

    Every command reads the private key again, and the key is never stored. Your own SSH config and
    agent are not used.
    """

    class Args(stackwire.Args):
        endpoint: Annotated[str, AfterValidator(_check_endpoint)]
        """The address of the SSH daemon, as `host` or `host:port`."""
        user: Annotated[str, AfterValidator(_check_user)] = "root"
        """The SSH user: root, or a user who may use sudo without a password."""
        key: Path | Secret
        """The private SSH key, without a passphrase: a file path, or a secret that holds the
        key.
        """
        host_key: Annotated[str, AfterValidator(_check_host_key)]
        """The server's public host key, like `ssh-ed25519 AAAA…`. No other host key is accepted."""
        address: IpAddress | None = None
        """The IP address at which the other servers reach this server. By default, the address on
        which the server accepts Stackwire's SSH connection.
        """
        prepare: bool = False
        """Let units install the software that they need on the server, which must run Debian or
        Ubuntu.
        """
        mirror: Mirror | None = None
        """The URL of a mirror from which the server downloads software when `prepare` is set: it
        fetches `MIRROR/HOST/PATH` instead of `https://HOST/PATH`.
        """

        @model_validator(mode="after")
        def _mirror_is_used(self) -> Self:
            if self.mirror and not self.prepare:
                raise Invalid(
                    "`mirror` has no effect, because nothing is downloaded without `prepare`",
                    "Set `prepare: true`, or remove `mirror`.",
                    ("mirror",),
                )
            return self

        @field_validator("key", mode="before")
        @classmethod
        def _refuse_inline(cls, value: object) -> object:
            if isinstance(value, str) and ("\n" in value or "PRIVATE KEY" in value):
                raise Invalid(
                    "a private key is a secret, and must not be written in the graph file",
                    "Give the key file's path, or store the key with `stackwire secret set` and "
                    "write {secret: NAME}.",
                )
            return value

    class Outputs(stackwire.Outputs):
        server: Server
