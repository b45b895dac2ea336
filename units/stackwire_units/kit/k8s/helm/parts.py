"""The claim on each object of a Helm release."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stackwire import ObjectStatus, Ownership, Secret
from stackwire.kit.patching import patched
from stackwire.values.tree import Tree, leaves, revealed
from stackwire_units.kit.k8s.access.api import Live
from stackwire_units.kit.k8s.access.discovery import is_custom
from stackwire_units.kit.k8s.access.refusals import Forbidden, Rejected
from stackwire_units.kit.k8s.claim import LiveObjectClaim
from stackwire_units.kit.k8s.helm import records
from stackwire_units.kit.k8s.helm.chart_objects import objects_in, with_secrets_marked
from stackwire_units.kit.k8s.identity import (
    FIELD_MANAGER,
    OWNER_ANNOTATION,
    annotations_of,
    cluster_in,
    key_of,
)
from stackwire_units.kit.k8s.managed_fields import entries_of
from stackwire_units.kit.k8s.manifests import Manifest, is_within, merged

_MANAGED_BY_HELM = {"labels": {"app.kubernetes.io/managed-by": "Helm"}}
_SERVERS_OWN = ("managedFields", "generation", "resourceVersion")


class PartClaim(LiveObjectClaim, type="k8s.helm-release.part"):
    """One of the objects of a Helm release, or a Job or a pod that one of its hooks has left
    behind.
    """

    def ownership(self, owner: str) -> Ownership:
        if not (live := self.look()):
            return Ownership.ABSENT
        if self._is_the_releases(live):
            # Helm takes back what an earlier release of this name has kept, so that is in nobody's
            # way.
            return Ownership.ABSENT if self.declared is not None else Ownership.OURS
        is_passed_on = self.declared is not None and records.mark_of(self._api, live) == owner
        return Ownership.OURS if is_passed_on else Ownership.FOREIGN

    def remove(self) -> None:
        """Delete an object that Helm will not: it deletes what a chart drops, but not what is
        kept, nor what a failed revision or a hook has made.
        """
        if self.observe().is_kept or not self._is_in_latest_revision():
            self.delete()

    def leave_in_place(self) -> None:
        """Take the object out of Helm's record. Helm deletes only what that record lists."""
        for revision in records.in_force(records.revisions_of(self._api, *self._release)):
            text = revision.release.get("manifest", "")
            listed = list(objects_in(text, self._release[0], self._api))
            rest = [each for each in listed if key_of(cluster_in(self.key), each) != self.key]
            if rest != listed:
                documents = (f"---\n{json.dumps(each, ensure_ascii=False)}\n" for each in rest)
                revision.rewrite(manifest="".join(documents))

    def delete(self) -> None:
        if (live := self.look()) and self._is_the_releases(live):
            super().remove()

    def adopt(self) -> None:
        """Give the object Helm's marks, without which Helm does not install over it."""
        if live := self.look():
            namespace, name = self._release
            marks = {
                records.RELEASE_NAMESPACE: namespace,
                records.RELEASE_NAME: name,
                OWNER_ANNOTATION: None,
            }
            # A list with one empty entry is how the record of managers is cleared.
            managers = [each for each in entries_of(live) if each["manager"] != FIELD_MANAGER] or [
                {}
            ]
            metadata = _MANAGED_BY_HELM | {"annotations": marks, "managedFields": managers}
            self._api.merge(str(self._path()), {"metadata": metadata}, records.HELM_MANAGER)

    def prepare(self, *, is_recorded: bool) -> None:
        """Repair a custom object that has drifted.

        An upgrade puts drifted fields back, except in custom objects: there Helm sends only the
        chart's changes.
        """
        if (
            self.applied
            and is_custom(self.api_version)
            and not is_within(self._wanted(), self.look())
        ):
            self._api.merge(str(self._path()), self._wanted(), records.HELM_MANAGER)

    def find_drift(self, recorded: Any) -> tuple[Tree, Tree] | None:
        if not (self.applied and (live := self.look())) or is_within(self._wanted(), live):
            return None
        repaired = patched(live, self._wanted())
        with suppress(Forbidden, Rejected):
            # The server's answer leaves out what it only spells differently.
            repaired = (
                self._api.try_apply(str(self._path()), self._wanted(), FIELD_MANAGER) or repaired
            )
        secrets = [leaf.reveal() for leaf in leaves(self.applied) if isinstance(leaf, Secret)]
        return with_secrets_marked(_content(repaired), secrets), with_secrets_marked(
            _content(live), secrets
        )

    def _status_of(self, live: Live) -> ObjectStatus:
        is_kept = any(map(records.is_kept_by_helm, filter(None, [live, self.applied])))
        return replace(super()._status_of(live), is_kept=is_kept)

    @property
    def _release(self) -> tuple[str, str]:
        *_, namespace, name = self.part_of.split("/")
        return namespace, name

    def _is_the_releases(self, live: Live) -> bool:
        is_hook = (
            self.applied is None
            and self.declared is None
            and "helm.sh/hook" in annotations_of(live)
        )
        return is_hook or records.release_of(live) == self._release

    def _is_in_latest_revision(self) -> bool:
        for revision in records.revisions_of(self._api, *self._release)[-1:]:
            texts = [
                revision.release.get("manifest", ""),
                *(each["manifest"] for each in hooks_of(revision)),
            ]
            made = (
                each for text in texts for each in objects_in(text, self._release[0], self._api)
            )
            return any(key_of(cluster_in(self.key), each) == self.key for each in made)
        return False

    def _wanted(self) -> Manifest:
        """Return the applied fields, without the blanks that charts leave for a controller to fill,
        such as a webhook's `caBundle`.
        """
        fields = _without_blanks(revealed(self.applied or {}))
        return merged(
            {key: value for key, value in fields.items() if key != "status"},
            {"metadata": _MANAGED_BY_HELM},
        )


def hooks_of(revision: records.HelmRevision) -> list[Live]:
    """Return the hooks that run something. Others may hold data, and outlast the release."""
    return [each for each in revision.release.get("hooks") or () if each["kind"] in ("Job", "Pod")]


def _content(live: Live) -> Live:
    metadata = {key: value for key, value in live["metadata"].items() if key not in _SERVERS_OWN}
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_blanks(item) for key, item in value.items() if item not in ("", [])}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value
