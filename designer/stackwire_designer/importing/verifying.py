"""Renders a draft, and patches whatever did not come out as it went in."""

from pathlib import Path
from tempfile import TemporaryDirectory

from stackwire import GraphError, Invalid, Problem
from stackwire.document.files import write_atomically
from stackwire.graph.load import load_text
from stackwire.graph.model import Graph, review_of
from stackwire.k8s.args.patch_review import hidden_args
from stackwire_designer.importing.access import BINDINGS
from stackwire_designer.importing.cleaning import Manifest, without_defaults
from stackwire_designer.importing.draft import WORKLOAD_KINDS, ArgPath, Draft, Key
from stackwire_designer.importing.residue import replaces_anything, residue
from stackwire_designer.importing.writing import graph_text
from stackwire_designer.tui.model.outline import outline_of
from stackwire_engine.inspect.rendering import Rendering, render

_PARTS = {
    "service": ["Service"],
    "route": ["Ingress", "HTTPRoute"],
    "autoscale": ["HorizontalPodAutoscaler"],
    "disruption_budget": ["PodDisruptionBudget"],
}
_ESSENTIAL = ("image", "name", "kind", "selector", "patch")
_INNER = ("containers", "init_containers")
_OF_SEVERAL = ("probes", "scheduling", "pod_security", "security", "job", "dns")
"""The args whose fields can be left to a patch one by one."""


def holds(draft: Draft) -> bool:
    """Add the patches that are needed. If none will do, concede something and return False."""
    return _Trial(draft).passes()


class _Trial:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._concessions = draft.concessions
        self._main = {
            name: key
            for key, name in draft.names.items()
            if draft.is_typed(key) and key not in draft.inline
        }
        self._has_conceded = False

    def passes(self) -> bool:
        with TemporaryDirectory(prefix="stackwire-") as folder:
            for name, content in self._draft.files.items():
                write_atomically(Path(folder, name), content)
            for is_last_try in (False, True):
                graph = self._loaded(Path(folder, "graph.yaml"))
                is_patched = graph and self._compare(render(graph), is_last_try)
                if self._has_conceded or not is_patched:
                    break
        return not self._has_conceded

    def _loaded(self, file: Path) -> Graph | None:
        """Return the typed instances as a graph. Their order is not what is on trial."""
        draft = self._draft
        typed = {
            name: body
            | {
                "inputs": {
                    port: it for port, it in body.get("inputs", {}).items() if port != "after"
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
        tried = {key: set(paths) for key, paths in self._concessions.unsaid.items()}
        for problem in problems:
            self._answer(problem, outline.owner_of(problem), tried)
        return None

    def _answer(
        self, problem: Problem, instance: str | None, tried: dict[Key, set[ArgPath]]
    ) -> None:
        key = self._main.get(instance or "")
        path = _arg_at(problem.path)
        is_dispensable = path and path[0] not in _PARTS and path[-1] not in _ESSENTIAL
        if key and key.kind in WORKLOAD_KINDS and is_dispensable and path not in tried.get(key, ()):
            self._leave_unsaid(key, path)
        else:
            self._blame(instance, problem.cause, _PARTS.get(path[0], []) if path else [])

    def _compare(self, rendering: Rendering, is_last_try: bool) -> bool:
        """Return whether anything was patched."""
        draft = self._draft
        for instance, cause in rendering.failures.items():
            self._blame(instance, cause, ["Service", "Ingress", "HTTPRoute"])
        is_patched = False
        for key, instance in (*draft.names.items(), *draft.parts.items()):
            if (
                not (draft.is_typed(key) or key in draft.parts)
                or instance not in rendering.manifests
            ):
                continue
            made = [it for it in rendering.manifests[instance] if Key.of(it)[::2] == key[::2]]
            found = without_defaults(made[0]) if made else None
            patch = residue(_placed(draft.objects[key], key), found) if found else {"kind": ""}
            if not patch:
                continue
            if (
                is_last_try
                or key in draft.parts
                or not found
                or patch.keys() & {"kind", "apiVersion"}
            ):
                self._give_up(key, "its unit cannot say all of it")
            else:
                is_patched |= self._patch(key, patch, found)
        return is_patched

    def _patch(self, key: Key, patch: Manifest, found: Manifest) -> bool:
        """Give an object its patch, unless that would hide one of its args."""
        args = self._draft.args_of(key)
        args["patch"] = patch
        if key.kind in WORKLOAD_KINDS:
            for path in {_arg_at(("args", *each)) for each in hidden_args(args)}:
                if not path or path[-1] in _ESSENTIAL or path in self._concessions.unsaid[key]:
                    self._give_up(key, "its patch would hide its args")
                else:
                    self._leave_unsaid(key, path)
        elif key.kind != "Secret" and replaces_anything(patch, found):
            self._give_up(key, "its patch would hide its args")
        return True

    def _leave_unsaid(self, key: Key, path: ArgPath) -> None:
        self._concessions.unsaid[key].add(path)
        self._has_conceded = True

    def _blame(self, instance: str | None, why: str, suspects: list[str]) -> None:
        """Give up on the instance's parts of those kinds, or else on its main object."""
        if instance not in self._main:
            raise Invalid(f"the manifests make no valid graph: {why}", "Repair them.")
        draft = self._draft
        own = (key for key in (*draft.inline, *draft.parts) if draft.maker(key) == instance)
        for key in [each for each in own if each.kind in suspects] or [self._main[instance]]:
            self._give_up(key, why)

    def _give_up(self, key: Key, why: str) -> None:
        if key.kind == "Secret":
            raise Invalid(f"{key} cannot be imported: {why}", "Repair it, or leave it out.")
        is_a_part = key in self._draft.inline or key in self._draft.parts
        (self._concessions.apart if is_a_part else self._concessions.untyped).add(key)
        self._has_conceded = True


def _arg_at(path: tuple[str | int, ...]) -> ArgPath:
    """Return the smallest arg around a field that can be left out as a whole."""
    keys = tuple(map(str, path[1:])) if path[:1] == ("args",) else ()
    depth = 2 if keys[:1] and keys[0] in _INNER else 0
    if len(keys) <= depth:
        return ()
    return keys[: depth + 1 + (keys[depth] in _OF_SEVERAL)]


def _placed(manifest: Manifest, key: Key) -> Manifest:
    """Return a binding with the namespaces that rendering gives its accounts."""
    if key.kind not in BINDINGS or "subjects" not in manifest:
        return manifest
    usual = {"namespace": key.namespace or "default"}
    subjects = [usual | it if it["kind"] == "ServiceAccount" else it for it in manifest["subjects"]]
    return manifest | {"subjects": subjects}
