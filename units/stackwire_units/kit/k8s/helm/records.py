"""Reads and edits Helm's own record of a release, which is one Secret for each revision."""

import gzip
import json
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stackwire_units.kit.k8s.api import Api, Forbidden, Live
from stackwire_units.kit.k8s.manifests import OWNER_ANNOTATION, annotations_of, owner_of

RECORD_TYPE = "helm.sh/release.v1"
RELEASE_NAME = "meta.helm.sh/release-name"
RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
HELM_MANAGER = "pulumi-resource-kubernetes"
"""The field manager under which the provider's Helm writes."""

_OWNER_MARKER = re.compile(r"[\w-]+/[\w-]+/\w+(?= |$)")


@dataclass(frozen=True)
class HelmRevision:
    api: Api
    secret: Live

    @property
    def status(self) -> str:
        return str(self.secret["metadata"]["labels"]["status"])

    @property
    def has_succeeded(self) -> bool:
        return self.status in ("deployed", "superseded")

    @cached_property
    def release(self) -> Live:
        return dict(
            json.loads(gzip.decompress(b64decode(b64decode(self.secret["data"]["release"]))))
        )

    def rewrite(self, **fields: Any) -> None:
        release = self.release | fields
        packed = b64encode(b64encode(gzip.compress(json.dumps(release).encode()))).decode()
        metadata = {"labels": {"status": release["info"]["status"]}}
        self.api.merge(
            self._path, {"metadata": metadata, "data": {"release": packed}}, HELM_MANAGER
        )

    def annotate(self, annotations: dict[str, str]) -> None:
        self.api.merge(
            self._path, {"metadata": {"annotations": annotations}}, "stackwire-lifecycle"
        )

    def drop(self) -> None:
        self.api.delete(self._path)

    @property
    def _path(self) -> str:
        return self.api.path(
            "v1", "Secret", self.secret["metadata"]["namespace"], self.secret["metadata"]["name"]
        )


def revisions_of(api: Api, namespace: str, name: str) -> list[HelmRevision]:
    """Return a Helm release's revisions, oldest first."""
    secrets = api.items(
        f"/api/v1/namespaces/{namespace}/secrets", labelSelector=f"owner=helm,name={name}"
    )
    secrets.sort(key=lambda secret: int(secret["metadata"]["labels"]["version"]))
    return [HelmRevision(api, secret) for secret in secrets]


def active_revisions(revisions: list[HelmRevision]) -> list[HelmRevision]:
    """Return the revisions whose objects may exist: the last successful one and all later ones."""
    last_good = max(
        (index for index, revision in enumerate(revisions) if revision.has_succeeded), default=0
    )
    return revisions[last_good:]


def release_owner(revisions: list[HelmRevision]) -> str:
    """Return the ownership marker in a Helm release's description, or an empty string.

    Helm overwrites the description of a failed revision, so earlier revisions are searched too.
    """
    descriptions = (
        revision.release["info"].get("description", "") for revision in reversed(revisions)
    )
    return next((match[0] for text in descriptions if (match := _OWNER_MARKER.match(text))), "")


def release_of(live: Live) -> tuple[str, str] | None:
    """Return the namespace and name of the Helm release that manages an object.

    Returns None if no release does, or if an instance has taken the object over.
    """
    annotations = annotations_of(live)
    if OWNER_ANNOTATION in annotations or not annotations.keys() >= {
        RELEASE_NAMESPACE,
        RELEASE_NAME,
    }:
        return None
    return annotations[RELEASE_NAMESPACE], annotations[RELEASE_NAME]


def is_kept_by_helm(manifest: Live) -> bool:
    return annotations_of(manifest).get("helm.sh/resource-policy") == "keep"


def effective_owner(api: Api, live: Live) -> str:
    """Return the ownership marker of an object, or of its Helm release. Empty if there is none."""
    if not (release := release_of(live)):
        return owner_of(live)
    try:
        return release_owner(revisions_of(api, *release))
    except Forbidden:
        return ""
