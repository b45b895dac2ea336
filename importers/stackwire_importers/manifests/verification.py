"""Renders a draft and compares the result with the imported objects.

A difference becomes a `patch` arg if possible, and otherwise a fallback for the next draft.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stackwire import GraphError, Invalid, Problem
from stackwire.document.files import write_atomically
from stackwire.graph.load import load_text
from stackwire.graph.model import Graph, review_of
from stackwire.graph.outline import outline_of
from stackwire.k8s.workload_checks import args_overridden_by_patch
from stackwire.kit.placement import REPLACE, merge_key, patched
from stackwire_engine.inspect.render import Rendering, render
from stackwire_importers.draft import (
    WORKLOAD_KINDS,
    ArgPath,
    Draft,
    Manifest,
    ObjectKey,
    graph_text,
)
from stackwire_importers.manifests.cleaning import without_defaults
from stackwire_importers.manifests.configuration import BINDINGS

_SAME = object()
_CHECKSUM = "stackwire/checksum"
_OWN_LABELS = {"app.kubernetes.io/managed-by": "stackwire"}

_PARTS = {
    "service": ["Service"],
    "route": ["Ingress", "HTTPRoute"],
    "autoscale": ["HorizontalPodAutoscaler"],
    "disruption_budget": ["PodDisruptionBudget"],
}
_ESSENTIAL = ("image", "name", "kind", "selector", "patch")
_CONTAINER_MAPS = ("containers", "init_containers")
_COMPOUND_ARGS = ("probes", "scheduling", "pod_security", "security", "job", "dns")
"""The args whose fields can be moved to a patch individually."""


def verify(draft: Draft) -> bool:
    """Add the patches that make the draft render to the imported objects.

    If patches are not enough, record in `draft.fallbacks` what the next draft must import
    differently, and return False.
    """
    return _Verification(draft).passes()


class _Verification:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._fallbacks = draft.fallbacks
        self._main = {
            name: key
            for key, name in draft.names.items()
            if draft.is_typed(key) and key not in draft.inline
        }
        self._has_new_fallback = False

    def passes(self) -> bool:
        with TemporaryDirectory(prefix="stackwire-") as folder:
            for name, content in self._draft.files.items():
                write_atomically(Path(folder, name), content)
            for is_last_try in (False, True):
                graph = self._loaded(Path(folder, "graph.yaml"))
                is_patched = graph and self._compare(render(graph), is_last_try)
                if self._has_new_fallback or not is_patched:
                    break
        return not self._has_new_fallback

    def _loaded(self, file: Path) -> Graph | None:
        """Load the typed instances as a graph. If that fails, record fallbacks and return None.

        `after` wires are left out, because they do not affect the rendered objects.
        """
        draft = self._draft
        typed = {
            name: body
            | {
                "inputs": {
                    port: wires for port, wires in body.get("inputs", {}).items() if port != "after"
                }
            }
            for name, body in draft.instances.items()
            if body["unit"] != "k8s.manifest"
        }
        text = graph_text("trial", typed, draft.sections)
        try:
            graph = load_text(text, file)
            problems = review_of(graph).errors
        except GraphError as error:
            problems = error.problems
        if not problems:
            return graph
        outline = outline_of(text, file.parent)
        tried = {key: set(paths) for key, paths in self._fallbacks.omitted_args.items()}
        for problem in problems:
            self._handle_problem(problem, outline.owner_of(problem), tried)
        return None

    def _handle_problem(
        self, problem: Problem, instance: str | None, tried: dict[ObjectKey, set[ArgPath]]
    ) -> None:
        key = self._main.get(instance or "")
        path = _arg_at(problem.path)
        is_dispensable = path and path[0] not in _PARTS and path[-1] not in _ESSENTIAL
        if key and key.kind in WORKLOAD_KINDS and is_dispensable and path not in tried.get(key, ()):
            self._omit_arg(key, path)
        else:
            self._fall_back_in(instance, problem.cause, _PARTS.get(path[0], []) if path else [])

    def _compare(self, rendering: Rendering, is_last_try: bool) -> bool:
        """Patch each object that rendered differently. Return whether any was patched."""
        draft = self._draft
        for instance, cause in rendering.failures.items():
            self._fall_back_in(instance, cause, ["Service", "Ingress", "HTTPRoute"])
        is_patched = False
        for key, instance in (*draft.names.items(), *draft.parts.items()):
            if (
                not (draft.is_typed(key) or key in draft.parts)
                or instance not in rendering.manifests
            ):
                continue
            rendered = [
                manifest
                for manifest in rendering.manifests[instance]
                if ObjectKey.of(manifest)[::2] == key[::2]
            ]
            if rendered and key.kind in WORKLOAD_KINDS:
                self._adopt_checksum(key, rendered[0])
            found = without_defaults(rendered[0]) if rendered else None
            patch = (
                _patch_between(_with_subject_namespaces(draft.objects[key], key), found)
                if found
                else {"kind": ""}
            )
            if not patch:
                continue
            if (
                is_last_try
                or key in draft.parts
                or not found
                or patch.keys() & {"kind", "apiVersion"}
            ):
                self._fall_back(key, "its unit cannot express all of its fields")
            else:
                is_patched |= self._patch(key, patch, found)
        return is_patched

    def _adopt_checksum(self, key: ObjectKey, rendered: Manifest) -> None:
        """Move the checksum of a rendered pod to `adopted_checksum`, so that no pod restarts."""
        annotations = _pod_annotations(rendered)
        if _CHECKSUM in annotations.keys() - _pod_annotations(self._draft.objects[key]):
            self._draft.args_of(key)["adopted_checksum"] = annotations.pop(_CHECKSUM)

    def _patch(self, key: ObjectKey, patch: Manifest, found: Manifest) -> bool:
        """Set an object's `patch` arg, and record a fallback if the patch would override an arg."""
        args = self._draft.args_of(key)
        args["patch"] = patch
        if key.kind in WORKLOAD_KINDS:
            for path in {_arg_at(("args", *arg)) for arg in args_overridden_by_patch(args)}:
                if not path or path[-1] in _ESSENTIAL or path in self._fallbacks.omitted_args[key]:
                    self._fall_back(key, "the patch that it needs would override its args")
                else:
                    self._omit_arg(key, path)
        elif key.kind != "Secret" and _overrides_rendered_value(patch, found):
            self._fall_back(key, "the patch that it needs would override its args")
        return True

    def _omit_arg(self, key: ObjectKey, path: ArgPath) -> None:
        self._fallbacks.omitted_args[key].add(path)
        self._has_new_fallback = True

    def _fall_back_in(self, instance: str | None, reason: str, suspects: list[str]) -> None:
        """Mark an instance's objects to be imported differently in the next draft.

        Merged objects whose kind is in `suspects` get instances of their own. If there are none,
        the instance's main object becomes a plain manifest.
        """
        if instance not in self._main:
            raise Invalid(
                f"the manifests cannot be converted to a valid graph: {reason}",
                "Correct the manifests, and import again.",
            )
        draft = self._draft
        own = (key for key in (*draft.inline, *draft.parts) if draft.instance_for(key) == instance)
        for key in [part for part in own if part.kind in suspects] or [self._main[instance]]:
            self._fall_back(key, reason)

    def _fall_back(self, key: ObjectKey, reason: str) -> None:
        if key.kind == "Secret":
            raise Invalid(
                f"{key} cannot be imported: {reason}",
                "Correct the Secret's manifest, or leave it out of the import.",
            )
        is_merged = key in self._draft.inline or key in self._draft.parts
        (self._fallbacks.separate if is_merged else self._fallbacks.untyped).add(key)
        self._has_new_fallback = True


def _arg_at(path: tuple[str | int, ...]) -> ArgPath:
    """Return the path of the smallest arg that contains a field and can be omitted as a whole."""
    keys = tuple(map(str, path[1:])) if path[:1] == ("args",) else ()
    depth = 2 if keys[:1] and keys[0] in _CONTAINER_MAPS else 0
    if len(keys) <= depth:
        return ()
    return keys[: depth + 1 + (keys[depth] in _COMPOUND_ARGS)]


def _pod_annotations(manifest: Manifest) -> Manifest:
    template = manifest["spec"].get("jobTemplate", manifest)["spec"]["template"]
    annotations: Manifest = template.get("metadata", {}).get("annotations", {})
    return annotations


def _with_subject_namespaces(manifest: Manifest, key: ObjectKey) -> Manifest:
    """Return a role binding with the default namespace filled in for its accounts, as rendered."""
    if key.kind not in BINDINGS or "subjects" not in manifest:
        return manifest
    defaults = {"namespace": key.namespace or "default"}
    subjects = [
        defaults | subject if subject["kind"] == "ServiceAccount" else subject
        for subject in manifest["subjects"]
    ]
    return manifest | {"subjects": subjects}


def _patch_between(original: dict[str, Any], rendered: dict[str, Any]) -> dict[str, Any]:
    """Return the patch that turns `rendered` into `original`.

    Stackwire's `managed-by` label and a Secret's data are ignored.
    """
    ignored = ("data", "stringData") if original["kind"] == "Secret" else ()
    sides = []
    for manifest in (original, rendered):
        metadata = {
            key: value
            for key, value in manifest["metadata"].items()
            if key not in ("namespace", "labels")
        }
        metadata["labels"] = {
            key: value
            for key, value in manifest["metadata"].get("labels", {}).items()
            if _OWN_LABELS.get(key) != value
        }
        sides.append(
            {key: value for key, value in manifest.items() if key not in ignored}
            | {"metadata": metadata}
        )
    patch = _difference(*sides)
    return {} if patch is _SAME else dict(patch)


def _difference(wanted: Any, found: Any) -> Any:
    if wanted == found:
        return _SAME
    if isinstance(wanted, dict) and isinstance(found, dict):
        changes = {key: _difference(wanted.get(key), found.get(key)) for key in {**wanted, **found}}
        return {key: change for key, change in changes.items() if change is not _SAME}
    if (
        isinstance(wanted, list)
        and isinstance(found, list)
        and (key := merge_key([*wanted, *found]))
    ):
        known = {item[key]: item for item in found}
        changes = {item[key]: _difference(item, known.get(item[key])) for item in wanted}
        patch = [{key: name} | change for name, change in changes.items() if change is not _SAME]
        return patch if patch and patched(found, patch) == wanted else [REPLACE, *wanted]
    return wanted


def _overrides_rendered_value(patch: Any, rendered: Any) -> bool:
    """Return whether a patch replaces a value that the instance's args produced."""
    if isinstance(patch, dict) and isinstance(rendered, dict):
        return any(
            _overrides_rendered_value(value, rendered.get(key)) for key, value in patch.items()
        )
    if isinstance(patch, list) and isinstance(rendered, list) and REPLACE not in patch:
        return not merge_key([*patch, *rendered])
    return patch is not None and rendered is not None
