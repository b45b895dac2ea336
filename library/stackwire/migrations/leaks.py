"""Finds and cleans the secrets that earlier releases stored in the state as plain text.

Release 0.1.0 stored the copy of a Kubernetes Secret that kubectl leaves in an annotation. Releases
up to 0.2.0 stored plain Helm values unencrypted, even if the chart put them into a Secret.

The functions take resources in the format of `pulumi stack export`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

Resource = dict[str, Any]

_SECRET_TYPE = "kubernetes:core/v1:Secret"
_RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
# Pulumi stores a secret as a map that has this key and this value.
_SIGNATURE_KEY = "4dabf18193072939515e22adb298388d"
_SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270"
# The annotations in which kubectl, kapp, Rancher, Banzai Cloud and kopf copy an object.
_COPY_ANNOTATION = re.compile(
    r"/(last-applied(-configuration)?|original(-diff.*)?|applied|last-handled-configuration)$"
)


def may_have_leaked(resources: Iterable[Resource]) -> bool:
    """Whether a Kubernetes Secret has unencrypted metadata, which only release 0.1.0 stored."""
    return any(
        _SIGNATURE_KEY not in secret.get("outputs", {}).get("metadata", {})
        for secret in _of_type(_SECRET_TYPE, resources)
    )


def leaked_secret_names(resources: Iterable[Resource]) -> set[str]:
    """Return the names of the Kubernetes Secrets whose annotations hold a plain copy of them."""
    return {
        secret["urn"].split("::", 3)[3]
        for secret in _of_type(_SECRET_TYPE, resources)
        if without_secret_copies(secret) != secret
    }


def without_secret_copies(resource: Resource) -> Resource:
    """Return a Kubernetes Secret without the annotations that copy it. Others are unchanged."""
    return _without_copies(resource) if resource["type"] == _SECRET_TYPE else resource


def helm_values(resources: Iterable[Resource]) -> list[Any]:
    """Return the stored values of each Helm release."""
    releases = _of_type(_RELEASE_TYPE, resources)
    return [release.get("inputs", {}).get("values") for release in releases]


def with_helm_values_as_secrets(resource: Resource, is_leaked: Callable[[Any], bool]) -> Resource:
    """Return a Helm release with its leaked values marked as secrets, for Pulumi to encrypt.

    A run cannot do this, because Pulumi keeps the old outputs of an unchanged resource.
    """

    def marked(tree: Any, *, is_value: bool) -> Any:
        if isinstance(tree, dict) and _SIGNATURE_KEY not in tree:
            return {
                key: marked(item, is_value=is_value or key == "values")
                for key, item in tree.items()
            }
        if isinstance(tree, list):
            return [marked(item, is_value=is_value) for item in tree]
        if is_value and is_leaked(tree):
            return {_SIGNATURE_KEY: _SECRET_SIGNATURE, "plaintext": json.dumps(tree)}
        return tree

    return marked(resource, is_value=False) if resource["type"] == _RELEASE_TYPE else resource


def _of_type(resource_type: str, resources: Iterable[Resource]) -> Iterator[Resource]:
    return (resource for resource in resources if resource["type"] == resource_type)


def _without_copies(tree: dict[str, Any]) -> dict[str, Any]:
    fields = {
        key: _without_copies(value) if isinstance(value, dict) else value
        for key, value in tree.items()
    }
    if isinstance(annotations := fields.get("annotations"), dict):
        fields["annotations"] = {
            name: text for name, text in annotations.items() if not _is_copy(name, text)
        }
    return fields


def _is_copy(annotation: str, text: object) -> bool:
    if _COPY_ANNOTATION.search(annotation):
        return True
    with suppress(ValueError, TypeError, AttributeError):
        return bool(json.loads(str(text)).keys() & {"data", "stringData"})
    return False
