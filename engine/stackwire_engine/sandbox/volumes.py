"""The default storage class. Each volume is a folder, made when a pod first needs it."""

import shutil
from functools import partial
from typing import Any

from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.layout import NODE_NAME, Layout

_CLASS = "local"
_PROVISIONER = "stackwire/sandbox"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_VOLUMES = "/api/v1/persistentvolumes"


def serve_volumes(layout: Layout, api: AdminApi) -> None:
    storage_class = {
        "metadata": {
            "name": _CLASS,
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": _PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    api.call("POST", "/apis/storage.k8s.io/v1/storageclasses", storage_class)
    api.follow("/api/v1/persistentvolumeclaims", partial(_provide, layout, api))
    api.follow(_VOLUMES, partial(_reclaim, layout, api))


def _provide(layout: Layout, api: AdminApi, claim: Any) -> None:
    metadata = claim["metadata"]
    wanted = claim["spec"]
    name = f"pvc-{metadata['uid']}"
    provisioner = metadata.get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
    if provisioner != _PROVISIONER or wanted.get("volumeName") or api.get(f"{_VOLUMES}/{name}"):
        return

    folder = layout.folder / "volumes" / name
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o777)
    on_the_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}
    spec = {
        "storageClassName": wanted["storageClassName"],
        "capacity": wanted["resources"]["requests"],
        "accessModes": wanted["accessModes"],
        "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
        "persistentVolumeReclaimPolicy": "Delete",
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
    }
    own = {"name": name, "annotations": {_PROVISIONED_BY: _PROVISIONER}}
    api.call("POST", _VOLUMES, {"metadata": own, "spec": spec})


def _reclaim(layout: Layout, api: AdminApi, volume: Any) -> None:
    """Delete a volume whose claim is gone."""
    metadata = volume["metadata"]
    is_own = metadata.get("annotations", {}).get(_PROVISIONED_BY) == _PROVISIONER
    is_retained = volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete"
    if is_own and not is_retained and volume["status"].get("phase") == "Released":
        shutil.rmtree(layout.folder / "volumes" / metadata["name"], ignore_errors=True)
        api.call("DELETE", f"{_VOLUMES}/{metadata['name']}")
