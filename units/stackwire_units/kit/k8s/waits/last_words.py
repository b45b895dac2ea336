"""What a failed container has said, without the secrets that its pod was given."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from stackwire import Secret, StackwireError
from stackwire.values.redaction import redact
from stackwire_units.kit.k8s.access.api import Api, Live


def last_words(pod: Live, container: str, message: str, api: Api) -> list[str]:
    """Return the lines that quote a container's termination message and the end of its log."""
    said = {"its message:": message, "last log lines:": _last_log(pod, container, api)}
    said = {title: text for title, text in said.items() if text.strip()}
    if not said:
        return []
    try:
        secrets = list(_secrets_given_to(pod, api))
    except StackwireError:
        return ["its log is not quoted, since its Secrets cannot be read to mask them"]
    lines = []
    for title, text in said.items():
        lines += [title, *(f"  {line}" for line in redact(text, secrets).splitlines())]
    return lines


def _last_log(pod: Live, container: str, api: Api) -> str:
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}/log"
    for previous in ("false", "true"):
        with suppress(StackwireError):
            log = api.text(
                path, container=container, tailLines="10", limitBytes="4000", previous=previous
            )
            if log.strip() and not log.startswith("unable to retrieve"):
                return log
    return ""


def _secrets_given_to(pod: Live, api: Api) -> Iterator[Secret]:
    """Yield their values from the cluster, since most are not the instance's own to know."""
    folder = f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets"
    for name in set(_secret_names(pod["spec"])):
        secret = api.get(f"{folder}/{name}") or {}
        for encoded in secret.get("data", {}).values():
            value = b64decode(encoded).decode(errors="replace")
            yield Secret(value)
            # The end of a log may hold only some lines of a file.
            yield from map(Secret, value.splitlines())


def _secret_names(spec: Live) -> Iterator[str]:
    references = []
    for container in [*spec.get("initContainers", ()), *spec["containers"]]:
        sources = (each.get("valueFrom", {}) for each in container.get("env", ()))
        references += [each.get("secretKeyRef") for each in sources]
        references += [each.get("secretRef") for each in container.get("envFrom", ())]
    for volume in spec.get("volumes", ()):
        if "secret" in volume:
            yield volume["secret"]["secretName"]
        projected = volume.get("projected", {}).get("sources") or ()
        references += [each.get("secret") for each in projected]
    yield from (each["name"] for each in references if each)
