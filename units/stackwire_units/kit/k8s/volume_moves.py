"""Copies a volume's files to a new volume with another namespace, name, storage class or size."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from stackwire import Claim, Context, ObjectStatus, StackwireError
from stackwire.kit import amount_of
from stackwire_units.kit.k8s.api import Live
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.deletion import pods_mounting, require_unused, stop_pods_mounting
from stackwire_units.kit.k8s.manifests import (
    FIELD_MANAGER,
    Manifest,
    annotations_of,
    is_subset,
    key_of,
    manifest,
    merged,
    owner_mark,
)
from stackwire_units.kit.k8s.pod_access import helper_pod, remove_helper_pods
from stackwire_units.kit.shells import Shell

INCARNATION_ANNOTATION = "stackwire/incarnation"
"""The annotation with the uid of the PersistentVolumeClaim that first had the volume's files.

A move keeps this uid, so that backups treat the moved volume as the same data.
"""
_MOVED = "stackwire/moved"
"""The annotation on a volume that a move has created, and that Pulumi's state does not have yet.

The next apply uses the same field manager, and so removes the annotation.
"""
_VERIFIED = "stackwire/verified-copy-of"
_HISTORY = (INCARNATION_ANNOTATION, "stackwire/data-version")
_LOCATION = ("kubeconfig", "namespace", "name", "label")

# Only root can read lost+found, so tar's errors are ignored. If tar misses any other file, the
# digests differ.
_PACK = "tar -c --numeric-owner -C /data -f - . || true"
_UNPACK = """umask 0
find /data -mindepth 1 -maxdepth 1 ! -name lost+found -exec rm -rf {} +
tar -x --numeric-owner -C /data -f -
sync
"""
_DIGEST = """cd /data
found() { find . -mindepth 1 -path ./lost+found -prune -o "$@"; }
{ checked found ! -type s -exec stat -c '%N %A %u %g' {} +
  checked found -type f -exec sha256sum {} +
} | sort | sha256sum
"""


class VolumeClaim(ObjectClaim, type="k8s.volume"):
    """The claim on a PersistentVolumeClaim whose files `--move-data` can copy to a new volume."""

    spec: dict[str, Any]
    owner: str
    helper: dict[str, Any] = {}
    """The `securityContext`s of the copying pod, under `pod` and `container`. Root by default."""
    helper_image: str = "busybox:stable"

    @classmethod
    def of(cls, ctx: Context[Any], cluster_id: str, applied: Manifest, **fields: Any) -> Self:
        """Return a `VolumeClaim` to replace the claim that `Objects` has made for the manifest."""
        plain = dict(ctx.claims[key_of(cluster_id, applied)])
        return cls(**plain, spec=applied["spec"], owner=ctx.owner, **fields)

    def can_move_from(self, old: Claim) -> bool:
        if not (isinstance(old, ObjectClaim) and old.kind == self.kind):
            return False
        return old.key != self.key or self._spec_differs(old)

    def move_from(self, old: Claim, progress: Callable[[str], None]) -> None:
        assert isinstance(old, ObjectClaim)
        source = self.model_copy(update={name: getattr(old, name) for name in _LOCATION})
        if old.key != self.key:
            self._fill_from(source, progress)
        elif self._spec_differs(old):
            if self._interim.look():
                raise StackwireError(
                    f"the move needs a temporary volume, but {self._interim.label} already exists",
                    "Delete that volume, or move its data to a volume with another name.",
                )
            # Two PersistentVolumeClaims cannot share a name, so the files go to an interim volume
            # and back.
            self._interim._fill_from(source, progress)
            self._interim._annotate({_VERIFIED: source._live["metadata"]["uid"]})
            self._finish_move(progress)

    def clean_up_move(self, progress: Callable[[str], None]) -> None:
        for volume in (self, self._interim):
            remove_helper_pods(self._api, str(self.namespace), volume._purpose, progress)
        self._finish_move(progress)

    @property
    def _live(self) -> Live:
        if live := self.look():
            return live
        raise StackwireError(
            f"{self.label} does not exist any more, so its files cannot be moved", "Run again."
        )

    @property
    def _interim(self) -> "VolumeClaim":
        name = f"{self.name}-moving"
        label = f"{self.kind} {self.namespace}/{name}"
        return self.model_copy(update={"name": name, "label": label})

    @property
    def _purpose(self) -> str:
        return f"move-{self.name}"

    def _spec_differs(self, old: ObjectClaim) -> bool:
        if self.spec.keys() & {"volumeName", "selector"}:
            return False  # The interim volume would take the only persistent volume that fits.
        dropped = (old.applied or {}).get("spec", {}).keys() - self.spec.keys()
        return bool(dropped) or not is_subset(self.spec, self._live["spec"])

    def _status_of(self, live: Live) -> ObjectStatus:
        status = super()._status_of(live)
        return replace(status, is_outdated=_MOVED in annotations_of(live))

    def _finish_move(self, progress: Callable[[str], None]) -> None:
        """Put a verified interim volume in this volume's place, and delete the interim volume."""
        interim = self._interim
        copy = interim.look()
        if not copy or _MOVED not in annotations_of(copy):
            return
        if old_uid := annotations_of(copy).get(_VERIFIED):
            live = self.look()
            if live and live["metadata"]["uid"] == old_uid:
                self._delete(progress)
            self._fill_from(interim, progress)
            interim._annotate({_VERIFIED: None})
        interim._delete(progress)

    def _fill_from(self, source: "VolumeClaim", progress: Callable[[str], None]) -> None:
        """Create this volume with a verified copy of the source's files.

        A failure deletes the copy.
        """
        live = source._live
        require_unused(source._api, live, progress)
        history = {INCARNATION_ANNOTATION: live["metadata"]["uid"]} | annotations_of(live)
        marks = {"metadata": {"annotations": owner_mark(self.owner) | {_MOVED: "true"}}}
        claim = manifest("v1", self.kind, self.namespace, self.name, spec=self.spec)
        scheduling = source._scheduling() or self._scheduling()
        with source._shell(scheduling, progress) as old:
            self._require_room(old)
            self._api.apply(str(self._path()), merged(claim, marks), FIELD_MANAGER)
            try:
                self._annotate({name: history.get(name) for name in _HISTORY})
                with self._shell(merged(scheduling, source._same_node_affinity()), progress) as new:
                    old.pipe(f"copying {source.label}", _PACK, new, _UNPACK)
                    if old.run("verifying the copy", _DIGEST) != new.run(
                        "verifying the copy", _DIGEST
                    ):
                        raise StackwireError(
                            f"the copy of {source.label} differs from the original"
                        )
            except StackwireError:
                self.remove()
                raise

    def _scheduling(self) -> Manifest:
        """Return the scheduling constraints of a workload that mounts this volume.

        The new volume must bind to a node where that workload can run.
        """
        paths = (
            self._api.path("apps/v1", kind, self.namespace)
            for kind in ("Deployment", "StatefulSet")
        )
        pods = (
            workload["spec"]["template"]["spec"]
            for path in paths
            for workload in self._api.items(path)
        )
        for pod in pods:
            claims = (volume.get("persistentVolumeClaim", {}) for volume in pod.get("volumes", ()))
            if any(claim.get("claimName") == self.name for claim in claims):
                affinity = {"nodeAffinity": pod.get("affinity", {}).get("nodeAffinity", {})}
                return {"affinity": affinity} | {
                    name: pod.get(name) for name in ("nodeSelector", "tolerations")
                }
        return {}

    def _same_node_affinity(self) -> Manifest:
        """Return a node affinity that prefers this volume's node, where related volumes may be."""
        nodes = [pod["spec"]["nodeName"] for pod in pods_mounting(self._api, self._live)]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": nodes[:1]}]}
        preferred = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]
        }
        return {"affinity": {"nodeAffinity": preferred}}

    def _require_room(self, source: Shell) -> None:
        size = self.spec["resources"]["requests"]["storage"]
        used = int(source.run("measuring the files", "du -sk /data").split()[0])
        if used * 1024 > amount_of(size):
            raise StackwireError(
                f"the files take {used}Ki, and do not fit into {size}", "Choose a larger `size`."
            )

    @contextmanager
    def _shell(self, scheduling: Manifest, progress: Callable[[str], None]) -> Iterator[Shell]:
        container = {
            "name": "files",
            "image": self.helper_image,
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "securityContext": self.helper.get("container"),
        }
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}]
        spec = {
            "containers": [container],
            "volumes": volumes,
            "securityContext": self.helper.get("pod"),
            **scheduling,
        }
        namespace = str(self.namespace)
        with helper_pod(self.kubeconfig, namespace, self._purpose, {"spec": spec}, progress) as pod:
            yield pod.shell("files")

    def _annotate(self, annotations: dict[str, Any]) -> None:
        patch = {"metadata": {"annotations": annotations}}
        self._api.merge(str(self._path()), patch, "stackwire-move")

    def _delete(self, progress: Callable[[str], None]) -> None:
        self.remove()
        while live := self.look():
            progress(f"deleting {self.label}")
            stop_pods_mounting(
                self._api, live, self.owner
            )  # Even a finished Job's pod blocks the deletion.
            time.sleep(0.2)
