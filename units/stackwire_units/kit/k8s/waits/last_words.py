"""What a pod in trouble has said, without the secrets that it was given."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from stackwire import Secret, StackwireError
from stackwire.values.redaction import redactor
from stackwire_units.kit.k8s.access.api import Api, Live
from stackwire_units.kit.k8s.identity import PLAIN_KEYS_ANNOTATION, annotations_of
from stackwire_units.kit.k8s.waits.watch import Watch, event_lines

# Much more is read than is quoted, so that no secret is cut in two before it is masked.
_BYTES_READ = 1 << 20
_CHARACTERS_QUOTED = 4000
_FAILED_PROBE = "Unhealthy"


def last_words(pod: Live, watch: Watch, container: str = "", message: str = "") -> list[str]:
    """Return lines that quote a pod's events, and a container's termination message and log."""
    events = watch.events(pod)
    try:
        masked = redactor(list(_secrets_given_to(pod, watch.api)))
    except StackwireError:
        # Until a container has started, nothing that the cluster says can hold a secret.
        if container or any(each.get("reason") == _FAILED_PROBE for each in events):
            return ["its events and log are not quoted, since its Secrets cannot be read to mask"]
        return event_lines(events)
    lines = list(map(masked, event_lines(events)))
    log = _last_log(pod, container, watch.api) if container else ""
    for title, text in (("its message:", message), ("last log lines:", log)):
        if quoted := masked(text)[:_CHARACTERS_QUOTED].rstrip():
            lines += [title, *(f"  {line}" for line in quoted.splitlines())]
    return lines


def _last_log(pod: Live, container: str, api: Api) -> str:
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}/log"
    limits = {"tailLines": "10", "limitBytes": str(_BYTES_READ)}
    for previous in ("false", "true"):
        with suppress(StackwireError):
            log = api.text(path, container=container, previous=previous, **limits)
            if log.strip() and not log.startswith("unable to retrieve"):
                return log
    return ""


def _secrets_given_to(pod: Live, api: Api) -> Iterator[Secret]:
    """Yield their values from the cluster, since most are not the instance's own to know."""
    folder = f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets"
    named = {(each["name"], each.get("optional")) for each in _references_in(pod["spec"]) if each}
    for name, is_optional in named:
        secret = api.get(f"{folder}/{name}")
        if secret is None and not is_optional:
            raise StackwireError(f"there is no Secret {name}")
        if secret is None:
            continue
        plain = annotations_of(secret).get(PLAIN_KEYS_ANNOTATION, "").split(",")
        for encoded in (it for key, it in secret.get("data", {}).items() if key not in plain):
            value = b64decode(encoded).decode(errors="replace")
            yield Secret(value)
            # The end of a log may hold only some lines of a file.
            yield from map(Secret, value.splitlines())


def _references_in(spec: Live) -> Iterator[Live | None]:
    """Yield, for each place that can refer to a Secret, its reference if it has one."""
    for container in [*spec.get("initContainers", ()), *spec["containers"]]:
        for variable in container.get("env", ()):
            yield variable.get("valueFrom", {}).get("secretKeyRef")
        for source in container.get("envFrom", ()):
            yield source.get("secretRef")
    for volume in spec.get("volumes", ()):
        if secret := volume.get("secret"):
            yield secret | {"name": secret["secretName"]}
        for source in volume.get("projected", {}).get("sources") or ():
            yield source.get("secret")
