import secrets
import string
from base64 import b64decode
from functools import partial
from typing import Any

from stackwire import Context, Invalid, Late, Secret, when_known
from stackwire.k8s import SecretObject, SecretUnit
from stackwire_units.k8s.key_values import secret_checksum, secret_manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.place import Place


def program(ctx: Context[SecretUnit]) -> SecretUnit.Outputs:
    args, place = ctx.args, Place.chosen(ctx.args, ctx.inputs)
    name = args.name or ctx.id
    values: dict[str, Late[bytes]] = {key: when_known(_as_bytes, value) for key, value in args.data.items()}
    values |= {key: when_known(partial(_decoded, key), value) for key, value in args.base64.items()}
    values |= {key: _generated(ctx, key, length) for key, length in args.generated.items()}
    Objects(ctx, place.cluster, args).main(secret_manifest(place.namespace, name, values, args.type))
    ctx.status("keys", list(values))
    secret = SecretObject(**place.located(name), keys=list(values), checksum=secret_checksum(ctx, values))
    return SecretUnit.Outputs(secret=secret)


def _generated(ctx: Context[Any], key: str, length: int) -> bytes:
    def make() -> str:
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))

    # Kept whatever its length: a database that was set up with it would lock everyone out.
    return _as_bytes(ctx.generated(f"key {key}", make))


def _as_bytes(value: Secret | str) -> bytes:
    return (value.reveal() if isinstance(value, Secret) else value).encode()


def _decoded(key: str, value: Secret | str) -> bytes:
    try:
        return b64decode(b"".join(_as_bytes(value).split()), validate=True)
    except ValueError:
        raise Invalid(f"the value of base64.{key} is not base64", "Encode it, or move it to `data`.") from None
