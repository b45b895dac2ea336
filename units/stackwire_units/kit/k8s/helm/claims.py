"""The claims on a Helm release and on each object of its chart."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stackwire import Claim, Contents, Credential, ObjectStatus, Ownership, Secret
from stackwire.kit.charts import path_text
from stackwire.kit.manifests import is_custom, parse_manifests
from stackwire.kit.names import CLUSTER_WIDE_KINDS
from stackwire.kit.placement import patched
from stackwire.values.redaction import contains_any_secret
from stackwire.values.tree import Tree, leaves, leaves_by_path, map_leaves, revealed
from stackwire_units.kit.k8s.api import (
    Api,
    Forbidden,
    Live,
    Rejected,
    api_for,
    served_version,
)
from stackwire_units.kit.k8s.claim import LiveObjectClaim
from stackwire_units.kit.k8s.helm import records
from stackwire_units.kit.k8s.helm.post_renderer import CHECKSUM_ANNOTATION
from stackwire_units.kit.k8s.managed_fields import entries_of
from stackwire_units.kit.k8s.manifests import (
    FIELD_MANAGER,
    OWNER_ANNOTATION,
    Manifest,
    annotations_of,
    claim_fields,
    cluster_id_in,
    is_subset,
    key_of,
    merged,
    with_encoded_data,
)
from stackwire_units.kit.k8s.sensitive import sensitive_values

_SHORTEST_SECRET = 4
_MANAGED_BY_HELM = {"labels": {"app.kubernetes.io/managed-by": "Helm"}}
_SERVER_SET_METADATA = ("managedFields", "generation", "resourceVersion")


def parse_chart_objects(text: str, namespace: str, api: Api | None) -> Iterator[Manifest]:
    """Yield the objects in a rendered Helm chart, with `namespace` as their default namespace.

    Offline, `api` is None, and a built-in list says which kinds are cluster-scoped.
    """
    for _, document in parse_manifests(text, "the chart", is_rendered=True):
        metadata = {key: value for key, value in document["metadata"].items() if key != "namespace"}
        if _is_namespaced(document, api):
            metadata["namespace"] = document["metadata"].get("namespace") or namespace
        yield with_encoded_data(document) | {"metadata": metadata}


def with_secrets_marked(manifest: Manifest, secrets: Collection[str]) -> Manifest:
    """Return the manifest with its secret strings wrapped in `Secret`.

    These are the data of a Kubernetes Secret, and any string that contains one of `secrets`.
    """
    long_enough = [secret.strip() for secret in secrets if len(secret.strip()) >= _SHORTEST_SECRET]

    def marked(leaf: Any) -> Any:
        return Secret(leaf) if contains_any_secret(leaf, long_enough) else leaf

    result = dict(map_leaves(manifest, marked))
    if manifest["kind"] == "Secret" and "data" in manifest:
        result["data"] = map_leaves(manifest["data"], lambda leaf: Secret(str(leaf)))
    return result


class PartClaim(LiveObjectClaim, type="k8s.helm-release.part"):
    """The claim on one object of a Helm release, or on a Job or pod left by one of its hooks."""

    def ownership(self, owner: str) -> Ownership:
        if not (live := self.look()):
            return Ownership.ABSENT
        if self._belongs_to_release(live):
            # Helm reuses an object that an earlier release of the same name has kept, so that
            # object needs no adoption.
            return Ownership.ABSENT if self.declared is not None else Ownership.OURS
        is_handed_over = (
            self.declared is not None and records.effective_owner(self._api, live) == owner
        )
        return Ownership.OURS if is_handed_over else Ownership.FOREIGN

    def remove(self) -> None:
        """Delete the object, unless Helm is going to delete it.

        Helm deletes the objects that a chart drops. It does not delete kept objects, or objects
        that a failed revision or a hook has created.
        """
        if self.observe().is_kept or not self._is_in_latest_revision():
            self.delete()

    def leave_in_place(self) -> None:
        """Remove the object from Helm's release record, so that Helm does not delete the object."""
        for revision in records.active_revisions(records.revisions_of(self._api, *self._release)):
            text = revision.release.get("manifest", "")
            listed = list(parse_chart_objects(text, self._release[0], self._api))
            rest = [
                manifest
                for manifest in listed
                if key_of(cluster_id_in(self.key), manifest) != self.key
            ]
            if rest != listed:
                documents = (
                    f"---\n{json.dumps(manifest, ensure_ascii=False)}\n" for manifest in rest
                )
                revision.rewrite(manifest="".join(documents))

    def delete(self) -> None:
        if (live := self.look()) and self._belongs_to_release(live):
            super().remove()

    def adopt(self) -> None:
        """Add Helm's ownership label and annotations, so that Helm can install over the object."""
        if live := self.look():
            namespace, name = self._release
            annotations = {
                records.RELEASE_NAMESPACE: namespace,
                records.RELEASE_NAME: name,
                OWNER_ANNOTATION: None,
            }
            # A list with one empty entry clears `managedFields`.
            managers = [
                entry for entry in entries_of(live) if entry["manager"] != FIELD_MANAGER
            ] or [{}]
            metadata = _MANAGED_BY_HELM | {"annotations": annotations, "managedFields": managers}
            self._api.merge(str(self._path()), {"metadata": metadata}, records.HELM_MANAGER)

    def prepare(self, *, is_recorded: bool) -> None:
        """Restore the fields of a custom resource that has drifted.

        A Helm upgrade restores drifted fields only in built-in kinds. For a custom resource, Helm
        sends only the chart's changes.
        """
        if (
            self.applied
            and is_custom(self.api_version)
            and not is_subset(self._expected_fields(), self.look())
        ):
            self._api.merge(str(self._path()), self._expected_fields(), records.HELM_MANAGER)

    def find_drift(self, recorded: Any) -> tuple[Tree, Tree] | None:
        if not (self.applied and (live := self.look())) or is_subset(self._expected_fields(), live):
            return None
        repaired = patched(live, self._expected_fields())
        with suppress(Forbidden, Rejected):
            # The dry run normalises values, so that differences in formatting do not count as
            # drift.
            repaired = (
                self._api.try_apply(str(self._path()), self._expected_fields(), FIELD_MANAGER)
                or repaired
            )
        secrets = [leaf.reveal() for leaf in leaves(self.applied) if isinstance(leaf, Secret)]
        return with_secrets_marked(_without_server_fields(repaired), secrets), with_secrets_marked(
            _without_server_fields(live), secrets
        )

    def _status_of(self, live: Live) -> ObjectStatus:
        is_kept = any(map(records.is_kept_by_helm, filter(None, [live, self.applied])))
        return replace(super()._status_of(live), is_kept=is_kept)

    @property
    def _release(self) -> tuple[str, str]:
        *_, namespace, name = self.part_of.split("/")
        return namespace, name

    def _belongs_to_release(self, live: Live) -> bool:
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
                *(hook["manifest"] for hook in _job_and_pod_hooks(revision)),
            ]
            made = (
                manifest
                for text in texts
                for manifest in parse_chart_objects(text, self._release[0], self._api)
            )
            return any(key_of(cluster_id_in(self.key), manifest) == self.key for manifest in made)
        return False

    def _expected_fields(self) -> Manifest:
        """Return the applied fields without empty values, which a controller may fill in.

        A webhook's `caBundle` is an example.
        """
        fields = _without_blanks(revealed(self.applied or {}))
        return merged(
            {key: value for key, value in fields.items() if key != "status"},
            {"metadata": _MANAGED_BY_HELM},
        )


class ReleaseClaim(Claim, type="k8s.helm-release"):
    """The claim on a Helm release. Each object of its chart has a child claim."""

    checks_drift_in_engine = True

    kubeconfig: Credential
    namespace: str
    name: str
    secret_paths: list[str] | None = None
    """The paths of the secret Helm values. None in state from 0.1.0, where all count as secret."""

    def ownership(self, owner: str) -> Ownership:
        if not (revisions := self._revisions()):
            return Ownership.ABSENT
        marker = records.release_owner(revisions)
        # A release that has never succeeded has no ownership marker. The engine treats it as owned
        # only if the state has a claim on it.
        is_unmarked_attempt = not marker and not any(
            revision.has_succeeded for revision in revisions
        )
        return Ownership.OURS if marker == owner or is_unmarked_attempt else Ownership.FOREIGN

    def observe(self) -> ObjectStatus:
        if not (revisions := self._revisions()):
            return ObjectStatus()
        # Such a release must be installed again, since an upgrade would skip its install hooks.
        is_uninstalled = revisions[-1].status.startswith("uninstall")
        is_installed = any(revision.has_succeeded for revision in revisions) and not is_uninstalled
        return ObjectStatus(owner=records.release_owner(revisions), has_failed=not is_installed)

    def find_drift(self, recorded: Any) -> tuple[Any, Any] | None:
        """Report no drift if the release is still at the recorded revision, and else return None.

        The claims on the chart's objects report those objects' drift.
        """
        applied = (recorded or {}).get("status", {}).get("revision")
        latest = [revision.release["version"] for revision in self._revisions()[-1:]]
        return ({}, {}) if latest == [applied] else None

    def list_contents(self) -> Contents:
        return Contents()  # The chart's objects have claims of their own.

    def list_parts(self) -> list[PartClaim]:
        parts: dict[str, PartClaim] = {}
        for revision in records.active_revisions(self._revisions()):
            secrets = {*self._secrets_in(revision), *self._sensitive_in(revision)}
            for hook in _job_and_pod_hooks(revision):
                parts |= {
                    part.key: part for part in map(self.part, self._objects(hook["manifest"]))
                }
            for manifest in self._objects(revision.release.get("manifest", "")):
                part = self.part(manifest, applied=with_secrets_marked(manifest, secrets))
                parts[part.key] = part
        return list(parts.values())

    def sensitive_values(self) -> set[str]:
        """Return the unencrypted Helm values that the deployed release has put into Secrets."""
        revisions = records.active_revisions(self._revisions())
        return {value for revision in revisions for value in self._sensitive_in(revision)}

    def needs_checksum(self, secrets: set[str]) -> bool:
        """Whether the release's pods have a checksum, or were started with other secret values."""
        return any(
            CHECKSUM_ANNOTATION in revision.release.get("manifest", "")
            or set(self._secrets_in(revision)) != secrets
            for revision in records.active_revisions(self._revisions())
        )

    def part(self, manifest: Manifest, **fields: Any) -> PartClaim:
        named = claim_fields(cluster_id_in(self.key), manifest)
        return PartClaim(**named, part_of=self.key, kubeconfig=self.kubeconfig, **fields)

    def is_as_installed(self, description: str, parts: Collection[PartClaim]) -> bool:
        """Whether the latest Helm revision has this description and exactly these objects."""
        for latest in self._revisions()[-1:]:
            if latest.release["info"].get("description") == description:
                listed = map(self.part, self._objects(latest.release.get("manifest", "")))
                return {part.key for part in listed} == {part.key for part in parts}
        return False

    def annotate(self, annotations: dict[str, str]) -> None:
        """Annotate the Secret of the latest Helm revision. This does not upgrade the release."""
        for latest in self._revisions()[-1:]:
            latest.annotate(annotations)

    def remove(self) -> None:
        for part in self.list_parts():
            if not part.observe().is_kept:
                part.delete()
        for revision in self._revisions():
            revision.drop()

    def prepare(self, *, is_recorded: bool) -> None:
        """Delete pending Helm revisions, which would make Helm refuse to upgrade the release."""
        for revision in self._revisions():
            if revision.status.startswith("pending"):
                revision.drop()
        if not is_recorded:
            self.adopt()

    def adopt(self) -> None:
        """Mark the latest Helm revision as failed, so that Pulumi can install over the release.

        The provider can only install a release that is not in Pulumi's state, and Helm allows an
        install over an existing release only after a failure.
        """
        for latest in self._revisions()[-1:]:
            if latest.status != "failed":
                latest.rewrite(info=latest.release["info"] | {"status": "failed"})

    def _revisions(self) -> list[records.HelmRevision]:
        return records.revisions_of(api_for(self.kubeconfig), self.namespace, self.name)

    def _objects(self, text: str) -> Iterator[Manifest]:
        return parse_chart_objects(text, self.namespace, api_for(self.kubeconfig))

    def _secrets_in(self, revision: records.HelmRevision) -> Iterator[str]:
        for path, leaf in leaves_by_path(revision.release.get("config") or {}):
            is_secret = self.secret_paths is None or path_text(path) in self.secret_paths
            if is_secret and isinstance(leaf, str):
                yield leaf

    def _sensitive_in(self, revision: records.HelmRevision) -> set[str]:
        parts = [revision.release, *(revision.release.get("hooks") or ())]
        manifests = (
            manifest for part in parts for manifest in self._objects(part.get("manifest", ""))
        )
        return sensitive_values(revision.release.get("config") or {}, manifests)


def _is_namespaced(document: Manifest, api: Api | None) -> bool:
    if api and (api_version := served_version(api, document["apiVersion"], document["kind"])):
        return bool(api.resource(api_version, document["kind"])["namespaced"])
    return document["kind"] not in CLUSTER_WIDE_KINDS


def _job_and_pod_hooks(revision: records.HelmRevision) -> list[Live]:
    """Return the revision's Job and Pod hooks.

    Other hooks may hold data, and outlive the release.
    """
    return [hook for hook in revision.release.get("hooks") or () if hook["kind"] in ("Job", "Pod")]


def _without_server_fields(live: Live) -> Live:
    metadata = {
        key: value for key, value in live["metadata"].items() if key not in _SERVER_SET_METADATA
    }
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_blanks(item) for key, item in value.items() if item not in ("", [])}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value
