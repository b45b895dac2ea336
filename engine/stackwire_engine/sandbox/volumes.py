"""The default storage class, served from a pool of local volumes."""

import shutil

from stackwire_engine.sandbox.admin_api import AdminApi
from stackwire_engine.sandbox.layout import NODE_NAME, Layout

_CLASS = "local"
_POOL_SIZE = 24
_VOLUMES = "/api/v1/persistentvolumes"


def create_pool(layout: Layout, api: AdminApi) -> None:
    storage_class = {
        "metadata": {
            "name": _CLASS,
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        },
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    api.call("POST", "/apis/storage.k8s.io/v1/storageclasses", storage_class)
    on_the_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}
    for number in range(_POOL_SIZE):
        name = f"{_CLASS}-{number}"
        spec = {
            "storageClassName": _CLASS,
            "capacity": {"storage": "1Ti"},
            "accessModes": ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"],
            "local": {"path": _emptied(layout, name)},
            "nodeAffinity": {
                "required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}
            },
        }
        api.call(
            "POST",
            _VOLUMES,
            {"metadata": {"name": name, "labels": {"stackwire/pool": "true"}}, "spec": spec},
        )


def recycle(layout: Layout, api: AdminApi) -> None:
    """Return the volumes of deleted claims to the pool, empty."""
    for volume in api.call("GET", f"{_VOLUMES}?labelSelector=stackwire/pool")["items"]:
        if volume["status"].get("phase") == "Released" and volume["spec"].get("claimRef"):
            name = volume["metadata"]["name"]
            _emptied(layout, name)
            api.call("PATCH", f"{_VOLUMES}/{name}", {"spec": {"claimRef": None}})


def _emptied(layout: Layout, name: str) -> str:
    folder = layout.folder / "volumes" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    return str(folder)
