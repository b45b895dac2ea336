"""Finds what a cluster deletes along with an object, and what blocks an object's deletion.

A deletion also removes a namespace's objects, a CRD's custom resources, an operator's volumes, or
the databases on a volume.
"""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from stackwire import Content, Contents, Credential, StackwireError
from stackwire.document.files import private_files
from stackwire.kit.manifests import is_custom
from stackwire.migrations.markers import UNKNOWN_LIFECYCLE, kept_on_volume
from stackwire_units.kit.k8s.api import (
    Api,
    Forbidden,
    Live,
    api_for,
    group_of,
    served_kinds,
)
from stackwire_units.kit.k8s.helm import records
from stackwire_units.kit.k8s.helm.records import effective_owner
from stackwire_units.kit.k8s.manifests import (
    LIFECYCLE_ANNOTATION,
    VOLUME_KINDS,
    annotations_of,
    is_data,
    key_of,
    label_of,
    owner_of,
    release_key,
)
from stackwire_units.kit.k8s.pod_access import PortForward
from stackwire_units.kit.k8s.waits import condition, has_ended

_STORAGE_KINDS = (("v1", "PersistentVolumeClaim"), ("apps/v1", "StatefulSet"))
_BOOKKEEPING_KINDS = ("Event", "Endpoints", "PodMetrics")
_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))
_SERVER_ENTRY_POINTS = "stackwire.servers"


def deletion_blockers(api: Api, live: Live) -> str | None:
    """Describe what blocks a terminating object's deletion. None if it is not terminating."""
    if "deletionTimestamp" not in live["metadata"]:
        return None
    blockers = [f"the pod {pod['metadata']['name']}" for pod in pods_mounting(api, live)]
    if live["kind"] == "Namespace":
        conditions = live.get("status", {}).get("conditions", ())
        blockers = [
            f"the namespace's contents ({status['message']})"
            for status in conditions
            if status["status"] == "True"
        ]
    blockers = blockers or [
        f"the finalizer {name}" for name in live["metadata"].get("finalizers", ())
    ]
    return ", ".join(blockers) or "the cluster's own clean-up"


def stop_pods_mounting(api: Api, live: Live, owner: str) -> None:
    """Delete the `owner`'s pods that mount a terminating PersistentVolumeClaim.

    Their controllers create new pods at once. Those cannot be scheduled until the
    PersistentVolumeClaim exists again, so they do not block its deletion.
    """
    if "deletionTimestamp" not in live["metadata"]:
        return
    for pod in pods_mounting(api, live):
        metadata = pod["metadata"]
        is_own = owner_of(pod) == owner or _is_controlled_for(api, pod, owner)
        if is_own and "deletionTimestamp" not in metadata:
            api.delete(api.path("v1", "Pod", metadata["namespace"], metadata["name"]))


def require_unused(
    api: Api, volume: Live, progress: Callable[[str], None], ignored_prefix: str = ""
) -> None:
    """Raise if a running pod mounts the volume, and wait for terminating pods that mount it.

    Pods whose names start with `ignored_prefix` are ignored.
    """
    while True:
        pods = (pod["metadata"] for pod in pods_mounting(api, volume) if not has_ended(pod))
        users = [
            pod for pod in pods if not (ignored_prefix and pod["name"].startswith(ignored_prefix))
        ]
        if not users:
            return
        if running := [user["name"] for user in users if "deletionTimestamp" not in user]:
            raise StackwireError(
                f"the pod {running[0]} uses the volume {volume['metadata']['name']}, and "
                "Stackwire cannot stop the pod because its workload is not wired to the volume",
                "Stop that pod, and try again.",
            )
        progress(f"waiting for the pod {users[0]['name']} to end")
        time.sleep(0.2)


def pods_mounting(api: Api, live: Live) -> list[Live]:
    if live["kind"] != "PersistentVolumeClaim":
        return []

    def mounts_volume(pod: Live) -> bool:
        claims = (
            volume.get("persistentVolumeClaim", {}) for volume in pod["spec"].get("volumes", ())
        )
        return "nodeName" in pod["spec"] and any(
            source.get("claimName") == live["metadata"]["name"] for source in claims
        )

    try:
        return list(
            filter(mounts_volume, api.items(api.path("v1", "Pod", live["metadata"]["namespace"])))
        )
    except Forbidden:
        return []


@dataclass(frozen=True)
class ServerPod:
    """The running pod of a server that `stackwire_units.stores.serve` has deployed.

    A plan lists the server's databases or buckets by calling the entry point of the group
    `stackwire.servers` that is named after the server's kind. The entry point takes a `ServerPod`,
    and yields a `Content` for each.
    """

    kubeconfig: Credential
    server_id: str
    namespace: str
    name: str

    def run(self, *command: str) -> str:
        """Run a command in the pod, and return its output."""
        with (
            tempfile.TemporaryDirectory(prefix="stackwire-") as folder,
            private_files(Path(folder), {"kubeconfig": self.kubeconfig.read()}),
        ):
            settings = ["--kubeconfig=kubeconfig", "--cache-dir=cache", "-n", self.namespace]
            argv = ["kubectl", *settings, "exec", self.name, "--", *command]
            try:
                return subprocess.check_output(
                    argv,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=30,
                ).decode()
            except (OSError, subprocess.SubprocessError):
                raise StackwireError(f"the pod {self.name} cannot run {command[0]}") from None

    def forward(self, port: int) -> PortForward:
        """Forward a local port to a port of the pod."""
        return PortForward("kubectl", self.kubeconfig, self.namespace, f"pod/{self.name}", port)


@dataclass(frozen=True)
class ContentsReader:
    """Lists what is deleted along with an object, such as the objects in a namespace."""

    kubeconfig: Credential
    cluster_id: str

    def contents(self, container: Live) -> Contents:
        if container["kind"] == "PersistentVolumeClaim":
            pods = tuple(self._content(pod, []) for pod in _own_bare_pods(self._api, container))
            databases = self._databases(container)
            if databases is None:
                kept = kept_on_volume(annotations_of(container))
                return Contents((*pods, *kept), is_complete=False)
            return Contents((*pods, *databases))
        try:
            found = list(_dependents(self._api, container))
        except Forbidden:
            label = f"Unlisted objects in {label_of(container)}"
            return Contents((Content(key=label, label=label, holds_data=True),), is_complete=False)
        listed = (
            self._content(dependent, [container, *found])
            for dependent in found
            if _is_shown_in_plan(dependent)
        )
        return Contents(tuple({content.key: content for content in listed}.values()))

    @property
    def _api(self) -> Api:
        return api_for(self.kubeconfig)

    def _content(self, live: Live, siblings: list[Live]) -> Content:
        if live.get("type") == records.RECORD_TYPE:
            return self._release(live["metadata"]["namespace"], live["metadata"]["labels"]["name"])
        annotations = annotations_of(live)
        lifecycle = annotations.get(LIFECYCLE_ANNOTATION, "")
        if owner_of(live) and is_data(live):
            lifecycle = lifecycle or UNKNOWN_LIFECYCLE
        creators = (
            candidate
            for candidate in [live, *siblings]
            if candidate is live or _has_created(candidate, live)
        )
        is_volume = live["kind"] == "PersistentVolumeClaim"
        return Content(
            key=key_of(self.cluster_id, live),
            label=label_of(live),
            owner=next(
                filter(None, (records.effective_owner(self._api, creator) for creator in creators)),
                "",
            ),
            holds_data=is_data(live),
            is_protected="protect" in lifecycle,
            is_kept="keep" in lifecycle or records.is_kept_by_helm(live),
            contents=self.contents(live) if is_volume else Contents(),
        )

    def _release(self, namespace: str, name: str) -> Content:
        revisions = records.revisions_of(self._api, namespace, name)
        lifecycle = (
            annotations_of(revision.secret).get(LIFECYCLE_ANNOTATION) for revision in revisions
        )
        return Content(
            key=release_key(self.cluster_id, namespace, name),
            label=f"Release {namespace}/{name}",
            owner=records.release_owner(revisions),
            is_protected=[None, *filter(None, lifecycle)][-1] == "protect",
        )

    def _databases(self, volume: Live) -> tuple[Content, ...] | None:
        """List the databases or buckets on a volume, by asking the server pod that mounts it.

        Returns None if no server responds.
        """
        namespace = volume["metadata"]["namespace"]
        name = volume["metadata"]["name"]
        server_id = f"{self.cluster_id}/{namespace}/{name}"
        for pod in pods_mounting(self._api, volume):
            is_ready = condition(pod, "Ready").get("status") == "True"
            kind = pod["spec"]["containers"][0]["name"]
            server = ServerPod(self.kubeconfig, server_id, namespace, pod["metadata"]["name"])
            for lister in entry_points(group=_SERVER_ENTRY_POINTS, name=kind) if is_ready else ():
                with suppress(StackwireError):
                    return tuple(lister.load()(server))
        return None


def _own_bare_pods(api: Api, live: Live) -> list[Live]:
    """Return the pods that mount a volume, have no controller, and have the volume's owner."""
    owner = effective_owner(api, live)
    pods = (pod for pod in pods_mounting(api, live) if owner and owner_of(pod) == owner)
    return [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods]


def _is_controlled_for(api: Api, live: Live, owner: str) -> bool:
    for reference in live["metadata"].get("ownerReferences", ()):
        path = api.path(
            reference["apiVersion"],
            reference["kind"],
            live["metadata"].get("namespace"),
            reference["name"],
        )
        if reference.get("controller") and (controller := api.get(path)):
            return effective_owner(api, controller) == owner or _is_controlled_for(
                api, controller, owner
            )
    return False


def _dependents(api: Api, container: Live) -> Iterator[Live]:
    metadata = container["metadata"]
    if container["kind"] == "Namespace":
        yield from _objects_in(api, metadata["name"])
    elif container["kind"] == "CustomResourceDefinition":
        spec = container["spec"]
        for version in [entry["name"] for entry in spec["versions"] if entry["served"]][:1]:
            api_version = f"{spec['group']}/{version}"
            yield from api.items(f"/apis/{api_version}/{spec['names']['plural']}")
    elif container["kind"] == "StatefulSet" or is_custom(container["apiVersion"]):
        with suppress(Forbidden):
            for api_version, kind in _STORAGE_KINDS:
                objects = _list_objects(api, api_version, kind, metadata.get("namespace"))
                yield from (storage for storage in objects if _owns(container, storage))


def _objects_in(api: Api, namespace: str) -> Iterator[Live]:
    seen = set()
    for api_version, resource in served_kinds(api):
        group_and_kind = group_of(api_version), resource["kind"]
        is_stored = resource["namespaced"] and {"list", "delete"} <= set(resource["verbs"])
        if is_stored and group_and_kind not in seen and resource["kind"] not in _BOOKKEEPING_KINDS:
            seen.add(group_and_kind)
            try:
                yield from _list_objects(api, api_version, resource["kind"], namespace)
            except Forbidden:
                # Even a namespace's administrator may not list every kind.
                if resource["kind"] in VOLUME_KINDS:
                    raise


def _list_objects(api: Api, api_version: str, kind: str, namespace: str | None) -> list[Live]:
    return [
        item | {"apiVersion": api_version, "kind": kind}
        for item in api.items(api.path(api_version, kind, namespace))
    ]


def _is_shown_in_plan(live: Live) -> bool:
    """Whether a plan shows the object among a container's contents.

    Objects that a controller has created are left out, except volumes.
    """
    metadata = live["metadata"]
    references = metadata.get("ownerReferences", ())
    is_derived = any(
        reference.get("controller") or is_custom(live["apiVersion"]) for reference in references
    )
    return live["kind"] in VOLUME_KINDS or not (
        is_derived
        or "deletionTimestamp" in metadata
        or (live["kind"], metadata["name"]) in _IN_EVERY_NAMESPACE
    )


def _owns(owner: Live, live: Live) -> bool:
    references = live["metadata"].get("ownerReferences", ())
    return any(reference["uid"] == owner["metadata"]["uid"] for reference in references)


def _has_created(creator: Live, live: Live) -> bool:
    """Whether `live` is a PersistentVolumeClaim that a controller has created for `creator`."""
    if live["kind"] != "PersistentVolumeClaim":
        return False
    templates = (
        creator["spec"].get("volumeClaimTemplates") if creator["kind"] == "StatefulSet" else ()
    )
    names = (
        f"{template['metadata']['name']}-{creator['metadata']['name']}"
        for template in templates or ()
    )
    return _owns(creator, live) or re.sub(r"-\d+$", "", live["metadata"]["name"]) in names
