"""Drafts a graph from manifests, again and again, until it renders as what went in."""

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
    ObjectKey,
    UnsupportedObject,
    containers_of,
    pod_of,
)
from stackwire_importers.manifests import configuration as access
from stackwire_importers.manifests import configuration as settings
from stackwire_importers.manifests import networking as policies
from stackwire_importers.manifests import networking as routes
from stackwire_importers.manifests import networking as services
from stackwire_importers.manifests import wiring as hooks
from stackwire_importers.manifests import workloads
from stackwire_importers.manifests.cleaning import (
    Manifest,
    skip_reason,
    without_defaults,
    without_server_fields,
)
from stackwire_importers.manifests.untyped import CustomKinds, add_plain_manifests, is_custom
from stackwire_importers.manifests.verification import verify
from stackwire_importers.manifests.wiring import add_ordering, wire_calls
from stackwire_importers.secret_detection import is_secret_value, with_secrets_replaced
from stackwire_importers.sources import Sources

# MERGED stackwire_designer.importing.gathering: The objects that somebody wrote, each once, and without what the server has filled in.


def _collect_objects(sources: Sources, notes: list[str]) -> dict[ObjectKey, Manifest]:
    objects: dict[ObjectKey, Manifest] = {}
    scaled = set()
    for origin, content in sources.manifests:
        try:
            key = ObjectKey.of(content)
            why = skip_reason(content) or hooks.hook_skip_reason(
                content, is_installed=sources.is_installed
            )
            cleaned = content if why else _cleaned(key, content, notes)
            if key.kind == "HorizontalPodAutoscaler" and "uid" in content["metadata"]:
                target = content["spec"]["scaleTargetRef"]
                scaled.add(key.sibling(target["kind"], target["name"]))
        except (AttributeError, TypeError, KeyError, IndexError):
            cause = f"{origin}: a part of this object has the wrong shape"
            raise Invalid(cause, "See what kubectl says of it.") from None
        if why:
            notes.append(f"{key}: skipped, as {why}")
        elif objects.setdefault(key, cleaned) != cleaned:
            cause = f"{origin}: {key} is given twice, and differently"
            raise Invalid(cause, "Remove one of the two.")
    for key in scaled & objects.keys():
        objects[key].get("spec", {}).pop("replicas", None)  # It is the autoscaler's doing.
    if not objects:
        remedy = "Give files or folders of manifests, or - for standard input."
        raise Invalid("\n".join(["there are no objects to import", *notes[:10]]), remedy)
    return objects


def _cleaned(key: ObjectKey, content: Manifest, notes: list[str]) -> Manifest:
    cleaned = without_server_fields(content)
    without_defaults(cleaned)  # It raises for a wrong shape, while the origin is still known.
    for name in leaking_annotations(cleaned) if key.kind == "Secret" else ():
        del cleaned["metadata"]["annotations"][name]
        notes.append(f"{key}: the annotation {name} is left out, as it holds a secret value")
    for container in containers_of(pod_of(cleaned)) if key.kind in WORKLOAD_KINDS else ():
        last: dict[str, Manifest] = {}
        for variable in container.get("env", ()):
            if last.pop(variable["name"], None):
                notes.append(
                    f"{key}: the variable {variable['name']} is given twice; the last counts"
                )
            last[variable["name"]] = variable
        if last:
            container["env"] = list(last.values())
    return cleaned


# MERGED stackwire_designer.importing.inline_secrets: Takes the secrets out of objects other than Secrets, without changing what is deployed.


_REFERENCE = re.compile(r"\$[({]")
# In a custom resource, `clientSecret` and `secretKey` mostly name a Secret or one of its keys.
_MAY_BE_A_NAME = re.compile(r"(?i)(secret|credentials?|secretKey)$")
_FILE_NAME = re.compile(r".+\.(conf|cfg|cnf|ini|json|lua|properties|py|sh|toml|xml|ya?ml)")
_MAPS_OF_NAMES = ("labels", "matchLabels", "selector", "nodeSelector", "annotations")


class _InlineSecrets:
    """The objects with a placeholder for each secret, and the secrets that these stand for."""

    def __init__(self, originals: dict[ObjectKey, Manifest]) -> None:
        self._found: dict[ObjectKey, dict[str, str]] = {}
        self.objects = {key: self._without_secrets(key, each) for key, each in originals.items()}

    @property
    def untyped(self) -> set[ObjectKey]:
        """The objects that must stay manifests, as their units take no `inline_secrets`."""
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
            draft.notes.append(f"{key}: the secrets file has its {', '.join(values)}")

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
            is_named_so = is_secret_name(name) and not _MAY_BE_A_NAME.search(name)
            if has_fields and is_custom(manifest) and is_named_so:
                return variable(name, value)
            return walk(value, has_fields=name not in _MAPS_OF_NAMES)

        def walk(node: Any, *, has_fields: bool = True) -> Any:
            if isinstance(node, str):
                return with_secrets_replaced([node], replace)[0]
            if isinstance(node, list):
                is_a_command = all(isinstance(each, str) for each in node)
                return with_secrets_replaced(node, replace) if is_a_command else [*map(walk, node)]
            if not isinstance(node, dict):
                return node
            if node.keys() == {"name", "value"}:  # A variable, or a probe's header.
                name = str(node["name"])
                name = "token" if name.lower() == "authorization" else name
                return node | {"value": variable(name, node["value"])}
            return {it: field(str(it), value, has_fields=has_fields) for it, value in node.items()}

        if key.kind in ("Secret", CRD):
            return manifest
        if key.kind == "ConfigMap" and isinstance(data := manifest.get("data"), dict):
            return manifest | {"data": {it: variable(str(it), text) for it, text in data.items()}}
        return dict(walk(manifest))


def _unused_name(stem: str, taken: dict[str, Any], value: object) -> str:
    """Return a name that is free, or that has this value already."""
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if taken.get(name, value) == value)


# MERGED stackwire_designer.importing.importer: Drafts a graph from manifests, again and again, until it renders as what went in.


# In this order, so that what an object refers to is an instance by its turn.
_CONVERTERS: dict[tuple[str, ...], Callable[[Draft, ObjectKey, Manifest], None]] = {
    ("Namespace",): settings.add_namespace,
    ("ServiceAccount",): access.add_account,
    ("Role", "ClusterRole"): access.add_role,
    access.BINDINGS: access.add_binding,
    ("ConfigMap",): settings.add_config_map,
    ("Secret",): settings.add_secret,
    ("PersistentVolumeClaim",): settings.add_volume_claim,
    WORKLOAD_KINDS: workloads.add_workload,
    ("Service",): services.add_service,
    ("Gateway",): routes.add_gateway,
    ("Ingress",): routes.add_ingress,
    ("HTTPRoute",): routes.add_http_route,
    ("NetworkPolicy",): policies.add_network_policy,
}
_WRONG_SHAPE = (LookupError, TypeError, ValueError, AttributeError)
_LISTED_PATHS = 6


def import_manifests(sources: Sources, *, is_inlining: bool) -> Draft:
    notes = list(sources.notes)
    secrets = _InlineSecrets(_collect_objects(sources, notes))
    originals = secrets.objects
    objects = {key: without_defaults(each) for key, each in originals.items()}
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
        except _WRONG_SHAPE:
            remedy = "See what `kubectl apply --dry-run=server` says of them."
            raise Invalid("a part of one of the objects has the wrong shape", remedy) from None
        if verify(draft):
            break
    secrets.add_to(draft)
    _note_patches(draft)
    _disable_waits_in_sandbox(draft)
    return draft


def _convert(draft: Draft) -> bool:
    """Make the typed instances. Returns False if an object has turned out to have no typed home."""
    untyped = draft.fallbacks.untyped
    before = len(untyped)
    for kinds, convert in _CONVERTERS.items():
        for key, manifest in draft.of_kinds(*kinds):
            try:
                if key not in untyped and key not in draft.parts:
                    convert(draft, key, manifest)
            except Invalid:
                raise
            except (UnsupportedObject, *_WRONG_SHAPE):
                if key.kind == "Secret":
                    raise Invalid(f"{key} has the wrong shape", "Repair it.") from None
                untyped.add(key)
    return len(untyped) == before


def _note_patches(draft: Draft) -> None:
    for key, instance in draft.names.items():
        if draft.is_typed(key) and (patch := draft.args_of(key).get("patch")):
            paths = list(dict.fromkeys(each.path for each in differences(None, patch)))
            listed = ", ".join(paths[:_LISTED_PATHS]) + ", …" * (len(paths) > _LISTED_PATHS)
            draft.notes.append(f"{key}: `patch` of {instance} holds {listed or 'removals'}")


def _disable_waits_in_sandbox(draft: Draft) -> None:
    """Have it wait for nothing there, where images and outside secrets may be out of reach."""
    overrides = {}
    for name, body in draft.instances.items():
        args = body.get("args", {})
        own: dict[str, object] = {}
        is_balanced = args.get("type") == "LoadBalancer"
        if is_balanced or body["unit"].startswith(("k8s.workload", "crd.")):
            own = {} if "wait" in args else {"wait": False}
        if body["unit"] == "k8s.workload" and args.get("service", {}).get("type") == "LoadBalancer":
            own |= {"service": {"wait": False}}
        if own:
            overrides[name] = {"args": own}
    if overrides:
        draft.sections["environments"] = {"sandbox": {"instances": overrides}}
