"""The programs for ConfigMaps, Secrets and volumes, and the manifests of pod volumes."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import partial
from secrets import token_bytes, token_hex

from stackwire import Context, Invalid, Late, Secret, when_known
from stackwire.k8s import (
    ConfigMap,
    ConfigMapUnit,
    GeneratedValue,
    KeyValues,
    PodVolume,
    Projection,
    SecretObject,
    SecretUnit,
    Storage,
    Volume,
    VolumeUnit,
)
from stackwire.k8s.args.pod import Files
from stackwire.k8s.storage import files_by_key
from stackwire.kit import canonical_quantity
from stackwire_units.kit import (
    Manifest,
    Objects,
    Placement,
    VolumeClaim,
    checksum,
    manifest,
    present,
    random_text,
    secret_checksum,
    secret_manifest,
    value_in_use,
)


def config_map(ctx: Context[ConfigMapUnit]) -> ConfigMapUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    texts = dict(args.data)
    binaries = {}
    for key, path in files_by_key(args.files, ctx.folder, args.data).items():
        content = path.read_bytes()
        try:
            texts[key] = content.decode()
        except UnicodeDecodeError:
            binaries[key] = b64encode(content).decode()
    body = manifest("v1", "ConfigMap", place.namespace, name, data=texts, binaryData=binaries)
    Objects(ctx, place.cluster, args).main(body)
    content_by_key = {**texts, **binaries}
    ctx.status("keys", list(content_by_key))
    digest = checksum(content_by_key)
    if args.inline_secrets:
        digest = checksum({"data": digest, "secrets": secret_checksum(ctx, args.inline_secrets)})
    config = ConfigMap(**place.located(name), keys=list(content_by_key), checksum=digest)
    return ConfigMapUnit.Outputs(config=config)


def secret(ctx: Context[SecretUnit]) -> SecretUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    objects = Objects(ctx, place.cluster, args)
    values: dict[str, Late[bytes]] = {
        key: when_known(_as_bytes, value) for key, value in args.data.items()
    }
    values |= {key: when_known(partial(_decoded, key), value) for key, value in args.base64.items()}
    values |= {
        key: _generated_value(
            objects,
            place,
            name,
            key,
            GeneratedValue(length=form) if isinstance(form, int) else form,
        )
        for key, form in args.generated.items()
    }
    objects.main(
        secret_manifest(place.namespace, name, values, args.type), holds_data=bool(args.generated)
    )
    ctx.status("keys", list(values))
    secret = SecretObject(
        **place.located(name), keys=list(values), checksum=secret_checksum(ctx, values)
    )
    return SecretUnit.Outputs(secret=secret)


def volume(ctx: Context[VolumeUnit]) -> VolumeUnit.Outputs:
    args = ctx.args
    place = Placement.ready(ctx)
    name = args.name or ctx.id
    claim = manifest("v1", "PersistentVolumeClaim", place.namespace, name, spec=volume_spec(args))
    applied = Objects(ctx, place.cluster, args).keeping(args.keep).main(claim)
    ctx.claim(VolumeClaim.of(ctx, place.cluster.id, applied.manifest))
    ctx.status("size", args.size)
    volume = Volume(**place.located(name), source=ctx.source, access_modes=[*args.access_modes])
    return VolumeUnit.Outputs(volume=volume)


def volume_source(volume: PodVolume, config: Mapping[str, KeyValues]) -> Manifest:
    """Return the source of a pod volume: its manifest without the name.

    `config` holds the wired ConfigMaps and Secrets, by name.
    """
    mode = {"defaultMode": int(volume.mode, 8)} if volume.mode else {}
    if volume.config:
        kind, keys = _config_source(volume, config[volume.config])
        if kind == "secret":
            keys["secretName"] = keys.pop("name")
        return {kind: keys | mode}
    if volume.fields:
        return {"downwardAPI": _downward_api_source(volume) | mode}
    if volume.projected:
        return {
            "projected": {
                "sources": [_projection_source(part, config) for part in volume.projected]
            }
            | mode
        }
    if volume.host_path:
        return {"hostPath": present({"path": volume.host_path, "type": volume.host_path_type})}
    if volume.ephemeral:
        return {"ephemeral": {"volumeClaimTemplate": claim_template(None, volume.ephemeral)}}
    limits = {
        "medium": "Memory" if volume.memory else None,
        "sizeLimit": volume.size and canonical_quantity(volume.size),
    }
    return volume.other or {"emptyDir": present(limits)}


def claim_template(name: str | None, storage: Storage) -> Manifest:
    metadata = present({"name": name, "labels": storage.labels, "annotations": storage.annotations})
    return present({"metadata": metadata, "spec": volume_spec(storage)})


def volume_spec(storage: Storage) -> Manifest:
    return present(
        {
            "accessModes": storage.access_modes,
            "storageClassName": storage.storage_class,
            "resources": {"requests": {"storage": canonical_quantity(storage.size)}},
            "volumeName": storage.volume_name,
            "selector": storage.volume_selector,
            "dataSource": storage.data_source,
        }
    )


def _generated_value(
    objects: Objects, place: Placement, name: str, key: str, form: GeneratedValue
) -> bytes:
    ctx = objects.ctx

    def generate() -> str:
        return value_in_use(ctx, place, name, key) or _random_value(form)

    def should_keep(value: str) -> bool:
        """Return whether to keep a previously generated value.

        If the instance has switched to another existing Secret, that Secret's own value is in use
        and wins.
        """
        secret = manifest("v1", "Secret", place.namespace, name)
        return objects.has_made(secret) or value_in_use(ctx, place, name, key) in ("", value)

    value = ctx.generated(f"key {key}", generate, keep=should_keep)
    # Keep the value even if `length` has changed. A database that was set up with it would reject a
    # new value.
    if (kept := len(value.reveal())) != (length := len(_random_value(form))):
        ctx.warn(
            f"the generated value of {key} keeps its {kept} characters instead of {length}: run "
            "`stackwire rotate` to generate a new value"
        )
    return _as_bytes(value)


def _random_value(form: GeneratedValue) -> str:
    if form.format == "base64":
        return b64encode(token_bytes(form.length)).decode()
    return (
        token_hex(form.length)[: form.length] if form.format == "hex" else random_text(form.length)
    )


def _as_bytes(value: Secret | str) -> bytes:
    return (value.reveal() if isinstance(value, Secret) else value).encode()


def _decoded(key: str, value: Secret | str) -> bytes:
    try:
        return b64decode(b"".join(_as_bytes(value).split()), validate=True)
    except ValueError:
        raise Invalid(
            f"the value of base64.{key} is not valid base64",
            "Encode the value in base64, or move it to `data`.",
        ) from None


def _projection_source(part: Projection, config: Mapping[str, KeyValues]) -> Manifest:
    if part.config:
        return dict([_config_source(part, config[part.config])])
    if part.fields:
        return {"downwardAPI": _downward_api_source(part)}
    token = {"path": part.token, "audience": part.audience, "expirationSeconds": part.lifetime}
    return {"serviceAccountToken": present(token)}


def _config_source(files: Files, source: KeyValues) -> tuple[str, Manifest]:
    items = [{"key": key, "path": path} for path, key in files.items.items()]
    fields = present({"name": source.name, "items": items, "optional": files.optional})
    return "secret" if isinstance(source, SecretObject) else "configMap", fields


def _downward_api_source(files: Files) -> Manifest:
    items = [
        {"path": path, "fieldRef": {"fieldPath": field}} for path, field in files.fields.items()
    ]
    return {"items": items}
