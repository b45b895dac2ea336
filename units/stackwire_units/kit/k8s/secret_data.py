"""Builds Kubernetes Secrets, reads their existing values, and computes checksums of config."""

import hashlib
import hmac
import json
import secrets
import string
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import pulumi

from stackwire import (
    Busy,
    Context,
    Credential,
    Deferred,
    Invalid,
    Late,
    Secret,
    StackwireError,
    when_known,
)
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire_units.kit.k8s.api import Live, api_for
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.manifests import (
    PLAIN_KEYS_ANNOTATION,
    Manifest,
    annotations_of,
    manifest,
)
from stackwire_units.kit.k8s.placement import Placement

_KEY_ANNOTATION = "stackwire/checksum-key"

SecretValue: TypeAlias = "Late[Secret] | Late[str] | Late[bytes]"


def secret_manifest(
    namespace: str,
    name: str,
    values: Mapping[str, SecretValue],
    kind: str | None = None,
    *,
    plain_keys: Collection[str] = (),
) -> Manifest:
    """Return the manifest of a Secret with these values, all marked as Pulumi secrets.

    `plain_keys` lists keys that are not secret, such as a host. Their values are not masked when an
    error quotes a pod's log.
    """
    data = {key: pulumi.Output.secret(when_known(_base64, value)) for key, value in values.items()}
    secret = manifest("v1", "Secret", namespace, name, type=kind, data=data)
    if plain_keys:
        secret["metadata"]["annotations"] = {PLAIN_KEYS_ANNOTATION: ",".join(sorted(plain_keys))}
    return secret


def random_text(length: int = 32) -> str:
    """Return random letters and digits for a password. They never need escaping."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


def checksum(content: Any) -> Late[str]:
    """Return a short checksum of a map.

    As a pod annotation, it restarts pods when the map changes.
    """
    return when_known(
        lambda *parts: hashlib.sha256(_serialize(parts)).hexdigest()[:16], *_flatten(content)
    )


def secret_checksum(ctx: Context[Any], content: Mapping[str, SecretValue]) -> Late[str]:
    """Return a checksum of secret values. It is an HMAC, so it cannot be used to guess a secret.

    In plain Pulumi there is no HMAC key, and the result is empty.
    """
    if not ctx.owner:
        return ""
    key = _checksum_key(ctx).encode()
    digest = when_known(
        lambda *parts: hmac.new(key, _serialize(parts), "sha256").hexdigest()[:16],
        *_flatten(content),
    )
    return pulumi.Output.unsecret(digest) if isinstance(digest, pulumi.Output) else digest


def checksum_key_annotation(ctx: Context[Any]) -> dict[str, pulumi.Output[str]]:
    """Return the annotation that stores the key of `secret_checksum` on a Secret.

    An adoption recovers the key from there. With a new key, every pod that uses the Secret would
    restart.
    """
    return {_KEY_ANNOTATION: pulumi.Output.secret(_checksum_key(ctx))}


def _checksum_key(ctx: Context[Any]) -> str:
    def make() -> str:
        claims = (claim for claim in ctx.claims.values() if isinstance(claim, ObjectClaim))
        for claim in (claim for claim in claims if claim.kind == "Secret"):
            live = live_secret(claim.kubeconfig, str(claim.namespace), claim.name)
            if key := live and annotations_of(live).get(_KEY_ANNOTATION):
                return str(key)
        return secrets.token_urlsafe()

    return ctx.generated(CHECKSUM_KEY, make, lasting=True).reveal()


def live_secret(kubeconfig: Credential, namespace: str, name: str) -> Live | None:
    """Return a Secret from the cluster, or None if the Secret or the cluster does not exist."""
    if not kubeconfig.is_issued:
        return None
    try:
        return api_for(kubeconfig).get(f"/api/v1/namespaces/{namespace}/secrets/{name}")
    except Busy:
        raise
    except StackwireError as error:
        # An instance that has not run yet may restore access to the cluster.
        raise Deferred(error.cause, error.remedy) from None


def value_in_use(ctx: Context[Any], place: Placement, secret_name: str, key: str) -> str:
    """Return a value of an existing Secret, which may be the last copy of a generated secret.

    Empty if there is no such value, or if the instance's secrets are being rotated.
    """
    if ctx.is_offline or ctx.is_rotating:
        return ""
    live = live_secret(place.cluster.kubeconfig, place.namespace, secret_name) or {}
    try:
        return b64decode((live.get("data") or {}).get(key, "")).decode()
    except UnicodeDecodeError:
        cause = f"the Secret {secret_name} has a binary value for {key}"
        raise Invalid(cause, "Give that value under `base64`.") from None


def _flatten(content: Any) -> list[Any]:
    return [part for pair in sorted(content.items()) for part in pair]


def _serialize(parts: tuple[Any, ...]) -> bytes:
    return json.dumps(parts, default=_base64).encode()


def _base64(value: Secret | str | bytes) -> str:
    content = value.reveal() if isinstance(value, Secret) else value
    return b64encode(content.encode() if isinstance(content, str) else content).decode()
