"""Adds the wires that let an imported graph deploy to an empty cluster in one run.

kubectl creates everything at once and waits for nothing, whereas a graph waits for each workload to
be ready. So a workload must come after everything it needs, and before everything that needs it.
Helm and Argo CD hooks become `after` wires. Services that a workload mentions in its variables,
commands or config maps become `services` wires.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from stackwire.graph.outline import wires_of
from stackwire.values.tree import leaves
from stackwire_importers.draft import (
    CRD,
    HOST_WORDS,
    WORKLOAD_KINDS,
    Args,
    Draft,
    Manifest,
    ObjectKey,
    containers_of,
    group_of,
    non_empty,
    pod_of,
)
from stackwire_importers.manifests.configuration import BINDINGS, accounts_in, role_in
from stackwire_importers.manifests.untyped import is_custom, is_custom_group

_HookStage = Literal["before", "after"]
_RUNNING_KINDS = ("Job", "Pod")
_WAVE = "argocd.argoproj.io/sync-wave"
_ARGO_TO_HELM_EVENTS = {
    "PreSync": "pre-install,pre-upgrade",
    "Sync": "",
    "PostSync": "post-install,post-upgrade",
}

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
_READ_BY_CONTROLLERS = ("IngressClass", "GatewayClass", "CSIDriver")

_HOST = re.compile(r"(?<![\w.-])([a-z][-a-z0-9]*+(?:\.[-a-z0-9]++)*+)(:[0-9]+)?(?![\w-])")
_BEFORE_HOST = re.compile(
    r"""(//|@|\s-h\s*|(host|hostname|addr|address|server|endpoint)s?["']?\s*[=: ]\s*["']?"""
    r"|\b(nslookup|nc|ping|curl|wget)(\s+-\S+)*\s+)$",
    re.IGNORECASE,
)


def add_ordering(draft: Draft) -> None:
    """Add `after` wires for the dependencies between objects that no other wire expresses."""
    workloads = [key for key, _ in draft.of_kinds(*WORKLOAD_KINDS) if draft.is_typed(key)]
    for key, name in draft.plain.items():
        if key in draft.names:
            draft.wire(draft.names[key], "after", name)  # The lookup follows the manifest.
    for key, binding in draft.of_kinds(*BINDINGS):
        _wire_after(draft, key, [role_in(key, binding)])
    for key, secret in draft.of_kinds("Secret"):
        # Kubernetes deletes a token Secret whose service account does not exist.
        annotations = secret["metadata"].get("annotations", {})
        if account := annotations.get("kubernetes.io/service-account.name"):
            _wire_after(draft, key, [key.sibling("ServiceAccount", account)])
    for key in workloads:
        _wire_after(draft, key, _workload_dependencies(draft, key))
    for key, manifest in draft.of_kinds(*_SERVED_BY_PODS):
        if not _covers_only_custom_kinds(manifest):
            _wire_after(draft, key, _services_named_in(draft, manifest))
    for key, manifest in draft.objects.items():
        if is_custom(manifest):
            _wire_after(draft, key, _custom_object_dependencies(draft, manifest))
    for key in workloads:
        _wire_after(draft, key, _secret_producers(draft, key))
    _order_hooks(draft, workloads)
    _note_waves(draft)


def wire_calls(draft: Draft) -> None:
    """Wire each workload to the services that it mentions, unless that would create a cycle."""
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


def hook_skip_reason(manifest: Manifest, *, is_installed: bool) -> str | None:
    """Return why a hook is not imported, or None to import the object.

    A hook is skipped if a deploy would run it at the wrong time.
    """
    events = _hook_events(manifest)
    listed = ", ".join(events)
    if events and all("test" in event for event in events):
        return "it is a Helm test"
    if events and not any(event.endswith("-install") for event in events):
        return f"it is a hook for {listed}, but a graph would run it on the first deploy"
    runs_once = manifest["kind"] in _RUNNING_KINDS and "upgrade" not in listed
    if events and is_installed and runs_once:
        return f"it is a hook for {listed} that has already run"
    return None


def _hook_events(manifest: Manifest) -> list[str]:
    """Return a hook's events under their Helm names, such as `pre-install`. Empty if not a hook."""
    annotations = manifest["metadata"].get("annotations") or {}
    argo_events = str(annotations.get("argocd.argoproj.io/hook", "")).replace(" ", "").split(",")
    written = annotations.get("helm.sh/hook") or ",".join(
        _ARGO_TO_HELM_EVENTS.get(event, event) for event in argo_events
    )
    return [event for event in str(written).replace(" ", "").split(",") if event]


def _hook_stage(manifest: Manifest) -> _HookStage | None:
    """Return whether a hook runs "before" or "after" the workloads, or None if neither."""
    events = _hook_events(manifest)
    if "pre-install" in events and manifest["kind"] in _RUNNING_KINDS:
        return "before"
    return "after" if "post-install" in events and "pre-install" not in events else None


def _has_sync_wave(manifest: Manifest) -> bool:
    """Return whether an object has an Argo CD sync wave and is not a hook."""
    annotations = manifest["metadata"].get("annotations") or {}
    return _WAVE in annotations and not _hook_events(manifest)


def _hook_weight(manifest: Manifest) -> int:
    annotations = manifest["metadata"]["annotations"]
    written = annotations.get("helm.sh/hook-weight", annotations.get(_WAVE))
    return int(written) if re.fullmatch(r"-?[0-9]{1,9}", str(written)) else 0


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
        needs += [key for key in nearby if key.kind in _READ_BY_CONTROLLERS]
        needs += [
            key for key, webhook in draft.of_kinds(*_WEBHOOKS) if _covers_only_custom_kinds(webhook)
        ]
    return needs


def _custom_object_dependencies(draft: Draft, custom: Manifest) -> list[ObjectKey]:
    needs = [key for key, crd in draft.of_kinds(CRD) if crd["spec"]["group"] == group_of(custom)]
    for crd in list(needs):
        needs += _services_named_in(draft, draft.objects[crd]["spec"].get("conversion", {}))
    for key, webhook in draft.of_kinds(*_WEBHOOKS):
        if {group_of(custom), "*"} & _webhook_groups(webhook):
            needs += [*_services_named_in(draft, webhook), key]
    return needs


def _secret_producers(draft: Draft, workload: ObjectKey) -> list[ObjectKey]:
    """Return the custom resources, like certificates, that name a Secret the workload looks up."""
    looked_up = {
        key.name for key in draft.names if key.kind == "Secret" and key not in draft.objects
    }
    wanted = looked_up & _strings_in(draft.objects[workload]["spec"])
    custom = ((key, manifest) for key, manifest in draft.objects.items() if is_custom(manifest))
    return [key for key, manifest in custom if wanted and wanted & _strings_in(manifest)]


def _order_hooks(draft: Draft, workloads: list[ObjectKey]) -> None:
    staged: dict[_HookStage | None, list[ObjectKey]] = {"before": [], "after": [], None: []}
    for key, manifest in draft.objects.items():
        staged[_hook_stage(manifest)].append(key)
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
            f"{key}: was a hook. In the graph it runs {stage} the workloads, and again whenever "
            "it changes"
            for key in keys
            if key.kind == "Job"
        ]


def _disable_waits_blocked_by(draft: Draft, hook: ObjectKey, workloads: list[ObjectKey]) -> None:
    """Set `wait: false` on workloads with init containers, which may be waiting for the hook.

    Helm runs a post-install hook without waiting for pods, so charts can rely on that order.
    """
    for key in workloads:
        if "Job" not in key.kind and pod_of(draft.objects[key]).get("initContainers"):
            draft.args_of(key)["wait"] = False
            draft.notes.append(
                f"{key}: has `wait: false`, because its pods may be waiting for {hook}"
            )


def _note_waves(draft: Draft) -> None:
    waved = [key for key, manifest in draft.objects.items() if _has_sync_wave(manifest)]
    if waved:
        draft.notes.append(
            f"{waved[0]}: Argo CD's sync waves are not converted to wires, for any object. Add "
            "`after` where the order matters"
        )


def _webhook_groups(configuration: Manifest) -> set[str]:
    rules = (
        rule for webhook in configuration.get("webhooks", ()) for rule in webhook.get("rules", ())
    )
    return {group for rule in rules for group in rule.get("apiGroups", ())}


def _covers_only_custom_kinds(configuration: Manifest) -> bool:
    """Return whether a webhook configuration applies only to custom resources.

    Such a webhook can be registered before its pods start, and those pods may expect it to exist.
    """
    return configuration["kind"] in _WEBHOOKS and all(
        map(is_custom_group, _webhook_groups(configuration))
    )


def _services_named_in(draft: Draft, caller: Manifest) -> list[ObjectKey]:
    """Return the services that a webhook, APIService or CRD conversion refers to by name."""
    words = _strings_in(caller)
    return [key for key, _ in draft.of_kinds("Service") if key.name in words]


def _strings_in(tree: Manifest) -> set[str]:
    return {leaf for leaf in leaves(tree) if isinstance(leaf, str)}


class _Mention(NamedTuple):
    service: ObjectKey
    start: int
    end: int
    is_short: bool
    """Whether the text uses the bare service name, without a namespace, as a wire would."""


def _wire_call(draft: Draft, caller: ObjectKey, service: ObjectKey) -> bool:
    name = draft.names[caller]
    if draft.names[service] == name:
        return False
    if draft.wire(name, "services", draft.names[service]):
        return True
    if name in _backends_of(draft, service):
        return False  # The service points to the caller's own pods.
    note = f"{caller}: mentions {service}, but a wire to it would create a cycle, so none was added"
    if "Job" not in caller.kind:
        draft.args_of(caller)["wait"] = False
        note += ". The workload has `wait: false`"
    if note not in draft.notes:
        draft.notes.append(note)
    return False


def _wired_variable(draft: Draft, caller: ObjectKey, variable: str, value: str) -> Args | str:
    """Wire the services that a variable mentions, and return the variable's new value.

    The value becomes a reference to the service only if that renders to exactly the same text.
    """
    mentions = list(_mentions(draft, caller, value, is_host=bool(HOST_WORDS.search(variable))))
    are_wired = [_wire_call(draft, caller, mention.service) for mention in mentions]
    if are_wired != [True] or not mentions[0].is_short or "{" in value:
        return value
    service, start, end, _ = mentions[0]
    port = value[start:end].partition(":")[2]
    numbers = [str(entry["port"]) for entry in draft.objects[service]["spec"].get("ports", ())]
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
        yield from (mention.service for mention in _mentions(draft, key, line))
    for config, content in draft.of_kinds("ConfigMap"):
        if not _uses_config(draft, draft.names[key], config):
            continue
        for entry, text in content.get("data", {}).items():
            found = _mentions(draft, key, str(text), is_host=bool(HOST_WORDS.search(entry)))
            # Skip a ConfigMap that the service's own pods also use: it does not show who calls
            # whom.
            yield from (
                mention.service
                for mention in found
                if not _is_shared(draft, mention.service, config)
            )


def _uses_config(draft: Draft, instance: str, config: ObjectKey) -> bool:
    given = draft.instances[instance]["inputs"].get("config")
    return any(wire == draft.names.get(config) for _, wire in wires_of(given))


def _is_shared(draft: Draft, service: ObjectKey, config: ObjectKey) -> bool:
    return any(_uses_config(draft, backend, config) for backend in _backends_of(draft, service))


def _backends_of(draft: Draft, service: ObjectKey) -> list[str]:
    """Return the instances whose pods a service selects."""
    name = draft.names[service]
    return [wire for _, wire in wires_of(draft.instances[name]["inputs"].get("workload"))] or [name]


def _mentions(
    draft: Draft, caller: ObjectKey, text: str, *, is_host: bool = False
) -> Iterator[_Mention]:
    """Yield each mention of a service in a text. With `is_host`, a bare service name counts."""
    for match in _HOST.finditer(text):
        labels = match[1].partition(".svc")[0].split(".")
        service = _service_named(draft, caller, labels)
        if service is None:
            continue
        is_short = match[1] == service.name
        before = text[max(0, match.start() - 40) : match.start()]
        is_whole = is_host and match[0] == text.strip()
        is_path_segment = before.endswith("/") and not before.endswith("//")  # As in an image name.
        if not is_path_segment and (
            match[2] or not is_short or is_whole or _BEFORE_HOST.search(before)
        ):
            yield _Mention(service, match.start(), match.end(), is_short)


def _service_named(draft: Draft, caller: ObjectKey, labels: list[str]) -> ObjectKey | None:
    """Return the service for a host of the form `[POD.]NAME` or `[POD.]NAME.NAMESPACE`."""
    choices = [caller.sibling("Service", labels[0])] if len(labels) == 1 else []
    if len(labels) in (2, 3):
        *_, name, namespace = labels
        choices += [ObjectKey("Service", namespace, name)]
        choices += [ObjectKey("Service", "", name)] * (namespace == "default")
    if len(labels) == 2 and re.search(r"-[0-9]+$", labels[0]):
        choices.append(caller.sibling("Service", labels[1]))
    return next(filter(draft.is_typed, choices), None)
