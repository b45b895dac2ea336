from base64 import b64decode
from functools import partial
from typing import Any

from stackwire import Busy, Context, Deferred, Invalid, Late, Secret, StackwireError, when_known
from stackwire.k8s import SecretObject, SecretUnit
from stackwire_units.kit import (
    Objects,
    Placement,
    api_for,
    manifest,
    random_text,
    secret_checksum,
    secret_manifest,
)


def program(ctx: Context[SecretUnit]) -> SecretUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    objects = Objects(ctx, place.cluster, args)
    values: dict[str, Late[bytes]] = {
        key: when_known(_as_bytes, value) for key, value in args.data.items()
    }
    values |= {key: when_known(partial(_decoded, key), value) for key, value in args.base64.items()}
    values |= {
        key: _generated(objects, place, name, key, length) for key, length in args.generated.items()
    }
    objects.main(secret_manifest(place.namespace, name, values, args.type))
    ctx.status("keys", list(values))
    secret = SecretObject(
        **place.located(name), keys=list(values), checksum=secret_checksum(ctx, values)
    )
    return SecretUnit.Outputs(secret=secret)


def _generated(objects: Objects, place: Placement, name: str, key: str, length: int) -> bytes:
    ctx = objects.ctx

    def make() -> str:
        adopted = "" if ctx.is_rotating else _in_use(ctx, place, name, key)
        return adopted or random_text(length)

    def is_still_the_one(value: str) -> bool:
        """Whether to keep a generated value.

        A Secret that the instance comes to from another name has a value of its own, and that is
        the one in use.
        """
        secret = manifest("v1", "Secret", place.namespace, name)
        return objects.has_made(secret) or _in_use(ctx, place, name, key) in ("", value)

    value = ctx.generated(f"key {key}", make, keep=is_still_the_one)
    # Kept whatever its length: a database that was set up with it would lock everyone out.
    if (kept := len(value.reveal())) != length:
        ctx.warn(
            f"{key} is kept as it is, with {kept} characters and not {length}: "
            "`stackwire rotate` makes it anew"
        )
    return _as_bytes(value)


def _in_use(ctx: Context[Any], place: Placement, name: str, key: str) -> str:
    """Return the value in a Secret that is being taken over, which may be its last copy."""
    if ctx.is_offline:
        return ""
    try:
        live = (
            api_for(place.cluster.kubeconfig).get(
                f"/api/v1/namespaces/{place.namespace}/secrets/{name}"
            )
            or {}
        )
    except Busy:
        raise
    except StackwireError as error:
        raise Deferred(
            error.cause, error.remedy
        ) from None  # The run may yet open the way to the cluster.
    try:
        return b64decode((live.get("data") or {}).get(key, "")).decode()
    except UnicodeDecodeError:
        raise Invalid(
            f"the Secret {name} has a binary value for {key}", "Give that value under `base64`."
        ) from None


def _as_bytes(value: Secret | str) -> bytes:
    return (value.reveal() if isinstance(value, Secret) else value).encode()


def _decoded(key: str, value: Secret | str) -> bytes:
    try:
        return b64decode(b"".join(_as_bytes(value).split()), validate=True)
    except ValueError:
        raise Invalid(
            f"the value of base64.{key} is not base64", "Encode it, or move it to `data`."
        ) from None
