"""Converts a Compose service's ports, settings, health check and mounts to a workload's args."""

import math
import re
import shlex
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from stackwire import Secret
from stackwire.document.files import read_bytes
from stackwire.kit.manifests import errors_located_in
from stackwire_importers.compose.project import UNSET, ComposeProject, Service, as_list, is_true
from stackwire_importers.draft import Args, Draft, instance_name, non_empty
from stackwire_importers.secret_detection import contains_credentials, looks_secret

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DURATION = r"([0-9]{1,9}(?:\.[0-9]+)?)(h|ms|m|s|us|ns)"
_MAX_PORTS_IN_RANGE = 100

_VOLUME_SIZE = "1Gi"


class UnsupportedValue(ValueError):
    """A Compose value that cannot be converted for Kubernetes. The message says why."""


def settings_of(draft: Draft, name: str, service: Service, *, runs_once: bool) -> Args:
    user, _, group = service.get("user", "").replace("root", "0").partition(":")
    if user and not (user + group).isdecimal():
        draft.notes.append(
            f"{name}: `user` was left out because it is not numeric. Set a numeric `security.user`"
        )
        user = group = ""
    security = {
        "user": int(user) if user else None,
        "group": int(group) if group else None,
        "privileged": is_true(service.get("privileged")) or None,
        "read_only_root": is_true(service.get("read_only")) or None,
        "add_capabilities": [cap.removeprefix("CAP_") for cap in as_list(service.get("cap_add"))],
        "drop_capabilities": [cap.removeprefix("CAP_") for cap in as_list(service.get("cap_drop"))],
    }
    replicas = service.get("deploy", {}).get("replicas", service.get("scale"))
    if service.get("profiles") and not runs_once:
        draft.notes.append(
            f"{name}: has `replicas: 0`, because Compose starts it only with a profile"
        )
        replicas = "0"
    return {
        "replicas": None if replicas is None or runs_once else int(replicas),
        "resources": _resources(service),
        "security": non_empty(security),
        "termination_grace": _seconds(service.get("stop_grace_period")),
        "tty": is_true(service.get("tty")) or None,
        "stdin": is_true(service.get("stdin_open")) or None,
    }


def ports_of(draft: Draft, name: str, service: Service) -> list[int | str]:
    published = [
        port for entry in as_list(service.get("ports")) for port in _container_ports(entry)
    ]
    exposed = [port for entry in as_list(service.get("expose")) for port in _container_ports(entry)]
    if published:
        draft.notes.append(
            f"{name}: its ports are reachable only inside the cluster. Use `stackwire "
            "port-forward`, add a `route`, or set `external: true` on its service"
        )
    return list(dict.fromkeys([*published, *exposed]))


def command_words(command: Any) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else as_list(command)


def escape_dollars(text: str) -> str:
    """Escape `$$` and `$(NAME)` in a Compose value, so that Kubernetes does not expand them."""
    return re.sub(r"\$(?=\$|\([A-Z_][A-Z0-9_]*\))", "$$", text)


def readiness_probe(check: Args) -> Args | None:
    """Convert a Compose health check to a readiness probe. Neither restarts a failing container."""
    test = ["CMD-SHELL", check["test"]] if isinstance(check.get("test"), str) else check.get("test")
    if not test or test[0] == "NONE" or is_true(check.get("disable")):
        return None
    command = ["sh", "-c", " ".join(test[1:])] if test[0] == "CMD-SHELL" else test[1:]
    return non_empty(
        {
            "command": command,
            "period": _seconds(check.get("interval")) or None,
            "timeout": _seconds(check.get("timeout", "30s")) or None,
            "failure_threshold": int(check.get("retries", 0)) or None,
        }
    )


class Mounter:
    """Creates one instance for each Compose volume, secret and config, shared by all services."""

    def __init__(
        self, draft: Draft, project: ComposeProject, rename_hosts: Callable[[str], str]
    ) -> None:
        self._draft = draft
        self._project = project
        self._rename_hosts = rename_hosts
        self._instances: dict[tuple[str, str], str] = {}
        self._configs: dict[str, str] = {}

    def configs_of(self, service: Service) -> list[str]:
        """Return the original text of each config that a service mounts."""
        sources = map(_source_of, as_list(service.get("configs")))
        return [self._configs[source] for source in sources if source in self._configs]

    def mount(self, name: str, service: Service, args: Args, inputs: Args) -> None:
        """Add a service's mounts to its workload's args and inputs."""
        mounts: Args = {}
        scratch: Args = {}
        entries = [_long_form(volume) for volume in as_list(service.get("volumes"))]
        entries += [
            {"type": "tmpfs", "target": path.partition(":")[0]}
            for path in as_list(service.get("tmpfs"))
        ]
        for entry in {mount["target"]: mount for mount in entries}.values():
            target = entry["target"].rstrip("/") or "/"
            if entry["type"] not in ("volume", "tmpfs"):
                self._draft.notes.append(
                    f"{name}: the host path {entry.get('source')} is not mounted at {target}. "
                    "Put the files in the image, or mount a k8s.config-map with `files` or a "
                    "k8s.volume"
                )
            elif entry.get("source"):
                volume = self._volume(entry["source"], name)
                inputs["volumes"] = list(dict.fromkeys([*inputs.get("volumes", ()), volume]))
                options = non_empty(
                    {
                        "read_only": is_true(entry.get("read_only")) or None,
                        "sub_path": entry.get("volume", {}).get("subpath"),
                    }
                )
                mounts[target] = {"source": volume} | options if options else volume
            else:
                label = f"scratch-{len(scratch) + 1}"
                scratch[label] = {"memory": True} if entry["type"] == "tmpfs" else {}
                mounts[target] = label
        for section, folder in (("secrets", "/run/secrets"), ("configs", "")):
            for entry in as_list(service.get(section)):
                source = _source_of(entry)
                target = source if isinstance(entry, str) else entry.get("target", source)
                instance = self._file(section, source)
                inputs["config"] = list(dict.fromkeys([*inputs.get("config", ()), instance]))
                path = target if target.startswith("/") else f"{folder}/{target}"
                mounts[path] = {"source": instance, "sub_path": source}
        args |= non_empty({"mounts": mounts, "volumes": scratch})

    def _volume(self, volume: str, service_name: str) -> str:
        draft = self._draft
        if ("volumes", volume) in self._instances:
            draft.notes.append(
                f"{service_name}: shares the volume {volume} with another service. On a cluster "
                "with several nodes, set `access_modes: [ReadWriteMany]`"
            )
        else:
            name = self._add("volumes", volume, "k8s.volume", {"size": _VOLUME_SIZE})
            draft.notes.append(
                f"{name}: the volume starts empty, with a size of {_VOLUME_SIZE}. Adjust its `size`"
            )
            definition = (self._project.tree.get("volumes") or {}).get(volume) or {}
            if keys := sorted(definition.keys() & {"external", "driver", "driver_opts"}):
                draft.notes.append(
                    f"{name}: `{keys[0]}` was left out, so the volume does not have the existing "
                    "data. Copy the data in, or set a `storage_class` that provides it"
                )
        return self._instances["volumes", volume]

    def _file(self, section: str, source: str) -> str:
        if (section, source) in self._instances:
            return self._instances[section, source]
        definition = self._project.tree[section][source] or {}
        content = self._content(definition)
        if content is None:
            kind = "secret" if section == "secrets" else "config-map"
            name = self._add(section, source, f"k8s.existing-{kind}", {})
            self._draft.notes.append(
                f"{name}: create this {kind} in the cluster, with the key {source}"
            )
            return name
        text = _as_text(content)
        if section == "configs" and text is not None:
            self._configs[source] = text
            text = self._rename_hosts(text)
            content = text.encode()
        if section == "configs" and not self._is_secret(definition, text):
            path = f"config/{instance_name(source)}"
            self._draft.files[path] = content
            return self._add(section, source, "k8s.config-map", {"files": {source: path}})
        name = self._add(section, source, "k8s.secret", {})
        self._draft.secrets[name] = Secret(b64encode(content).decode() if text is None else text)
        part = "base64" if text is None else "data"
        self._draft.instances[name]["args"][part] = {source: {"secret": name}}
        return name

    def _is_secret(self, definition: Args, text: str | None) -> bool:
        return (
            self._project.uses_secret_variable(definition.get("content", ""))
            or looks_secret(definition.get("environment", ""), None)
            or contains_credentials(text or "")
        )

    def _content(self, definition: Args) -> bytes | None:
        if "file" in definition and (file := self._project.path(definition["file"])).exists():
            with errors_located_in(file):
                return read_bytes(file)
        variable = self._project.variables.get(definition.get("environment", ""))
        if (written := definition.get("content", variable)) is None:
            return None
        text = self._project.revealed(written)
        return None if "\0" in text else text.encode()

    def _add(self, section: str, source: str, unit: str, args: Args) -> str:
        name = self._instances[section, source] = self._draft.fresh_name(source, section[:-1])
        self._draft.instances[name] = {"unit": unit, "inputs": {"cluster": "cluster"}, "args": args}
        return name


def _seconds(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(f"({_DURATION})+|0", text):
        raise ValueError(text)
    return math.ceil(
        sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_DURATION, text))
    )


def _quantity(text: str | None) -> str | None:
    """Convert a Compose size such as `512m` to a Kubernetes quantity such as `512Mi`."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9.]+) ?([kmgt]?)i?b?", text.lower())):
        raise ValueError(text)
    return found[1] + (f"{found[2].upper()}i" if found[2] else "")


def _container_ports(entry: Any) -> list[int | str]:
    """Return the container ports in an entry of `ports` or `expose`."""
    if isinstance(entry, dict):
        entry = f"{entry['target']}/{entry.get('protocol', 'tcp')}"
    span, _, protocol = entry.rpartition(":")[2].partition("/")
    if missing := UNSET.search(span):
        raise UnsupportedValue(
            f"a port uses the variable ${{{missing[1]}}}, which `.env` does not set"
        )
    first, _, last = span.partition("-")
    numbers = range(int(first), int(last or first) + 1)
    if not 0 < len(numbers) <= _MAX_PORTS_IN_RANGE:
        raise UnsupportedValue(
            f"the port range {span} must contain 1 to {_MAX_PORTS_IN_RANGE} ports"
        )
    return [f"{number}/udp" if protocol == "udp" else number for number in numbers]


def _resources(service: Args) -> Args:
    given = service.get("deploy", {}).get("resources", {})
    limits = {"cpus": service.get("cpus"), "memory": service.get("mem_limit")}
    requests = {"memory": service.get("mem_reservation")}
    bounds = {
        "requests": requests | given.get("reservations", {}),
        "limits": limits | given.get("limits", {}),
    }
    return non_empty(
        {
            bound: non_empty(
                {"cpu": amounts.get("cpus"), "memory": _quantity(amounts.get("memory"))}
            )
            for bound, amounts in bounds.items()
        }
    )


def _source_of(entry: Any) -> str:
    return entry if isinstance(entry, str) else str(entry["source"])


def _as_text(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _long_form(entry: Any) -> Args:
    if isinstance(entry, dict):
        return {"type": "volume"} | entry
    found = re.fullmatch(r"(?:((?:[A-Za-z]:[\\/])?[^:]*):)?(/[^:]*)(?::(.*))?", entry)
    if not found:
        raise ValueError(entry)
    source, target, options = found.groups()
    is_named = not source or re.fullmatch(r"\w[-.\w]*", source)
    return {
        "type": "volume" if is_named else "bind",
        "source": source,
        "target": target,
        "read_only": "ro" in (options or "").split(","),
    }
