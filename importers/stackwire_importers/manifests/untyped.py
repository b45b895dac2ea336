"""Imports CRDs, custom resources, and all other objects that have no built-in unit."""

import re

from stackwire import Invalid
from stackwire.catalogue.definitions import Definition, schema_file_content
from stackwire.document.writing import block_lines
from stackwire.kit.manifests import SourcedManifest
from stackwire_importers.draft import CRD, Draft, Manifest, ObjectKey, group_of, instance_name
from stackwire_importers.schemas.crds import crd_units

_PREFIX = "crd"
_MAX_INLINE_LINES = 25
_SHORT_KINDS = {
    "HorizontalPodAutoscaler": "autoscaler",
    "PodDisruptionBudget": "budget",
    "MutatingWebhookConfiguration": "mutating",
    "ValidatingWebhookConfiguration": "validating",
}
_BUILT_IN_GROUPS = ("", "apps", "batch", "autoscaling", "policy", "extensions")
_ADD_ON_GROUPS = ("gateway.networking.k8s.io", "snapshot.storage.k8s.io", "autoscaling.k8s.io")


class CustomKinds:
    """The imported CRDs, whose files and units are generated once and reused by each draft."""

    def __init__(self, originals: dict[ObjectKey, Manifest]) -> None:
        self._crds = {key: manifest for key, manifest in originals.items() if key.kind == CRD}
        paths = {key: f"crds/{_file_name(key.name)}.yaml" for key in self._crds}
        self._files = {path: _as_yaml(self._crds[key]) for key, path in paths.items()}
        in_use = {(group_of(manifest), manifest["kind"]) for manifest in originals.values()}
        self.kinds = {_kind_of(crd) for crd in self._crds.values()}
        needed = [key for key, crd in self._crds.items() if _kind_of(crd) in in_use]
        self._source = {"crds": sorted(paths[key] for key in needed)}
        self._definitions = _definitions([self._crds[key] for key in needed])

    def add_crds(self, draft: Draft) -> None:
        if self._crds:
            name = draft.fresh_name("crds", "manifest")
            inputs = draft.placement("")
            draft.instances[name] = {
                "unit": "k8s.manifest",
                "inputs": inputs,
                "args": {"files": list(self._files)},
            }
            draft.plain |= dict.fromkeys(self._crds, name)
            draft.files |= self._files

    def add_objects(self, draft: Draft) -> None:
        """Add a typed instance for each custom resource whose CRD is also being imported."""
        units = {}
        for definition in self._definitions:
            details = definition.parsed()
            units[details["api_version"], details["kind"]] = (
                definition.type,
                details["is_namespaced"],
            )
        for key, manifest in draft.objects.items():
            found = units.get((manifest["apiVersion"], manifest["kind"]))
            if found and key not in draft.fallbacks.untyped and not draft.instance_for(key):
                unit, is_namespaced = found
                args = {
                    field: manifest[field]
                    for field in manifest
                    if field not in ("apiVersion", "kind", "metadata")
                }
                place = draft.placement(key.namespace if is_namespaced else "")
                draft.add(key, unit, instance_name(manifest["kind"])[:15].rstrip("-"), args, place)
                draft.sections["sources"] = {_PREFIX: self._source}
        if "sources" in draft.sections:
            content = schema_file_content(self._source, self._definitions)
            draft.files[f"schemas/{_PREFIX}.jsonl"] = content


def add_plain_manifests(
    draft: Draft, originals: dict[ObjectKey, Manifest], custom: CustomKinds
) -> None:
    """Add a `k8s.manifest` for each object without an instance. Long manifests go to a file."""
    for key, original in originals.items():
        if draft.is_typed(key) or key in draft.parts or key in draft.plain:
            continue
        inputs = draft.placement(key.namespace)
        name = draft.plain[key] = draft.fresh_name(_name_for(key, original["kind"]), "manifest")
        args: dict[str, list[object]] = {"objects": [original]}
        if len(list(block_lines(original, 8))) > _MAX_INLINE_LINES:
            draft.files[f"manifests/{name}.yaml"] = _as_yaml(original)
            args = {"files": [f"manifests/{name}.yaml"]}
        draft.instances[name] = {"unit": "k8s.manifest", "inputs": inputs, "args": args}
        is_crd_missing = (
            is_custom(original) and (group_of(original), original["kind"]) not in custom.kinds
        )
        need = "; the cluster must have its CRD" * is_crd_missing
        draft.notes.append(f"{key}: kept as a plain manifest in {name} (k8s.manifest){need}")


def is_custom(manifest: Manifest) -> bool:
    return is_custom_group(group_of(manifest))


def is_custom_group(group: str) -> bool:
    is_built_in = group in (*_BUILT_IN_GROUPS, "*") or group.endswith(".k8s.io")
    return group in _ADD_ON_GROUPS or not is_built_in


def _file_name(name: str) -> str:
    return re.sub(r"[^-.a-z0-9]", "-", name.lower()).lstrip(".")[:200]


def _name_for(key: ObjectKey, kind: str) -> str:
    word = _SHORT_KINDS.get(kind, kind.lower())
    return key.name if word in key.name else f"{key.name}-{word}"


def _kind_of(crd: Manifest) -> tuple[str, str]:
    try:
        return str(crd["spec"]["group"]), str(crd["spec"]["names"]["kind"])
    except (KeyError, TypeError):
        cause = f"the CRD {crd['metadata']['name']} is incomplete"
        raise Invalid(cause, "Its spec needs `group` and `names.kind`.") from None


def _definitions(crds: list[Manifest]) -> list[Definition]:
    try:
        return crd_units([SourcedManifest("", crd) for crd in crds], _PREFIX, ())
    except (Invalid, RecursionError):
        return []  # The custom resources then stay plain manifests.


def _as_yaml(manifest: Manifest) -> bytes:
    return "\n".join([*block_lines(manifest, 0), ""]).encode()
