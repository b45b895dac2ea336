"""What config maps and secrets share."""

import hashlib
import hmac
import json
import secrets
import string
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, TypeAlias

import pulumi

from stackwire import Context, Late, Secret, when_known
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire_units.kit.k8s.manifests import Manifest, manifest

SecretValue: TypeAlias = "Late[Secret] | Late[str] | Late[bytes]"


def secret_manifest(
    namespace: str, name: str, values: Mapping[str, SecretValue], kind: str | None = None
) -> Manifest:
    """Return a Secret with these secrets, texts or bytes, all marked as secret for Pulumi."""
    data = {key: pulumi.Output.secret(when_known(_base64, value)) for key, value in values.items()}
    return manifest("v1", "Secret", namespace, name, type=kind, data=data)


def random_text(length: int = 32) -> str:
    """Return letters and digits for a password. They need no escaping anywhere."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


def checksum(content: Any) -> Late[str]:
    """Return a short checksum of a map. In a pod's annotation, it rolls the pods on a change."""
    return when_known(
        lambda *parts: hashlib.sha256(_spelt_out(parts)).hexdigest()[:16], *_flat(content)
    )


def secret_checksum(ctx: Context[Any], content: Mapping[str, SecretValue]) -> Late[str]:
    """Return a keyed checksum, from which a weak secret cannot be guessed.

    Outside a graph there is no key, and it is empty.
    """
    if not ctx.owner:
        return ""
    key = ctx.generated(CHECKSUM_KEY, lasting=True).reveal().encode()
    digest = when_known(
        lambda *parts: hmac.new(key, _spelt_out(parts), "sha256").hexdigest()[:16], *_flat(content)
    )
    return pulumi.Output.unsecret(digest) if isinstance(digest, pulumi.Output) else digest


def _flat(content: Any) -> list[Any]:
    return [part for pair in sorted(content.items()) for part in pair]


def _spelt_out(parts: tuple[Any, ...]) -> bytes:
    return json.dumps(parts, default=_base64).encode()


def _base64(value: Secret | str | bytes) -> str:
    content = value.reveal() if isinstance(value, Secret) else value
    return b64encode(content.encode() if isinstance(content, str) else content).decode()
