"""The claims through which the engine reads, pauses and deletes Kubernetes objects."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from stackwire import (
    Claim,
    Contents,
    Credential,
    Deferred,
    Lookout,
    ObjectStatus,
    Ownership,
    Secret,
)
from stackwire.kit.manifests import is_custom
from stackwire_units.kit.k8s.api import Api, Live, api_for, read_object, served_version
from stackwire_units.kit.k8s.deletion import ContentsReader, deletion_blockers, stop_pods_mounting
from stackwire_units.kit.k8s.health import KINDS_WITH_PODS, LONG_RUNNING_KINDS, watch_object
from stackwire_units.kit.k8s.helm.records import effective_owner
from stackwire_units.kit.k8s.managed_fields import entries_of
from stackwire_units.kit.k8s.manifests import (
    FIELD_MANAGER,
    LIFECYCLE_ANNOTATION,
    RETAINED,
    annotations_of,
    cluster_id_in,
    is_subset,
    projected,
)
from stackwire_units.kit.k8s.waits import Watch, condition, controller_of, has_ended, rolled_out

RESUME_ANNOTATION = "stackwire/resume-with"
"""The annotation on a paused workload. Its value is the merge patch of `spec` that resumes it."""
_PAUSE_MANAGER = "stackwire-pause"
_STUCK_POD_SECONDS = 60
_KINDS_WITHOUT_DEPENDENTS = (
    "ConfigMap",
    "Ingress",
    "Namespace",
    "NetworkPolicy",
    "PersistentVolumeClaim",
    "Secret",
    "Service",
    "ServiceAccount",
)
"""Kinds that are deleted without waiting for the garbage collector to delete their dependents."""


def pause_workload(watch: Watch) -> None:
    """Stop the workload, and wait until its pods have ended. A running Job is left to finish."""
    live = watch.read()
    if live["kind"] != "Job" and RESUME_ANNOTATION not in annotations_of(live):
        stop, undo = _pause_patches(live)
        annotations = {RESUME_ANNOTATION: json.dumps(undo)}
        watch.api.merge(
            watch.path, {"metadata": {"annotations": annotations}, "spec": stop}, _PAUSE_MANAGER
        )

    def has_stopped(live: Live, _: float) -> bool:
        watch.progress(f"waiting for the pods of {live['metadata']['name']} to end")
        if live["kind"] not in LONG_RUNNING_KINDS:
            return not live.get("status", {}).get("active")
        is_seen = live.get("status", {}).get("observedGeneration") == live["metadata"]["generation"]
        return is_seen and not _running_pods(watch, live)

    watch.until(has_stopped)


def resume_workload(watch: Watch, applied: dict[str, Any]) -> None:
    """Resume a paused workload.

    A field that is set in `applied` gets that value, which may be new.
    """
    if stored := annotations_of(watch.read()).get(RESUME_ANNOTATION):
        undo = json.loads(stored)
        declared = applied.get("spec", {})
        undo |= {name: declared[name] for name in undo.keys() & declared.keys() - {"template"}}
        annotations = {RESUME_ANNOTATION: None}
        watch.api.merge(
            watch.path, {"metadata": {"annotations": annotations}, "spec": undo}, _PAUSE_MANAGER
        )


def await_workload(watch: Watch) -> None:
    if watch.read()["kind"] in LONG_RUNNING_KINDS:
        rolled_out(watch, _STUCK_POD_SECONDS)


class LiveObjectClaim(Claim):
    """The base class of claims on one Kubernetes object, whether Pulumi or Helm applies it."""

    kubeconfig: Credential
    api_version: str
    kind: str
    namespace: str | None
    name: str

    def look(self) -> Live | None:
        path = self._path()
        return read_object(self._api, path, self.name) if path else None

    def observe(self) -> ObjectStatus:
        if live := self.look():
            return self._status_of(live)
        return ObjectStatus(may_be_absent=self.is_job)

    @property
    def is_job(self) -> bool:
        """Whether the object is a Job. A finished Job that has been deleted is not recreated."""
        return (self.api_version, self.kind) == ("batch/v1", "Job")

    def list_contents(self) -> Contents:
        live = self.look()
        reader = ContentsReader(self.kubeconfig, cluster_id_in(self.key))
        return reader.contents(live) if live else Contents()

    def watch_health(self, lookout: Lookout[Any]) -> None:
        watch_object(
            lookout, self.kubeconfig, self.api_version, self.kind, self.namespace, self.name
        )

    def pause(self, progress: Callable[[str], None]) -> bool:
        if self._is_workload and self.look():
            pause_workload(Watch(self._api, str(self._path()), progress))
        return self._is_workload

    def resume(self) -> None:
        if self._is_workload and self.look():
            resume_workload(Watch(self._api, str(self._path()), lambda _: None), self.applied or {})

    def wait_until_resumed(self, progress: Callable[[str], None]) -> None:
        if self._is_workload and self.look():
            await_workload(Watch(self._api, str(self._path()), progress))

    def remove(self) -> None:
        if path := self._path():
            self._api.delete(path)

    @property
    def _is_workload(self) -> bool:
        return self.kind in KINDS_WITH_PODS and not is_custom(self.api_version)

    @property
    def _api(self) -> Api:
        return api_for(self.kubeconfig)

    def _path(self) -> str | None:
        """Return the object's API path in a served version, or None if the kind is not served."""
        api_version = served_version(self._api, self.api_version, self.kind)
        return api_version and self._api.path(api_version, self.kind, self.namespace, self.name)

    def _status_of(self, live: Live) -> ObjectStatus:
        blockers = deletion_blockers(self._api, live)
        return ObjectStatus(
            owner=effective_owner(self._api, live),
            may_be_absent=self.is_job,
            held_by=blockers,
            unblock=partial(stop_pods_mounting, self._api, live) if blockers else None,
        )


class ObjectClaim(LiveObjectClaim, type="k8s.object"):
    """The claim on a Kubernetes object that an instance applies through Pulumi."""

    checks_drift_in_engine = True

    brings_its_kind: bool = False
    """Whether the same instance also installs the object's CRD."""
    digest: str = ""
    """For a Job, the digest of its declared spec, which distinguishes Jobs of the same name."""
    in_place_of: str = ""
    """The declared Job's digest, if a different Job was applied and counts as having run it."""
    secret_keys: list[str] | None = None
    """For a Secret, the names of its keys. Pulumi's state has them only in encrypted form."""

    @property
    def may_share_update(self) -> bool:
        return not self.is_job

    def ownership(self, owner: str) -> Ownership:
        if live := self.look():
            return (
                Ownership.OURS if effective_owner(self._api, live) == owner else Ownership.FOREIGN
            )
        try:
            self._api.resource(self.api_version, self.kind)
        except Deferred:
            if not self.brings_its_kind:
                raise
        return Ownership.ABSENT

    def find_drift(self, recorded: Any) -> tuple[Any, Any] | None:
        live = self.look() if recorded else None
        if live is None or self.applied is None or "deletionTimestamp" in live["metadata"]:
            return None
        if self.secret_keys is not None:
            return ({}, {}) if self._is_secret_as_applied(live, self.secret_keys) else None
        # The server omits some empty values. Only the recorded object distinguishes those from
        # values that someone has removed.
        is_unchanged = projected(live, self.applied) == projected(recorded, self.applied)
        return ({}, {}) if is_unchanged and is_subset(self.applied, live) else None

    def leave_in_place(self) -> None:
        if path := self.look() and self._path():
            annotations = {LIFECYCLE_ANNOTATION: RETAINED}
            self._api.merge(path, {"metadata": {"annotations": annotations}}, "stackwire-lifecycle")

    def remove(self) -> None:
        if path := self._path():
            has_no_dependents = self.kind in _KINDS_WITHOUT_DEPENDENTS and not is_custom(
                self.api_version
            )
            self._api.delete(path, dependents_first=not has_no_dependents)

    def prepare(self, *, is_recorded: bool) -> None:
        if live := self.look():
            self._protect_manual_edits(live)

    def remove_and_wait(self, progress: Callable[[str], None]) -> None:
        self.remove()
        while self.look():
            progress(f"deleting {self.label}")
            time.sleep(0.2)

    def _status_of(self, live: Live) -> ObjectStatus:
        lifecycle = annotations_of(live).get(LIFECYCLE_ANNOTATION, "")
        return replace(
            super()._status_of(live),
            has_failed=_is_failed_job(live),
            is_outdated=live["apiVersion"] != self.api_version,
            # Objects deployed by release 0.2.0 have no lifecycle annotation.
            is_retained=lifecycle == RETAINED if lifecycle else self.is_kept,
        )

    def _is_secret_as_applied(self, live: Live, keys: list[str]) -> bool:
        """Whether a Secret is unchanged since it was applied, without decrypting its stored values.

        Anyone who changes a value becomes its field manager, so `managedFields` shows the edits.
        """
        others = (entry for entry in entries_of(live) if entry["manager"] != FIELD_MANAGER)
        edited = {name for entry in others for name in entry["fieldsV1"].get("f:data", ())}
        has_values = all(key in live.get("data", ()) and f"f:{key}" not in edited for key in keys)
        return has_values and is_subset(_without_secrets(self.applied), live)

    def _protect_manual_edits(self, live: Live) -> None:
        """Rename the object's `kubectl-*` field managers, so that manual edits survive an apply.

        The Pulumi provider would delete the fields of those managers, even a `kubectl label`.
        """
        operations = []
        for index, entry in enumerate(live["metadata"].get("managedFields", [])):
            name = entry["manager"]
            at = f"/metadata/managedFields/{index}/manager"
            if name.startswith("kubectl-") and name != "kubectl-client-side-apply":
                renamed = f"by-{name}-{entry.get('time', '')}"
                operations += [
                    {"op": "test", "path": at, "value": name},
                    {"op": "replace", "path": at, "value": renamed},
                ]
        if operations:
            self._api.edit(str(self._path()), operations)


def _pause_patches(live: Live) -> tuple[Live, Live]:
    """Return the patch that stops the workload, and the patch that undoes the stop."""
    spec = live["spec"]
    if live["kind"] == "CronJob":
        return {"suspend": True}, {"suspend": spec.get("suspend", False)}
    if live["kind"] == "DaemonSet":
        return _node_selector_patch("true"), _node_selector_patch(None)
    return {"replicas": 0}, {"replicas": spec["replicas"]}


def _node_selector_patch(value: str | None) -> Live:
    return {"template": {"spec": {"nodeSelector": {"stackwire/paused": value}}}}


def _running_pods(watch: Watch, live: Live) -> list[Live]:
    """Return the workload's running pods, by owner reference, since labels may be shared."""
    metadata = live["metadata"]
    return [
        pod
        for pod in watch.api.items(watch.api.path("v1", "Pod", metadata["namespace"]))
        if controller_of(pod) == (live["kind"], metadata["name"]) and not has_ended(pod)
    ]


def _without_secrets(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return {
        key: _without_secrets(item) for key, item in tree.items() if not isinstance(item, Secret)
    }


def _is_failed_job(live: Live) -> bool:
    return live["kind"] == "Job" and condition(live, "Failed").get("status") == "True"
