from collections.abc import Iterable
from typing import Any

from stackwire import Credential, Deferred, Lookout, Ownership
from stackwire.contract.detailed_claim import Casualty, DetailedClaim, Standing, deployment_of
from stackwire_units.kit.k8s.access.api import Api, Live, api_for
from stackwire_units.kit.k8s.access.discovery import group_of, is_custom, served_version
from stackwire_units.kit.k8s.casualties import casualties_of
from stackwire_units.kit.k8s.health.watching import watch_object
from stackwire_units.kit.k8s.helm.records import mark_of
from stackwire_units.kit.k8s.holders import held_by, stop_readers
from stackwire_units.kit.k8s.identity import cluster_in
from stackwire_units.kit.k8s.manifests import is_within, projected
from stackwire_units.kit.k8s.waits.watch import condition

_LONE_KINDS = ("ConfigMap", "Ingress", "NetworkPolicy", "Secret", "Service", "ServiceAccount")
"""These own nothing that is worth a wait for the cluster's garbage collector."""


class LiveObjectClaim(DetailedClaim):
    """A claim on one object in a cluster, whoever applies it."""

    kubeconfig: Credential
    api_version: str
    kind: str
    namespace: str | None
    name: str

    def look(self) -> Live | None:
        path = self._path()
        return self._api.get(path) if path else None

    def standing(self) -> Standing | None:
        live = self.look()
        return self._standing_of(live) if live else None

    def live_owner(self) -> str:
        live = self.look()
        return mark_of(self._api, live) if live else ""

    def may_expire(self) -> bool:
        return self.kind == "Job" and "ttlSecondsAfterFinished" in (self.applied or {}).get(
            "spec", {}
        )

    def casualties(self) -> Iterable[Casualty]:
        live = self.look()
        return casualties_of(self._api, cluster_in(self.key), live) if live else ()

    def watch(self, lookout: Lookout[Any]) -> None:
        watch_object(
            lookout, self.kubeconfig, self.api_version, self.kind, self.namespace, self.name
        )

    def hasten(self, owner: str) -> None:
        if live := self.look():
            stop_readers(self._api, live, owner)

    def remove(self) -> None:
        if path := self._path():
            self._api.delete(path)

    @property
    def _api(self) -> Api:
        return api_for(self.kubeconfig)

    def _path(self) -> str | None:
        """Return the object's path in any version that the cluster still serves.

        None if it does not know the kind.
        """
        api_version = served_version(self._api, self.api_version, self.kind)
        return api_version and self._api.path(api_version, self.kind, self.namespace, self.name)

    def _standing_of(self, live: Live) -> Standing:
        return Standing(held_by=held_by(self._api, live))


class ObjectClaim(LiveObjectClaim, type="k8s.object"):
    """An object that an instance applies."""

    brings_its_kind: bool = False
    """The same instance installs its CRD."""
    is_kept: bool = False
    """It stays when its instance drops it."""
    in_place_of: str = ""
    """For a Job that a rollback has left as it was, the digest of the one that was declared."""

    def ownership(self, owner: str) -> Ownership:
        if live := self.look():
            return Ownership.OURS if mark_of(self._api, live) == owner else Ownership.FOREIGN
        try:
            self._api.resource(self.api_version, self.kind)
        except Deferred:
            if not self.brings_its_kind:
                raise
        return Ownership.ABSENT

    def is_left_for(self, owner: str) -> bool:
        return self.is_kept and deployment_of(self.live_owner()) == deployment_of(owner)

    def remove(self) -> None:
        if not self.is_kept:
            super().remove()

    def is_plain(self) -> bool:
        return not (self.holds_data or self.is_kept or _may_have_own_policy(self.applied or {}))

    def delete_wholly(self) -> None:
        if path := self._path():
            is_lone = self.kind in _LONE_KINDS and not is_custom(self.api_version)
            self._api.delete(path, dependents_first=not is_lone)

    def is_as_applied(self, recorded: Any) -> bool:
        live = self.look()
        if live is None or self.applied is None or "deletionTimestamp" in live["metadata"]:
            return False
        # The server leaves some empty values out. Only the record tells those from removed ones.
        is_unchanged = projected(live, self.applied) == projected(recorded, self.applied)
        return bool(is_unchanged) and is_within(self.applied, live)

    def is_made_by(self, resource: str) -> bool:
        group = group_of(self.api_version) or "core"
        without_version = self.resource.split(":", 2)[2]
        return (
            resource.startswith(f"kubernetes:{group}/")
            and resource.split(":", 2)[2] == without_version
        )

    def prepare(self, *, is_recorded: bool) -> None:
        if not (live := self.look()):
            return
        if not is_recorded and _is_failed_job(live):
            self.remove()
        else:
            self._shield_hand_edits(live)

    def _standing_of(self, live: Live) -> Standing:
        return Standing(
            held_by=held_by(self._api, live),
            has_failed=_is_failed_job(live),
            is_outdated=live["apiVersion"] != self.api_version,
            is_kept=self.is_kept,
        )

    def _shield_hand_edits(self, live: Live) -> None:
        """Rename the managers called `kubectl…`.

        The provider would delete what they have added, a `kubectl label` included.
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


def _may_have_own_policy(applied: Live) -> bool:
    """Whether the provider may be told how to delete the object. A secret part could say so."""
    metadata = applied.get("metadata", {})
    annotations = metadata.get("annotations", {}) if isinstance(metadata, dict) else None
    return (
        not isinstance(annotations, dict) or "pulumi.com/deletionPropagationPolicy" in annotations
    )


def _is_failed_job(live: Live) -> bool:
    return live["kind"] == "Job" and condition(live, "Failed").get("status") == "True"
