from base64 import b64decode
from functools import partial

from stackwire import Context, Invalid, Late, Secret, when_known
from stackwire.k8s import SecretObject, SecretUnit
from stackwire_units.kit import (
    Objects,
    Placement,
    manifest,
    random_text,
    secret_checksum,
    secret_manifest,
    value_in_use,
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
    objects.main(
        secret_manifest(place.namespace, name, values, args.type), holds_data=bool(args.generated)
    )
    ctx.status("keys", list(values))
    secret = SecretObject(
        **place.located(name), keys=list(values), checksum=secret_checksum(ctx, values)
    )
    return SecretUnit.Outputs(secret=secret)


def _generated(objects: Objects, place: Placement, name: str, key: str, length: int) -> bytes:
    ctx = objects.ctx

    def make() -> str:
        return value_in_use(ctx, place, name, key) or random_text(length)

    def is_still_the_one(value: str) -> bool:
        """Whether to keep a generated value.

        A Secret that the instance comes to from another name has a value of its own, and that is
        the one in use.
        """
        secret = manifest("v1", "Secret", place.namespace, name)
        return objects.has_made(secret) or value_in_use(ctx, place, name, key) in ("", value)

    value = ctx.generated(f"key {key}", make, keep=is_still_the_one)
    # Kept whatever its length: a database that was set up with it would lock everyone out.
    if (kept := len(value.reveal())) != length:
        ctx.warn(
            f"{key} is kept as it is, with {kept} characters and not {length}: "
            "`stackwire rotate` makes it anew"
        )
    return _as_bytes(value)


def _as_bytes(value: Secret | str) -> bytes:
    return (value.reveal() if isinstance(value, Secret) else value).encode()


def _decoded(key: str, value: Secret | str) -> bytes:
    try:
        return b64decode(b"".join(_as_bytes(value).split()), validate=True)
    except ValueError:
        raise Invalid(
            f"the value of base64.{key} is not base64", "Encode it, or move it to `data`."
        ) from None
