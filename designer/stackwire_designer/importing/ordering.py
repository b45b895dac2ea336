"""Adds the `after` wires with which the graph deploys to an empty cluster in one run.

kubectl makes everything at once and waits for nothing. A graph waits for each workload, so all
that a workload needs to get ready must come before it, and all that needs it ready, after.
"""

from collections.abc import Iterable
from itertools import pairwise

from stackwire.values.tree import leaves
from stackwire_designer.importing import hooks
from stackwire_designer.importing.access import BINDINGS, accounts_in, role_in
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import CRD, WORKLOAD_KINDS, Draft, Key, group_of, pod_of
from stackwire_designer.importing.remainder import is_custom, is_custom_group

_WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_SERVED_BY_PODS = (*_WEBHOOKS, "APIService")
_NAMED_BY_PODS = (
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "ServiceAccount",
    "Service",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
)
_READ_BY_CONTROLLERS = ("ConfigMap", "Secret", "IngressClass", "GatewayClass", "CSIDriver")


def order(draft: Draft) -> None:
    workloads = [key for key, _ in draft.of_kinds(*WORKLOAD_KINDS) if draft.is_typed(key)]
    for key, name in draft.plain.items():
        if key in draft.names:
            draft.wire(draft.names[key], "after", name)  # What looks it up.
    for key, binding in draft.of_kinds(*BINDINGS):
        _after(draft, key, [role_in(key, binding)])
    for key, secret in draft.of_kinds("Secret"):
        # Kubernetes deletes a token whose account is not there.
        annotations = secret["metadata"].get("annotations", {})
        if account := annotations.get("kubernetes.io/service-account.name"):
            _after(draft, key, [key.beside("ServiceAccount", account)])
    for key in workloads:
        _after(draft, key, _needs_of(draft, key))
    for key, each in draft.of_kinds(*_SERVED_BY_PODS):
        if not _guards_only_custom_kinds(each):
            _after(draft, key, _servers_of(draft, each))
    for key, each in draft.objects.items():
        if is_custom(each):
            _after(draft, key, _needs_of_a_custom_object(draft, each))
    for key in workloads:
        _after(draft, key, _makers_of_its_secrets(draft, key))
    _order_hooks(draft, workloads)
    _note_waves(draft)


def _after(draft: Draft, key: Key, earlier: Iterable[Key]) -> None:
    reader = draft.maker(key)
    for source in dict.fromkeys(filter(None, map(draft.maker, earlier))):
        if reader and draft.instances[reader]["unit"] not in ("k8s.namespace", "k8s.service"):
            draft.wire(reader, "after", source)


def _needs_of(draft: Draft, workload: Key) -> list[Key]:
    spec = draft.objects[workload]["spec"]
    account = workload.beside(
        "ServiceAccount", pod_of(draft.objects[workload]).get("serviceAccountName", "default")
    )
    bindings = [key for key, _ in draft.of_kinds(*BINDINGS) if account in accounts_in(draft, key)]
    words = _words_in(spec)
    nearby = [key for key in draft.objects if key.namespace in ("", workload.namespace)]
    named = (key for key in nearby if key.kind in _NAMED_BY_PODS and key in draft.plain)
    needs = [*bindings, *(key for key in named if key.name in words)]
    needs += [key for key in nearby if key.kind in (CRD, "PersistentVolume", "StorageClass")]
    if bindings:
        # A controller may read these through the API, and fail without them.
        mounted = {
            word for _, it in draft.of_kinds(*WORKLOAD_KINDS) for word in _words_in(it["spec"])
        }
        needs += [it for it in nearby if it.kind in _READ_BY_CONTROLLERS and it.name not in mounted]
        needs += [key for key, it in draft.of_kinds(*_WEBHOOKS) if _guards_only_custom_kinds(it)]
    return needs


def _needs_of_a_custom_object(draft: Draft, custom: Manifest) -> list[Key]:
    needs = [key for key, crd in draft.of_kinds(CRD) if crd["spec"]["group"] == group_of(custom)]
    for crd in list(needs):
        needs += _servers_of(draft, draft.objects[crd]["spec"].get("conversion", {}))
    for key, each in draft.of_kinds(*_WEBHOOKS):
        if {group_of(custom), "*"} & _guarded_groups(each):
            needs += [*_servers_of(draft, each), key]
    return needs


def _makers_of_its_secrets(draft: Draft, workload: Key) -> list[Key]:
    """Return the custom objects, such as certificates, that name what the workload looks up."""
    looked_up = {
        key.name for key in draft.names if key.kind == "Secret" and key not in draft.objects
    }
    wanted = looked_up & _words_in(draft.objects[workload]["spec"])
    custom = ((key, each) for key, each in draft.objects.items() if is_custom(each))
    return [key for key, each in custom if wanted and wanted & _words_in(each)]


def _order_hooks(draft: Draft, workloads: list[Key]) -> None:
    staged: dict[hooks.Stage | None, list[Key]] = {"before": [], "after": [], None: []}
    for key, each in draft.objects.items():
        staged[hooks.stage_of(each)].append(key)
    before, after = (
        sorted(staged[stage], key=lambda key: (hooks.weight_of(draft.objects[key]), key.name))
        for stage in ("before", "after")
    )
    after = [key for key in after if key.kind in ("Job", "Pod") or is_custom(draft.objects[key])]
    ordinary = [key for key in workloads if key in staged[None]]
    for first, second in (*pairwise(before), *pairwise(after)):
        _after(draft, second, [first])
    for key in ordinary:
        _after(draft, key, before[-1:])
    for key in after[:1]:
        served = [other for other, _ in draft.of_kinds("Service", *_SERVED_BY_PODS)]
        _after(draft, key, [*served, *ordinary, *before[-1:]])
        _spare_those_that_may_wait_for(draft, key, ordinary)
    for stage, keys in (("before", before), ("after", after)):
        draft.notes += [
            f"{key}: a hook, which now runs {stage} the workloads, and again whenever it changes"
            for key in keys
            if key.kind == "Job"
        ]


def _spare_those_that_may_wait_for(draft: Draft, hook: Key, workloads: list[Key]) -> None:
    """Helm runs such a hook without waiting for pods, so an init container may wait for it."""
    for key in workloads:
        if "Job" not in key.kind and pod_of(draft.objects[key]).get("initContainers"):
            draft.args_of(key)["wait"] = False
            draft.notes.append(f"{key}: is not waited for, as its pods may wait for {hook}")


def _note_waves(draft: Draft) -> None:
    waved = [key for key, it in draft.objects.items() if hooks.is_in_a_wave(it)]
    if waved:
        draft.notes.append(
            f"{waved[0]}: Argo CD's sync waves give no wires, here or elsewhere. "
            "Add `after` where the order matters"
        )


def _guarded_groups(configuration: Manifest) -> set[str]:
    rules = (rule for each in configuration.get("webhooks", ()) for rule in each.get("rules", ()))
    return {group for rule in rules for group in rule.get("apiGroups", ())}


def _guards_only_custom_kinds(configuration: Manifest) -> bool:
    """Whether it can be registered before its pods run, and so before they may look for it."""
    return configuration["kind"] in _WEBHOOKS and all(
        map(is_custom_group, _guarded_groups(configuration))
    )


def _servers_of(draft: Draft, caller: Manifest) -> list[Key]:
    """Return the services that the API server is told to call."""
    words = _words_in(caller)
    return [key for key, _ in draft.of_kinds("Service") if key.name in words]


def _words_in(tree: Manifest) -> set[str]:
    return {leaf for leaf in leaves(tree) if isinstance(leaf, str)}
