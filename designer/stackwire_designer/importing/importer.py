"""Drafts a graph, renders it, and patches or untypes whatever did not come out as it went in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackwire import GraphError, Invalid, Secret
from stackwire.document.writing import document_text
from stackwire.graph.expressions.syntax import OPENING, escaped
from stackwire.graph.load import load_text
from stackwire.graph.model import FORMAT
from stackwire.kit.documents import SourcedManifest
from stackwire.values.copies import telling_annotations
from stackwire_designer.importing import settings, traffic, workloads
from stackwire_designer.importing.cleaning import (
    Manifest,
    why_skipped,
    without_defaults,
    without_server_fields,
)
from stackwire_designer.importing.draft import Draft, Key, present
from stackwire_designer.importing.residue import residue
from stackwire_designer.tui.model.outline import outline_of
from stackwire_engine.inspect.rendering import render
from stackwire_engine.reporting.differences import differences

# In this order, so that what an object refers to is an instance by its turn.
_CONVERTERS: dict[tuple[str, ...], Callable[[Draft, Key, Manifest], None]] = {
    ("Namespace",): settings.add_namespace,
    ("ServiceAccount",): settings.add_account,
    ("ConfigMap",): settings.add_config_map,
    ("Secret",): settings.add_secret,
    ("PersistentVolumeClaim",): settings.add_claim,
    workloads.KINDS: workloads.add_workload,
    ("Service",): traffic.add_service,
    ("Gateway",): traffic.add_gateway,
    ("Ingress",): traffic.add_ingress,
    ("HTTPRoute",): traffic.add_http_route,
}
_GROUPS = (
    "",
    "apps",
    "batch",
    "networking.k8s.io",
    "gateway.networking.k8s.io",
    "autoscaling",
    "policy",
    "rbac.authorization.k8s.io",
)
_CRD = "CustomResourceDefinition"


@dataclass(frozen=True)
class Imported:
    text: str
    secrets: dict[str, Secret]
    notes: list[str]
    """One for each object that is skipped, patched or kept as a plain manifest."""


def import_manifests(documents: Iterable[SourcedManifest], name: str) -> Imported:
    originals, notes = _read(documents)
    objects = {key: without_defaults(each) for key, each in originals.items()}
    untyped = {
        key for key, each in objects.items() if each["apiVersion"].rpartition("/")[0] not in _GROUPS
    }
    while True:
        draft = _drafted(objects, untyped)
        if not (misfits := _verify(draft, name)):
            break
        for key, why in misfits.items():
            if key.kind == "Secret" or key in untyped:
                raise Invalid(f"{key} cannot be imported: {why}", "Repair it, or leave it out.")
        untyped |= misfits.keys()
    for key, instance in draft.names.items():
        if patch := draft.instances[instance]["args"].get("patch"):
            paths = list(dict.fromkeys(change.path for change in differences(None, patch))) or [
                "removals"
            ]
            notes.append(
                f"{key}: `patch` of {instance} holds "
                f"{', '.join(paths[:6])}{', …' * (len(paths) > 6)}"
            )
    notes += _add_the_rest(draft, originals)
    return Imported(_text(draft, name), draft.secrets, notes)


def _read(documents: Iterable[SourcedManifest]) -> tuple[dict[Key, Manifest], list[str]]:
    objects: dict[Key, Manifest] = {}
    notes = []
    scaled = set()
    for origin, content in documents:
        try:
            key = Key.of(content)
            why = why_skipped(content)
            cleaned = without_server_fields(content)
            without_defaults(cleaned)
            for annotation in telling_annotations(cleaned) if key.kind == "Secret" else ():
                del cleaned["metadata"]["annotations"][annotation]
                notes.append(
                    f"{key}: the annotation {annotation} is left out, as it holds a secret value"
                )
        except (AttributeError, TypeError, KeyError):
            raise Invalid(
                f"{origin}: a part of this object has the wrong shape",
                "See what kubectl says of it.",
            ) from None
        if why:
            notes.append(f"{key}: skipped, as {why}")
        elif objects.setdefault(key, cleaned) != cleaned:
            raise Invalid(
                f"{origin}: {key} is given twice, and differently", "Remove one of the two."
            )
        if key.kind == "HorizontalPodAutoscaler" and "uid" in content["metadata"]:
            scaled.add(
                key.beside(
                    content["spec"]["scaleTargetRef"]["kind"],
                    content["spec"]["scaleTargetRef"]["name"],
                )
            )
    for key in scaled & objects.keys():
        objects[key]["spec"].pop("replicas", None)  # It is the autoscaler's doing.
    if not objects:
        raise Invalid(
            "there are no objects to import",
            "Give files or folders of manifests, or - for standard input.",
        )
    return objects, notes


def _drafted(objects: dict[Key, Manifest], untyped: set[Key]) -> Draft:
    draft = Draft(objects, untyped)
    for kinds, convert in _CONVERTERS.items():
        for key, manifest in draft.typable(*kinds):
            try:
                convert(draft, key, manifest)
            except (
                traffic.NoTypedHome,
                KeyError,
                IndexError,
                TypeError,
                ValueError,
                AttributeError,
            ) as error:
                if key.kind == "Secret":
                    raise (
                        error
                        if isinstance(error, Invalid)
                        else Invalid(f"{key} has the wrong shape", "Repair it.")
                    ) from None
                return _drafted(objects, untyped | {key})
    traffic.wire_calls(draft)
    return draft


def _verify(draft: Draft, name: str) -> dict[Key, str]:
    """Add the patches that are needed.

    Return the objects for which no patch will do, each with the cause.
    """
    main = {instance: key for key, instance in draft.names.items() if key in draft.objects}

    def blamed(instance: str | None, why: str) -> dict[Key, str]:
        if instance not in main:
            raise Invalid(f"the manifests make no valid graph: {why}", "Repair them.")
        return {key: why for key, owner in draft.parts.items() if owner == instance} or {
            main[instance]: why
        }

    for is_last_try in (False, True):
        text = _text(draft, name)
        try:
            rendering = render(load_text(text, Path("graph.yaml").absolute()))
        except GraphError as error:
            outline = outline_of(text)
            return {
                key: why
                for each in error.problems
                for key, why in blamed(outline.owner_of(each), each.cause).items()
            }
        misfits = {
            key: why
            for instance, cause in rendering.failures.items()
            for key, why in blamed(instance, cause).items()
        }
        is_patched = False
        for key, instance in (*draft.names.items(), *draft.parts.items()):
            made = [
                each
                for each in rendering.manifests.get(instance, ())
                if (each["kind"], each["metadata"]["name"]) == (key.kind, key.name)
            ]
            if key not in draft.objects or instance not in rendering.manifests:
                continue
            patch = (
                residue(_placed(draft.objects[key], key), without_defaults(made[0]))
                if made
                else {"kind": key.kind}
            )
            if patch and (is_last_try or key in draft.parts or not made):
                misfits[key] = "its unit cannot say all of it"
            elif patch:
                draft.instances[instance]["args"]["patch"] = patch
                is_patched = True
        if misfits or not is_patched:
            return misfits
    return {}


def _placed(manifest: Manifest, key: Key) -> Manifest:
    """Return a manifest in its namespace.

    Rendering names every namespace, and takes `default` for one that is not given.
    """
    if key.kind != "RoleBinding":
        return manifest
    return manifest | {
        "subjects": [
            {"namespace": key.namespace or "default"} | each
            for each in manifest.get("subjects", ())
        ]
    }


def _add_the_rest(draft: Draft, originals: dict[Key, Manifest]) -> list[str]:
    rest = [key for key in originals if key not in draft.names and key not in draft.parts]
    notes = []
    # Those with no namespace first: the others may need a CRD or a namespace from among them.
    for key in sorted(rest, key=lambda key: key.kind not in (_CRD, "Namespace")):
        name = draft.fresh_name(f"{key.name}-{key.kind}", "manifest")
        inputs, _ = draft.placement(key.namespace)
        needed = [
            instance
            for other, instance in draft.parts.items()
            if (
                other.kind == _CRD
                and originals[other].get("spec", {}).get("names", {}).get("kind") == key.kind
            )
            or other == Key("Namespace", "", key.namespace)
        ]
        draft.instances[name] = {
            "unit": "k8s.manifest",
            "inputs": inputs | present({"after": needed}),
            "args": {"objects": [originals[key]]},
        }
        draft.parts[key] = name
        notes.append(f"{key}: kept as it is, in {name} (k8s.manifest)")
    return notes


def _as_text(data: Any) -> Any:
    """Return the data with no expression in it: a manifest's `${{` is its own."""
    if isinstance(data, dict):
        return {_as_text(key): _as_text(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_as_text, data))
    return escaped(data) if isinstance(data, str) and OPENING in data else data


def _text(draft: Draft, name: str) -> str:
    def waits(body: dict[str, Any]) -> bool:
        return bool(
            body["unit"] == "k8s.workload" or body.get("args", {}).get("type") == "LoadBalancer"
        )

    document = {
        "format": FORMAT,
        "name": name,
        "instances": {each: _as_text(present(body)) for each, body in draft.instances.items()},
    }
    # The sandbox pulls no images and gives no load balancers.
    if impatient := {
        each: {"args": {"wait": False}} for each, body in draft.instances.items() if waits(body)
    }:
        document["environments"] = {"sandbox": {"instances": impatient}}
    return document_text(document)
