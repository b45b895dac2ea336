"""Adds the `after` wires with which the graph deploys to an empty cluster in one run."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from stackwire.graph.outline import wires_of
from stackwire.values.tree import leaves
from stackwire_importers.draft import (
    CRD,
    WORKLOAD_KINDS,
    Args,
    Draft,
    ObjectKey,
    containers_of,
    group_of,
    non_empty,
    pod_of,
)
from stackwire_importers.manifests.cleaning import Manifest
from stackwire_importers.manifests.configuration import BINDINGS, accounts_in, role_in
from stackwire_importers.manifests.untyped import is_custom, is_custom_group

# MERGED stackwire_designer.importing.hooks: Helm's and Argo CD's hooks. A graph has no moments, but it has an order.


_HookStage = Literal["before", "after"]
_RUNNING_KINDS = ("Job", "Pod")
_WAVE = "argocd.argoproj.io/sync-wave"
_ARGO_TO_HELM_EVENTS = {
    "PreSync": "pre-install,pre-upgrade",
    "Sync": "",
    "PostSync": "post-install,post-upgrade",
}


def _hook_events(manifest: Manifest) -> list[str]:
    """Return when a hook is made, in Helm's words. An ordinary object has none."""
    annotations = manifest["metadata"].get("annotations") or {}
    argo = str(annotations.get("argocd.argoproj.io/hook", "")).replace(" ", "").split(",")
    written = annotations.get("helm.sh/hook") or ",".join(
        _ARGO_TO_HELM_EVENTS.get(it, it) for it in argo
    )
    return [each for each in str(written).replace(" ", "").split(",") if each]


def hook_skip_reason(manifest: Manifest, *, is_installed: bool) -> str | None:
    """Return why a hook cannot be kept: a deploy would make it at the wrong moment."""
    moments = _hook_events(manifest)
    listed = ", ".join(moments)
    if moments and all("test" in each for each in moments):
        return "it is a Helm test"
    if moments and not any(each.endswith("-install") for each in moments):
        return f"it is a hook for {listed}, and would run at the first deploy"
    runs_once = manifest["kind"] in _RUNNING_KINDS and "upgrade" not in listed
    if moments and is_installed and runs_once:
        return f"it is a hook for {listed}, which has run"
    return None


def _hook_stage(manifest: Manifest) -> _HookStage | None:
    """Return whether a hook's work comes before the workloads or after them."""
    moments = _hook_events(manifest)
    if "pre-install" in moments and manifest["kind"] in _RUNNING_KINDS:
        return "before"
    return "after" if "post-install" in moments and "pre-install" not in moments else None


def _has_sync_wave(manifest: Manifest) -> bool:
    """Whether it is no hook, and Argo CD still makes it earlier or later than others."""
    annotations = manifest["metadata"].get("annotations") or {}
    return _WAVE in annotations and not _hook_events(manifest)


def _hook_weight(manifest: Manifest) -> int:
    annotations = manifest["metadata"]["annotations"]
    written = annotations.get("helm.sh/hook-weight", annotations.get(_WAVE))
    return int(written) if re.fullmatch(r"-?[0-9]{1,9}", str(written)) else 0


# MERGED stackwire_designer.importing.ordering: Adds the `after` wires with which the graph deploys to an empty cluster in one run.
# MERGED
# MERGED kubectl makes everything at once and waits for nothing. A graph waits for each workload, so all
# MERGED that a workload needs to get ready must come before it, and all that needs it ready, after.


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


def add_ordering(draft: Draft) -> None:
    workloads = [key for key, _ in draft.of_kinds(*WORKLOAD_KINDS) if draft.is_typed(key)]
    for key, name in draft.plain.items():
        if key in draft.names:
            draft.wire(draft.names[key], "after", name)  # What looks it up.
    for key, binding in draft.of_kinds(*BINDINGS):
        _wire_after(draft, key, [role_in(key, binding)])
    for key, secret in draft.of_kinds("Secret"):
        # Kubernetes deletes a token whose account is not there.
        annotations = secret["metadata"].get("annotations", {})
        if account := annotations.get("kubernetes.io/service-account.name"):
            _wire_after(draft, key, [key.sibling("ServiceAccount", account)])
    for key in workloads:
        _wire_after(draft, key, _workload_dependencies(draft, key))
    for key, each in draft.of_kinds(*_SERVED_BY_PODS):
        if not _covers_only_custom_kinds(each):
            _wire_after(draft, key, _services_named_in(draft, each))
    for key, each in draft.objects.items():
        if is_custom(each):
            _wire_after(draft, key, _custom_object_dependencies(draft, each))
    for key in workloads:
        _wire_after(draft, key, _secret_producers(draft, key))
    _order_hooks(draft, workloads)
    _note_waves(draft)


def _wire_after(draft: Draft, key: ObjectKey, earlier: Iterable[ObjectKey]) -> None:
    dependent = draft.instance_for(key)
    for source in dict.fromkeys(filter(None, map(draft.instance_for, earlier))):
        if dependent and draft.instances[dependent]["unit"] not in ("k8s.namespace", "k8s.service"):
            draft.wire(dependent, "after", source)


def _workload_dependencies(draft: Draft, workload: ObjectKey) -> list[ObjectKey]:
    spec = draft.objects[workload]["spec"]
    account = workload.sibling(
        "ServiceAccount", pod_of(draft.objects[workload]).get("serviceAccountName", "default")
    )
    bindings = [key for key, _ in draft.of_kinds(*BINDINGS) if account in accounts_in(draft, key)]
    words = _strings_in(spec)
    nearby = [key for key in draft.objects if key.namespace in ("", workload.namespace)]
    named = (key for key in nearby if key.kind in _NAMED_BY_PODS and key in draft.plain)
    needs = [*bindings, *(key for key in named if key.name in words)]
    needs += [key for key in nearby if key.kind in (CRD, "PersistentVolume", "StorageClass")]
    if bindings:
        # A controller may read these through the API, and fail without them.
        mounted = {
            word for _, it in draft.of_kinds(*WORKLOAD_KINDS) for word in _strings_in(it["spec"])
        }
        needs += [it for it in nearby if it.kind in _READ_BY_CONTROLLERS and it.name not in mounted]
        needs += [key for key, it in draft.of_kinds(*_WEBHOOKS) if _covers_only_custom_kinds(it)]
    return needs


def _custom_object_dependencies(draft: Draft, custom: Manifest) -> list[ObjectKey]:
    needs = [key for key, crd in draft.of_kinds(CRD) if crd["spec"]["group"] == group_of(custom)]
    for crd in list(needs):
        needs += _services_named_in(draft, draft.objects[crd]["spec"].get("conversion", {}))
    for key, each in draft.of_kinds(*_WEBHOOKS):
        if {group_of(custom), "*"} & _webhook_groups(each):
            needs += [*_services_named_in(draft, each), key]
    return needs


def _secret_producers(draft: Draft, workload: ObjectKey) -> list[ObjectKey]:
    """Return the custom objects, such as certificates, that name what the workload looks up."""
    looked_up = {
        key.name for key in draft.names if key.kind == "Secret" and key not in draft.objects
    }
    wanted = looked_up & _strings_in(draft.objects[workload]["spec"])
    custom = ((key, each) for key, each in draft.objects.items() if is_custom(each))
    return [key for key, each in custom if wanted and wanted & _strings_in(each)]


def _order_hooks(draft: Draft, workloads: list[ObjectKey]) -> None:
    staged: dict[_HookStage | None, list[ObjectKey]] = {"before": [], "after": [], None: []}
    for key, each in draft.objects.items():
        staged[_hook_stage(each)].append(key)
    before, after = (
        sorted(staged[stage], key=lambda key: (_hook_weight(draft.objects[key]), key.name))
        for stage in ("before", "after")
    )
    after = [key for key in after if key.kind in ("Job", "Pod") or is_custom(draft.objects[key])]
    ordinary = [key for key in workloads if key in staged[None]]
    for first, second in (*pairwise(before), *pairwise(after)):
        _wire_after(draft, second, [first])
    for key in ordinary:
        _wire_after(draft, key, before[-1:])
    for key in after[:1]:
        served = [other for other, _ in draft.of_kinds("Service", *_SERVED_BY_PODS)]
        _wire_after(draft, key, [*served, *ordinary, *before[-1:]])
        _disable_waits_blocked_by(draft, key, ordinary)
    for stage, keys in (("before", before), ("after", after)):
        draft.notes += [
            f"{key}: a hook, which now runs {stage} the workloads, and again whenever it changes"
            for key in keys
            if key.kind == "Job"
        ]


def _disable_waits_blocked_by(draft: Draft, hook: ObjectKey, workloads: list[ObjectKey]) -> None:
    """Helm runs such a hook without waiting for pods, so an init container may wait for it."""
    for key in workloads:
        if "Job" not in key.kind and pod_of(draft.objects[key]).get("initContainers"):
            draft.args_of(key)["wait"] = False
            draft.notes.append(f"{key}: is not waited for, as its pods may wait for {hook}")


def _note_waves(draft: Draft) -> None:
    waved = [key for key, it in draft.objects.items() if _has_sync_wave(it)]
    if waved:
        draft.notes.append(
            f"{waved[0]}: Argo CD's sync waves give no wires, here or elsewhere. "
            "Add `after` where the order matters"
        )


def _webhook_groups(configuration: Manifest) -> set[str]:
    rules = (rule for each in configuration.get("webhooks", ()) for rule in each.get("rules", ()))
    return {group for rule in rules for group in rule.get("apiGroups", ())}


def _covers_only_custom_kinds(configuration: Manifest) -> bool:
    """Whether it can be registered before its pods run, and so before they may look for it."""
    return configuration["kind"] in _WEBHOOKS and all(
        map(is_custom_group, _webhook_groups(configuration))
    )


def _services_named_in(draft: Draft, caller: Manifest) -> list[ObjectKey]:
    """Return the services that the API server is told to call."""
    words = _strings_in(caller)
    return [key for key, _ in draft.of_kinds("Service") if key.name in words]


def _strings_in(tree: Manifest) -> set[str]:
    return {leaf for leaf in leaves(tree) if isinstance(leaf, str)}


# MERGED stackwire_designer.importing.calls: Finds the services that a workload names, in variables, commands and config maps.


HOST_WORDS = re.compile(r"HOST|ADDR|SERVER|SERVICE|ENDPOINT|UR[LI]|BROKER", re.IGNORECASE)
_HOST = re.compile(r"(?<![\w.-])([a-z][-a-z0-9]*+(?:\.[-a-z0-9]++)*+)(:[0-9]+)?(?![\w-])")
_BEFORE_HOST = re.compile(
    r"""(//|@|\s-h\s*|(host|hostname|addr|address|server|endpoint)s?["']?\s*[=: ]\s*["']?"""
    r"|\b(nslookup|nc|ping|curl|wget)(\s+-\S+)*\s+)$",
    re.IGNORECASE,
)


class _Mention(NamedTuple):
    service: ObjectKey
    start: int
    end: int
    is_short: bool
    """It has the service's name alone, as a wire spells it."""


def wire_calls(draft: Draft) -> None:
    """Wire each workload to the services that it names, where that makes no cycle."""
    for key, workload in draft.of_kinds(*WORKLOAD_KINDS):
        if not draft.is_typed(key):
            continue
        args = draft.args_of(key)
        inner = (*args.get("containers", {}).values(), *args.get("init_containers", {}).values())
        for env in (container.get("env", {}) for container in (args, *inner)):
            for variable, value in env.items():
                if isinstance(value, str):
                    env[variable] = _wired_variable(draft, key, variable, value)
        for service in _services_named_outside_env(draft, key, workload):
            _wire_call(draft, key, service)


def _wire_call(draft: Draft, caller: ObjectKey, service: ObjectKey) -> bool:
    name = draft.names[caller]
    if draft.names[service] == name:
        return False
    if draft.wire(name, "services", draft.names[service]):
        return True
    if name in _backends_of(draft, service):
        return False  # Its own pods are behind it.
    note = f"{caller}: names {service}, which comes after it, and so has no wire to it"
    if "Job" not in caller.kind:
        draft.args_of(caller)["wait"] = False
        note += ". Its pods are not waited for"
    if note not in draft.notes:
        draft.notes.append(note)
    return False


def _wired_variable(draft: Draft, caller: ObjectKey, variable: str, value: str) -> Args | str:
    """Return a variable's source, or else its value if a wire would spell that in another way."""
    mentions = list(_mentions(draft, caller, value, is_host=bool(HOST_WORDS.search(variable))))
    are_wired = [_wire_call(draft, caller, each.service) for each in mentions]
    if are_wired != [True] or not mentions[0].is_short or "{" in value:
        return value
    service, start, end, _ = mentions[0]
    port = value[start:end].partition(":")[2]
    numbers = [str(each["port"]) for each in draft.objects[service]["spec"].get("ports", ())]
    part = "{address}" if port in numbers else "{host}" + f":{port}" * bool(port)
    form = value[:start] + part + value[end:]
    form = {"{address}": "", "{host}": "host", "http://{address}": "url"}.get(form, form)
    chosen = int(port) if port in numbers[1:] else None
    return non_empty({"service": draft.names[service], "port": chosen, "value": form or None})


def _services_named_outside_env(
    draft: Draft, key: ObjectKey, workload: Manifest
) -> Iterator[ObjectKey]:
    governing = key.sibling("Service", workload["spec"].get("serviceName"))
    if draft.is_typed(governing):
        yield governing
    for container in containers_of(pod_of(workload)):
        probes = (value.get("exec") for name, value in container.items() if name.endswith("Probe"))
        words = leaves([container.get("command"), container.get("args"), *probes])
        line = " ".join(word for word in words if isinstance(word, str))
        yield from (each.service for each in _mentions(draft, key, line))
    for config, content in draft.of_kinds("ConfigMap"):
        if not _uses_config(draft, draft.names[key], config):
            continue
        for entry, text in content.get("data", {}).items():
            found = _mentions(draft, key, str(text), is_host=bool(HOST_WORDS.search(entry)))
            # A map that the callee reads too is everyone's, and says nothing of who calls whom.
            yield from (it.service for it in found if not _is_shared(draft, it.service, config))


def _uses_config(draft: Draft, instance: str, config: ObjectKey) -> bool:
    given = draft.instances[instance]["inputs"].get("config")
    return any(wire == draft.names.get(config) for _, wire in wires_of(given))


def _is_shared(draft: Draft, service: ObjectKey, config: ObjectKey) -> bool:
    return any(_uses_config(draft, each, config) for each in _backends_of(draft, service))


def _backends_of(draft: Draft, service: ObjectKey) -> list[str]:
    """Return the instances whose pods a service leads to."""
    name = draft.names[service]
    return [wire for _, wire in wires_of(draft.instances[name]["inputs"].get("workload"))] or [name]


def _mentions(
    draft: Draft, caller: ObjectKey, text: str, *, is_host: bool = False
) -> Iterator[_Mention]:
    """Yield where a text names a service. `is_host` says that its name alone is enough."""
    for match in _HOST.finditer(text):
        labels = match[1].partition(".svc")[0].split(".")
        service = _service_named(draft, caller, labels)
        if service is None:
            continue
        is_short = match[1] == service.name
        before = text[max(0, match.start() - 40) : match.start()]
        is_whole = is_host and match[0] == text.strip()
        is_a_tag = before.endswith("/") and not before.endswith("//")  # As in an image's name.
        if not is_a_tag and (match[2] or not is_short or is_whole or _BEFORE_HOST.search(before)):
            yield _Mention(service, match.start(), match.end(), is_short)


def _service_named(draft: Draft, caller: ObjectKey, labels: list[str]) -> ObjectKey | None:
    """Return the service in `NAME`, `NAME.NAMESPACE`, or either with a pod's name before it."""
    choices = [caller.sibling("Service", labels[0])] if len(labels) == 1 else []
    if len(labels) in (2, 3):
        *_, name, namespace = labels
        choices += [ObjectKey("Service", namespace, name)]
        choices += [ObjectKey("Service", "", name)] * (namespace == "default")
    if len(labels) == 2 and re.search(r"-[0-9]+$", labels[0]):
        choices.append(caller.sibling("Service", labels[1]))
    return next(filter(draft.is_typed, choices), None)
