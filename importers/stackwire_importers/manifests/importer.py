"""Converts Kubernetes manifests to a draft graph.

The objects are cleaned, their secrets are extracted, and each is converted to an instance. If the
draft does not render to the same objects, it is rebuilt with the fallbacks that verification found.
"""

import re
from collections.abc import Callable
from itertools import chain, count
from typing import Any

from stackwire import Invalid, Secret
from stackwire.kit.placement import placeholder
from stackwire.values.redaction import is_secret_name, leaking_annotations
from stackwire_engine.reporting.diff import differences
from stackwire_importers.draft import (
    CRD,
    WORKLOAD_KINDS,
    Draft,
    Fallbacks,
    Manifest,
    ObjectKey,
    UnsupportedObject,
    containers_of,
    pod_of,
)
from stackwire_importers.manifests import configuration, networking, workloads
from stackwire_importers.manifests.cleaning import (
    skip_reason,
    without_defaults,
    without_server_fields,
)
from stackwire_importers.manifests.untyped import CustomKinds, add_plain_manifests, is_custom
from stackwire_importers.manifests.verification import verify
from stackwire_importers.manifests.wiring import add_ordering, hook_skip_reason, wire_calls
from stackwire_importers.secret_detection import is_secret_value, with_secrets_replaced
from stackwire_importers.sources import Sources

_REFERENCE = re.compile(r"\$[({]")
# In a custom resource, fields such as `clientSecret` and `secretKey` usually hold the name of a
# Secret or of a key, and not a secret value.
_MAY_BE_A_NAME = re.compile(r"(?i)(secret|credentials?|secretKey)$")
_FILE_NAME = re.compile(r".+\.(conf|cfg|cnf|ini|json|lua|properties|py|sh|toml|xml|ya?ml)")
_MAPS_OF_NAMES = ("labels", "matchLabels", "selector", "nodeSelector", "annotations")

# Kinds are converted in this order, so that the objects they refer to already have instances.
_CONVERTERS: dict[tuple[str, ...], Callable[[Draft, ObjectKey, Manifest], None]] = {
    ("Namespace",): configuration.add_namespace,
    ("ServiceAccount",): configuration.add_account,
    ("Role", "ClusterRole"): configuration.add_role,
    configuration.BINDINGS: configuration.add_binding,
    ("ConfigMap",): configuration.add_config_map,
    ("Secret",): configuration.add_secret,
    ("PersistentVolumeClaim",): configuration.add_volume_claim,
    WORKLOAD_KINDS: workloads.add_workload,
    ("Service",): networking.add_service,
    ("Gateway",): networking.add_gateway,
    ("Ingress",): networking.add_ingress,
    ("HTTPRoute",): networking.add_http_route,
    ("NetworkPolicy",): networking.add_network_policy,
}
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
_LISTED_PATHS = 6


def import_manifests(sources: Sources, *, is_inlining: bool) -> Draft:
    notes = list(sources.notes)
    secrets = _InlineSecrets(_collect_objects(sources, notes))
    originals = secrets.objects
    objects = {key: without_defaults(manifest) for key, manifest in originals.items()}
    custom = CustomKinds(originals)
    fallbacks = Fallbacks(untyped=secrets.untyped)
    while True:
        draft = Draft(objects, fallbacks, is_inlining, notes=list(notes))
        custom.add_crds(draft)
        if not _convert(draft):
            continue
        custom.add_objects(draft)
        add_plain_manifests(draft, originals, custom)
        try:
            add_ordering(draft)
            wire_calls(draft)
        except _MALFORMED:
            remedy = "Find the field with `kubectl apply --dry-run=server`."
            raise Invalid(
                "a field of one of the imported objects is missing or has the wrong type", remedy
            ) from None
        if verify(draft):
            break
    secrets.add_to(draft)
    _note_patches(draft)
    _disable_waits_in_sandbox(draft)
    return draft


def _collect_objects(sources: Sources, notes: list[str]) -> dict[ObjectKey, Manifest]:
    """Return the objects to import, without duplicates, generated objects or server-set fields."""
    objects: dict[ObjectKey, Manifest] = {}
    scaled = set()
    for origin, content in sources.manifests:
        try:
            key = ObjectKey.of(content)
            reason = skip_reason(content) or hook_skip_reason(
                content, is_installed=sources.is_installed
            )
            cleaned = content if reason else _cleaned(key, content, notes)
            if key.kind == "HorizontalPodAutoscaler" and "uid" in content["metadata"]:
                target = content["spec"]["scaleTargetRef"]
                scaled.add(key.sibling(target["kind"], target["name"]))
        except (AttributeError, TypeError, KeyError, IndexError):
            cause = f"{origin}: a field of this Kubernetes object is missing or has the wrong type"
            raise Invalid(cause, "Find the field with `kubectl apply --dry-run=server`.") from None
        if reason:
            notes.append(f"{key}: skipped, because {reason}")
        elif objects.setdefault(key, cleaned) != cleaned:
            cause = f"{origin}: {key} is defined twice, with different contents"
            raise Invalid(cause, "Remove one of the definitions.")
    for key in scaled & objects.keys():
        objects[key].get("spec", {}).pop("replicas", None)  # The autoscaler set this count.
    if not objects:
        remedy = "Pass files or folders of manifests, or - for standard input."
        raise Invalid("\n".join(["there are no objects to import", *notes[:10]]), remedy)
    return objects


def _cleaned(key: ObjectKey, content: Manifest, notes: list[str]) -> Manifest:
    cleaned = without_server_fields(content)
    without_defaults(cleaned)  # Raises for a malformed object while its file is still known.
    for name in leaking_annotations(cleaned) if key.kind == "Secret" else ():
        del cleaned["metadata"]["annotations"][name]
        notes.append(
            f"{key}: the annotation {name} was left out, because it contains a secret value"
        )
    for container in containers_of(pod_of(cleaned)) if key.kind in WORKLOAD_KINDS else ():
        last: dict[str, Manifest] = {}
        for variable in container.get("env", ()):
            if last.pop(variable["name"], None):
                notes.append(
                    f"{key}: the variable {variable['name']} is set twice; the last value is used"
                )
            last[variable["name"]] = variable
        if last:
            container["env"] = list(last.values())
    return cleaned


class _InlineSecrets:
    """Replaces secret values in objects other than Secrets with placeholders.

    The values go to the graph's secrets file and are filled in at deploy time, so the deployed
    objects do not change.
    """

    def __init__(self, originals: dict[ObjectKey, Manifest]) -> None:
        self._found: dict[ObjectKey, dict[str, str]] = {}
        self.objects = {
            key: self._without_secrets(key, manifest) for key, manifest in originals.items()
        }

    @property
    def untyped(self) -> set[ObjectKey]:
        """The objects that must stay plain manifests, as their units lack `inline_secrets`."""
        return {key for key in self._found if key.kind not in (*WORKLOAD_KINDS, "ConfigMap")}

    def add_to(self, draft: Draft) -> None:
        for key, values in self._found.items():
            instance = draft.instance_for(key)
            assert instance
            references = draft.instances[instance]["args"].setdefault("inline_secrets", {})
            for name, value in values.items():
                stored = _unused_name(f"{instance}.{name}"[:120], draft.secrets, Secret(value))
                draft.secrets[stored] = Secret(value)
                references[name] = {"secret": stored}
            draft.notes.append(f"{key}: moved {', '.join(values)} to the secrets file")

    def _without_secrets(self, key: ObjectKey, manifest: Manifest) -> Manifest:
        def replace(name: str, value: str) -> str:
            values = self._found.setdefault(key, {})
            stem = re.sub(r"[^-.\w]", "_", name, flags=re.ASCII).lstrip("-.")[:60] or "value"
            values[name := _unused_name(stem, values, value)] = value
            return placeholder(name)

        def variable(name: str, value: Any) -> Any:
            is_literal = isinstance(value, str) and not _REFERENCE.search(value)
            if is_literal and not _FILE_NAME.fullmatch(name) and is_secret_value(name, value):
                return replace(name, value)
            return walk(value)

        def field(name: str, value: Any, *, has_fields: bool) -> Any:
            has_secret_name = is_secret_name(name) and not _MAY_BE_A_NAME.search(name)
            if has_fields and is_custom(manifest) and has_secret_name:
                return variable(name, value)
            return walk(value, has_fields=name not in _MAPS_OF_NAMES)

        def walk(node: Any, *, has_fields: bool = True) -> Any:
            if isinstance(node, str):
                return with_secrets_replaced([node], replace)[0]
            if isinstance(node, list):
                is_command = all(isinstance(item, str) for item in node)
                return with_secrets_replaced(node, replace) if is_command else [*map(walk, node)]
            if not isinstance(node, dict):
                return node
            # An environment variable or a probe's HTTP header.
            if node.keys() == {"name", "value"}:
                name = str(node["name"])
                name = "token" if name.lower() == "authorization" else name
                return node | {"value": variable(name, node["value"])}
            return {
                name: field(str(name), value, has_fields=has_fields) for name, value in node.items()
            }

        if key.kind in ("Secret", CRD):
            return manifest
        if key.kind == "ConfigMap" and isinstance(data := manifest.get("data"), dict):
            return manifest | {
                "data": {name: variable(str(name), text) for name, text in data.items()}
            }
        return dict(walk(manifest))


def _unused_name(stem: str, taken: dict[str, Any], value: object) -> str:
    """Return `stem` or a numbered variant that is unused, or already maps to `value`."""
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if taken.get(name, value) == value)


def _convert(draft: Draft) -> bool:
    """Add the typed instances. Return False if an object turned out to need a plain manifest."""
    untyped = draft.fallbacks.untyped
    before = len(untyped)
    for kinds, convert in _CONVERTERS.items():
        for key, manifest in draft.of_kinds(*kinds):
            try:
                if key not in untyped and key not in draft.parts:
                    convert(draft, key, manifest)
            except Invalid:
                raise
            except (UnsupportedObject, *_MALFORMED):
                if key.kind == "Secret":
                    raise Invalid(
                        f"{key} cannot be imported, because a field has the wrong type",
                        "Correct the Secret's manifest.",
                    ) from None
                untyped.add(key)
    return len(untyped) == before


def _note_patches(draft: Draft) -> None:
    for key, instance in draft.names.items():
        if draft.is_typed(key) and (patch := draft.args_of(key).get("patch")):
            paths = list(dict.fromkeys(change.path for change in differences(None, patch)))
            listed = ", ".join(paths[:_LISTED_PATHS]) + ", …" * (len(paths) > _LISTED_PATHS)
            draft.notes.append(
                f"{key}: no arg covers {listed or 'some removed fields'}, so {instance} has a "
                "`patch`"
            )


def _disable_waits_in_sandbox(draft: Draft) -> None:
    """Set `wait: false` in the sandbox environment, where images and secrets may be unavailable."""
    overrides = {}
    for name, body in draft.instances.items():
        args = body.get("args", {})
        override: dict[str, object] = {}
        is_load_balancer = args.get("type") == "LoadBalancer"
        if is_load_balancer or body["unit"].startswith(("k8s.workload", "crd.")):
            override = {} if "wait" in args else {"wait": False}
        if body["unit"] == "k8s.workload" and args.get("service", {}).get("type") == "LoadBalancer":
            override |= {"service": {"wait": False}}
        if override:
            overrides[name] = {"args": override}
    if overrides:
        draft.sections["environments"] = {"sandbox": {"instances": overrides}}
