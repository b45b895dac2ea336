"""A service's volumes, secrets and configs."""

import re
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from stackwire import Secret
from stackwire.document.files import read_bytes
from stackwire.kit.documents import faults_of
from stackwire_designer.importing.compose.project import ComposeProject, Service, as_list, is_true
from stackwire_designer.importing.draft import Args, Draft, as_a_name, present
from stackwire_designer.importing.secrecy import holds_a_login, looks_secret

_VOLUME_SIZE = "1Gi"


class Mounter:
    """Makes an instance of each thing that is mounted, once for all services."""

    def __init__(
        self, draft: Draft, project: ComposeProject, renamed: Callable[[str], str]
    ) -> None:
        self._draft = draft
        self._project = project
        self._renamed = renamed
        self._instances: dict[tuple[str, str], str] = {}
        self._configs: dict[str, str] = {}

    def configs_of(self, service: Service) -> list[str]:
        """Return the texts that a service has mounted, as Compose had them."""
        sources = map(_source_of, as_list(service.get("configs")))
        return [self._configs[each] for each in sources if each in self._configs]

    def mount(self, name: str, service: Service, args: Args, inputs: Args) -> None:
        """Add a service's mounts to its workload's args and inputs."""
        mounts: Args = {}
        scratch: Args = {}
        entries = [_long_form(each) for each in as_list(service.get("volumes"))]
        entries += [
            {"type": "tmpfs", "target": it.partition(":")[0]}
            for it in as_list(service.get("tmpfs"))
        ]
        for entry in {each["target"]: each for each in entries}.values():
            target = entry["target"].rstrip("/") or "/"
            if entry["type"] not in ("volume", "tmpfs"):
                self._draft.notes.append(
                    f"{name}: the host path {entry.get('source')} is not mounted at {target}. "
                    "Put it into the image, or mount a k8s.config-map with `files`, or a k8s.volume"
                )
            elif entry.get("source"):
                volume = self._volume(entry["source"], name)
                inputs["volumes"] = list(dict.fromkeys([*inputs.get("volumes", ()), volume]))
                options = present(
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
        args |= present({"mounts": mounts, "volumes": scratch})

    def _volume(self, volume: str, user: str) -> str:
        draft = self._draft
        if ("volumes", volume) in self._instances:
            draft.notes.append(
                f"{user}: shares the volume {volume}. On several nodes, that takes "
                "`access_modes: [ReadWriteMany]`"
            )
        else:
            name = self._add("volumes", volume, "k8s.volume", {"size": _VOLUME_SIZE})
            draft.notes.append(f"{name}: starts empty, with {_VOLUME_SIZE}. Set its `size`")
            definition = (self._project.tree.get("volumes") or {}).get(volume) or {}
            if keys := sorted(definition.keys() & {"external", "driver", "driver_opts"}):
                draft.notes.append(
                    f"{name}: `{keys[0]}` is left out, and so is the data that is there. "
                    "Copy it in, or give it a `storage_class` that leads to it"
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
                f"{name}: make this {kind} in the cluster, with the key {source}"
            )
            return name
        text = _as_text(content)
        if section == "configs" and text is not None:
            self._configs[source] = text
            text = self._renamed(text)
            content = text.encode()
        if section == "configs" and not self._is_secret(definition, text):
            path = f"config/{as_a_name(source)}"
            self._draft.files[path] = content
            return self._add(section, source, "k8s.config-map", {"files": {source: path}})
        name = self._add(section, source, "k8s.secret", {})
        self._draft.secrets[name] = Secret(b64encode(content).decode() if text is None else text)
        part = "base64" if text is None else "data"
        self._draft.instances[name]["args"][part] = {source: {"secret": name}}
        return name

    def _is_secret(self, definition: Args, text: str | None) -> bool:
        return (
            self._project.holds_a_secret(definition.get("content", ""))
            or looks_secret(definition.get("environment", ""), None)
            or holds_a_login(text or "")
        )

    def _content(self, definition: Args) -> bytes | None:
        if "file" in definition and (file := self._project.path(definition["file"])).exists():
            with faults_of(file):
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
