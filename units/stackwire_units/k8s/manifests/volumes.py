"""A pod's volumes, and volume claims."""

from collections.abc import Mapping

from stackwire.k8s import KeyValues, PodVolume, Projection, SecretObject, Storage
from stackwire.k8s.args.volumes import Files
from stackwire.kit import canonical_quantity
from stackwire_units.kit import Manifest, present


def volume_source(volume: PodVolume, config: Mapping[str, KeyValues]) -> Manifest:
    """Return all of a pod's volume but its name. `config` is what is wired."""
    mode = {"defaultMode": int(volume.mode, 8)} if volume.mode else {}
    if volume.config:
        kind, keys = _keys(volume, config[volume.config])
        if kind == "secret":
            keys["secretName"] = keys.pop("name")
        return {kind: keys | mode}
    if volume.fields:
        return {"downwardAPI": _fields(volume) | mode}
    if volume.projected:
        return {"projected": {"sources": [_part(each, config) for each in volume.projected]} | mode}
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


def _part(part: Projection, config: Mapping[str, KeyValues]) -> Manifest:
    if part.config:
        return dict([_keys(part, config[part.config])])
    if part.fields:
        return {"downwardAPI": _fields(part)}
    token = {"path": part.token, "audience": part.audience, "expirationSeconds": part.lifetime}
    return {"serviceAccountToken": present(token)}


def _keys(files: Files, source: KeyValues) -> tuple[str, Manifest]:
    items = [{"key": key, "path": path} for path, key in files.items.items()]
    fields = present({"name": source.name, "items": items, "optional": files.optional})
    return "secret" if isinstance(source, SecretObject) else "configMap", fields


def _fields(files: Files) -> Manifest:
    items = [{"path": path, "fieldRef": {"fieldPath": it}} for path, it in files.fields.items()]
    return {"items": items}
