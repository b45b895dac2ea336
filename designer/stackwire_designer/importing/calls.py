"""Finds the services that a workload names, in variables, commands and config maps."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stackwire.values.tree import leaves
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import (
    WORKLOAD_KINDS,
    Args,
    Draft,
    Key,
    containers_of,
    pod_of,
    present,
)
from stackwire_designer.tui.model.links import wires_of

HOST_WORDS = re.compile(r"HOST|ADDR|SERVER|SERVICE|ENDPOINT|UR[LI]|BROKER", re.IGNORECASE)
_HOST = re.compile(r"(?<![\w.-])([a-z][-a-z0-9]*+(?:\.[-a-z0-9]++)*+)(:[0-9]+)?(?![\w-])")
_BEFORE_A_HOST = re.compile(
    r"""(//|@|\s-h\s*|(host|hostname|addr|address|server|endpoint)s?["']?\s*[=: ]\s*["']?"""
    r"|\b(nslookup|nc|ping|curl|wget)(\s+-\S+)*\s+)$",
    re.IGNORECASE,
)


class _Mention(NamedTuple):
    service: Key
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
        for service in _named_elsewhere(draft, key, workload):
            _wire(draft, key, service)


def _wire(draft: Draft, caller: Key, service: Key) -> bool:
    name = draft.names[caller]
    if draft.names[service] == name:
        return False
    if draft.wire(name, "services", draft.names[service]):
        return True
    if name in _behind(draft, service):
        return False  # Its own pods are behind it.
    note = f"{caller}: names {service}, which comes after it, and so has no wire to it"
    if "Job" not in caller.kind:
        draft.args_of(caller)["wait"] = False
        note += ". Its pods are not waited for"
    if note not in draft.notes:
        draft.notes.append(note)
    return False


def _wired_variable(draft: Draft, caller: Key, variable: str, value: str) -> Args | str:
    """Return a variable's source, or else its value if a wire would spell that in another way."""
    mentions = list(_mentions(draft, caller, value, is_a_host=bool(HOST_WORDS.search(variable))))
    are_wired = [_wire(draft, caller, each.service) for each in mentions]
    if are_wired != [True] or not mentions[0].is_short or "{" in value:
        return value
    service, start, end, _ = mentions[0]
    port = value[start:end].partition(":")[2]
    numbers = [str(each["port"]) for each in draft.objects[service]["spec"].get("ports", ())]
    part = "{address}" if port in numbers else "{host}" + f":{port}" * bool(port)
    form = value[:start] + part + value[end:]
    form = {"{address}": "", "{host}": "host", "http://{address}": "url"}.get(form, form)
    chosen = int(port) if port in numbers[1:] else None
    return present({"service": draft.names[service], "port": chosen, "value": form or None})


def _named_elsewhere(draft: Draft, key: Key, workload: Manifest) -> Iterator[Key]:
    governing = key.beside("Service", workload["spec"].get("serviceName"))
    if draft.is_typed(governing):
        yield governing
    for container in containers_of(pod_of(workload)):
        probes = (value.get("exec") for name, value in container.items() if name.endswith("Probe"))
        words = leaves([container.get("command"), container.get("args"), *probes])
        line = " ".join(word for word in words if isinstance(word, str))
        yield from (each.service for each in _mentions(draft, key, line))
    for config, content in draft.of_kinds("ConfigMap"):
        if not _reads(draft, draft.names[key], config):
            continue
        for entry, text in content.get("data", {}).items():
            found = _mentions(draft, key, str(text), is_a_host=bool(HOST_WORDS.search(entry)))
            # A map that the callee reads too is everyone's, and says nothing of who calls whom.
            yield from (it.service for it in found if not _is_shared(draft, it.service, config))


def _reads(draft: Draft, instance: str, config: Key) -> bool:
    given = draft.instances[instance]["inputs"].get("config")
    return any(wire == draft.names.get(config) for _, wire in wires_of(given))


def _is_shared(draft: Draft, service: Key, config: Key) -> bool:
    return any(_reads(draft, each, config) for each in _behind(draft, service))


def _behind(draft: Draft, service: Key) -> list[str]:
    """Return the instances whose pods a service leads to."""
    name = draft.names[service]
    return [wire for _, wire in wires_of(draft.instances[name]["inputs"].get("workload"))] or [name]


def _mentions(
    draft: Draft, caller: Key, text: str, *, is_a_host: bool = False
) -> Iterator[_Mention]:
    """Yield where a text names a service. `is_a_host` says that its name alone is enough."""
    for match in _HOST.finditer(text):
        labels = match[1].partition(".svc")[0].split(".")
        service = _service_named(draft, caller, labels)
        if service is None:
            continue
        is_short = match[1] == service.name
        before = text[max(0, match.start() - 40) : match.start()]
        is_whole = is_a_host and match[0] == text.strip()
        is_a_tag = before.endswith("/") and not before.endswith("//")  # As in an image's name.
        if not is_a_tag and (match[2] or not is_short or is_whole or _BEFORE_A_HOST.search(before)):
            yield _Mention(service, match.start(), match.end(), is_short)


def _service_named(draft: Draft, caller: Key, labels: list[str]) -> Key | None:
    """Return the service in `NAME`, `NAME.NAMESPACE`, or either with a pod's name before it."""
    choices = [caller.beside("Service", labels[0])] if len(labels) == 1 else []
    if len(labels) in (2, 3):
        *_, name, namespace = labels
        choices += [Key("Service", namespace, name)]
        choices += [Key("Service", "", name)] * (namespace == "default")
    if len(labels) == 2 and re.search(r"-[0-9]+$", labels[0]):
        choices.append(caller.beside("Service", labels[1]))
    return next(filter(draft.is_typed, choices), None)
