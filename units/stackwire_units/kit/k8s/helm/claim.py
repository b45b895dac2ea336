"""The claim on a Helm release."""

from collections.abc import Collection, Iterator
from typing import Any

from stackwire import Claim, Contents, Credential, ObjectStatus, Ownership
from stackwire.kit.charts import path_text
from stackwire.values.tree import leaves_by_path
from stackwire_units.kit.k8s.access.api import api_for
from stackwire_units.kit.k8s.helm import records
from stackwire_units.kit.k8s.helm.chart_objects import objects_in, with_secrets_marked
from stackwire_units.kit.k8s.helm.parts import PartClaim, hooks_of
from stackwire_units.kit.k8s.identity import claim_fields, cluster_in
from stackwire_units.kit.k8s.manifests import Manifest
from stackwire_units.kit.k8s.sensitive import sensitive_values


class ReleaseClaim(Claim, type="k8s.helm-release"):
    """A Helm release, whose parts are its chart's objects."""

    kubeconfig: Credential
    namespace: str
    name: str
    secret_paths: list[str] | None = None
    """Which of its values are secret. State from 0.1.0 does not say, and then all count as secret.
    """

    def ownership(self, owner: str) -> Ownership:
        if not (revisions := self._revisions()):
            return Ownership.ABSENT
        mark = records.mark_in(revisions)
        # A release that has only ever failed bears no mark. The engine takes it for ours only if
        # the state claims it.
        is_unmarked_attempt = not mark and not any(each.has_succeeded for each in revisions)
        return Ownership.OURS if mark == owner or is_unmarked_attempt else Ownership.FOREIGN

    def observe(self) -> ObjectStatus:
        if not (revisions := self._revisions()):
            return ObjectStatus()
        # An upgrade would skip the hooks of the install that never was.
        is_uninstalled = revisions[-1].status.startswith("uninstall")
        is_installed = any(each.has_succeeded for each in revisions) and not is_uninstalled
        return ObjectStatus(owner=records.mark_in(revisions), has_failed=not is_installed)

    def find_drift(self, recorded: Any) -> tuple[Any, Any] | None:
        """The parts report their own drift. The release drifts when someone else upgrades it."""
        applied = (recorded or {}).get("status", {}).get("revision")
        latest = [each.release["version"] for each in self._revisions()[-1:]]
        return ({}, {}) if latest == [applied] else None

    def list_contents(self) -> Contents:
        return Contents()  # The chart's objects are parts, and have claims of their own.

    def list_parts(self) -> list[PartClaim]:
        parts: dict[str, PartClaim] = {}
        for revision in records.in_force(self._revisions()):
            secrets = {*self._secrets_in(revision), *self._sensitive_in(revision)}
            for hook in hooks_of(revision):
                parts |= {
                    part.key: part for part in map(self.part, self._objects(hook["manifest"]))
                }
            for manifest in self._objects(revision.release.get("manifest", "")):
                part = self.part(manifest, applied=with_secrets_marked(manifest, secrets))
                parts[part.key] = part
        return list(parts.values())

    def sensitive_values(self) -> set[str]:
        """Return the plain values that the deployed release has put into Secrets."""
        revisions = records.in_force(self._revisions())
        return {value for revision in revisions for value in self._sensitive_in(revision)}

    def part(self, manifest: Manifest, **fields: Any) -> PartClaim:
        named = claim_fields(cluster_in(self.key), manifest)
        return PartClaim(**named, part_of=self.key, kubeconfig=self.kubeconfig, **fields)

    def is_as_installed(self, description: str, parts: Collection[PartClaim]) -> bool:
        """Whether the latest revision has that description, and exactly those objects."""
        for latest in self._revisions()[-1:]:
            if latest.release["info"].get("description") == description:
                listed = map(self.part, self._objects(latest.release.get("manifest", "")))
                return {each.key for each in listed} == {each.key for each in parts}
        return False

    def annotate(self, annotations: dict[str, str]) -> None:
        """Annotate the latest revision. Unlike a change of its description, that is no upgrade."""
        for latest in self._revisions()[-1:]:
            latest.annotate(annotations)

    def remove(self) -> None:
        for part in self.list_parts():
            if not part.observe().is_kept:
                part.delete()
        for revision in self._revisions():
            revision.drop()

    def prepare(self, *, is_recorded: bool) -> None:
        """Drop pending revisions, from which Helm refuses to go on."""
        for revision in self._revisions():
            if revision.status.startswith("pending"):
                revision.drop()
        if not is_recorded:
            self.adopt()

    def adopt(self) -> None:
        """Mark the latest revision as failed.

        The provider can only install a release that it has no record of, and Helm allows that after
        a failure.
        """
        for latest in self._revisions()[-1:]:
            if latest.status != "failed":
                latest.rewrite(info=latest.release["info"] | {"status": "failed"})

    def _revisions(self) -> list[records.HelmRevision]:
        return records.revisions_of(api_for(self.kubeconfig), self.namespace, self.name)

    def _objects(self, text: str) -> Iterator[Manifest]:
        return objects_in(text, self.namespace, api_for(self.kubeconfig))

    def _secrets_in(self, revision: records.HelmRevision) -> Iterator[str]:
        for path, leaf in leaves_by_path(revision.release.get("config") or {}):
            is_secret = self.secret_paths is None or path_text(path) in self.secret_paths
            if is_secret and isinstance(leaf, str):
                yield leaf

    def _sensitive_in(self, revision: records.HelmRevision) -> set[str]:
        parts = [revision.release, *(revision.release.get("hooks") or ())]
        manifests = (each for part in parts for each in self._objects(part.get("manifest", "")))
        return sensitive_values(revision.release.get("config") or {}, manifests)
