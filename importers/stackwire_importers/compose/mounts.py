"""Converts a Compose service's volumes, bind mounts, secrets and configs to a pod's mounts."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from stackwire_importers.compose.builds import is_built_from
from stackwire_importers.compose.containers import quantity, repository_and_tag
from stackwire_importers.compose.hosts import Hosts
from stackwire_importers.compose.placeholders import PLACEHOLDER
from stackwire_importers.compose.project import ComposeProject, Service
from stackwire_importers.compose.variables import ProjectSecrets
from stackwire_importers.draft import Args, Draft, non_empty
from stackwire_importers.secret_detection import looks_secret

_VOLUME_SIZE = "10Gi"
_MAX_BYTES = 900_000
"""A ConfigMap holds 1 MiB, including its keys."""
_MAX_FILES = 200
_POSTGRES_IMAGES = ("postgres", "postgis/postgis", "pgvector/pgvector", "timescale/timescaledb")
_DATA_FOLDERS = {
    **dict.fromkeys(_POSTGRES_IMAGES, "/var/lib/postgresql"),
    "clickhouse/clickhouse-server": "/var/lib/clickhouse",
    "couchdb": "/opt/couchdb/data",
    "neo4j": "/data",
    "prom/prometheus": "/prometheus",
    "mysql": "/var/lib/mysql",
    "mariadb": "/var/lib/mysql",
    "mongo": "/data/db",
    "redis": "/data",
    "valkey/valkey": "/data",
    "rabbitmq": "/var/lib/rabbitmq",
}
"""The folders for which these images declare a volume, which only Docker creates."""
_ENGINE_SOCKET = re.compile(r".*(docker|podman|containerd)\.sock|/var/lib/docker(/.*)?")
_TIME_ZONE = re.compile(r"/etc/(localtime|timezone|TZ)|/usr/share/zoneinfo.*")
_NODE_PATH = re.compile(r"/|/(proc|sys|dev|run|var/run|var/log|lib|usr|boot)(/.*)?|/etc(/[^/]+)?")
_CONFIG_FOLDER = re.compile(r"^(/usr/local)?/etc/|\.d$|/(conf|provisioning|templates|certs)(/|$)")
_CONFIG_FILE = re.compile(
    r"\.(conf|cnf|cfg|ini|ya?ml|json|toml|xml|env|sh|sql|pem|crt|key|properties|py|js|php)$"
    r"|Caddyfile$"
)
_KEY_FILE = re.compile(r"\.(key|jks|p12|pfx|keytab)$|htpasswd|(^|/)\.env$")
_SOURCE_FILE = re.compile(r"\.(py|[cm]?[jt]sx?|vue|go|rb|php|java|kt|cs|rs|ex)$")


class _File(NamedTuple):
    content: bytes
    is_executable: bool = False

    @property
    def text(self) -> str | None:
        try:
            return None if b"\0" in self.content else self.content.decode()
        except UnicodeDecodeError:
            return None


_Files = dict[str, _File]
"""Files by their path in a folder. A single file has the path ''."""


class _Stored(NamedTuple):
    """Files that are stored in a ConfigMap, a Secret or both."""

    name: str
    instances: list[str]
    volume: Args
    """The pod volume that has the files, or {} if the instance can be mounted as it is."""
    file_name: str | None


@dataclass
class Pod:
    """The inputs and volumes of a pod, to which each of its containers adds."""

    inputs: Args = field(default_factory=lambda: {"cluster": "cluster"})
    volumes: Args = field(default_factory=dict)

    def wire(self, port: str, *sources: str) -> None:
        self.inputs[port] = list(dict.fromkeys([*self.inputs.get(port, ()), *sources]))

    def add_volume(self, stem: str, volume: Args) -> str:
        name = f"{stem}-{len(self.volumes) + 1}"
        self.volumes[name] = volume
        return name


class Mounts:
    """Creates the instances for volumes and files. Services that share a source share them."""

    def __init__(
        self, draft: Draft, project: ComposeProject, hosts: Hosts, secrets: ProjectSecrets
    ) -> None:
        self._draft = draft
        self._project = project
        self._hosts = hosts
        self._secrets = secrets
        self._volumes: dict[str | Path, str] = {}
        """The instance of each volume."""
        self._stored: dict[str | Path, _Stored] = {}
        self._read = cache(self._read_source)
        self._binds = [
            mount
            for name in project.services
            for mount in self._entries(name)
            if mount["type"] == "bind" and self._is_copied(name, mount)
        ]

    def texts_of(self, name: str) -> Iterator[str]:
        """Yield the text of each file that a service mounts."""
        binds = (mount for mount in self._entries(name) if mount in self._binds)
        groups = [self._read(Path(mount["source"])) for mount in binds]
        groups += [self._defined(section, source) for section, source, _ in self._files_of(name)]
        return (file.text or "" for files in groups for file in (files or {}).values())

    def convert(self, name: str, pod: Pod) -> Args:
        """Return the `mounts` arg of a service's container."""
        mounts: Args = {}
        code = [mount["target"] for mount in self._entries(name) if self._is_code(name, mount)]
        for entry in self._entries(name):
            target = entry["target"]
            if entry["type"] == "tmpfs":
                volume = {"memory": True, "size": quantity(entry.get("tmpfs", {}).get("size"))}
                mounts[target] = {"source": pod.add_volume("tmpfs", non_empty(volume))}
            elif entry["type"] == "bind":
                mounts[target] = self._bind_mount(name, entry, pod)
            # An anonymous volume inside mounted source code only uncovers the image's files.
            elif "source" in entry or not any(target.startswith(f"{top}/") for top in code):
                source = entry.get("source") or f"{entry['owner']}-{Path(target).name}"
                mounts[target] = self._volume_mount(name, source, entry, pod)
        for section, source, target in self._files_of(name):
            mounts[target] = self._file_mount(self._stored_definition(section, source), pod)
        return {
            target: mount if len(mount) > 1 else mount["source"]
            for target, mount in mounts.items()
            if mount
        }

    def _entries(self, name: str, seen: tuple[str, ...] = ()) -> list[Args]:
        """Return a service's mounts in Compose's long form, other than secrets and configs."""
        service = self._project.services[name]
        entries: list[Args] = []
        for other, _, mode in (item.partition(":") for item in service.get("volumes_from", ())):
            if other in self._project.services and other not in seen:
                shared = self._entries(other, (*seen, name))
                entries += [
                    mount | ({"read_only": True} if mode == "ro" else {}) for mount in shared
                ]
        entries += [{"owner": name} | mount for mount in service.get("volumes", ())]
        entries += [
            {"type": "tmpfs", "target": path.partition(":")[0]} for path in service.get("tmpfs", ())
        ]
        if size := service.get("shm_size"):
            entries.append({"type": "tmpfs", "target": "/dev/shm", "tmpfs": {"size": size}})
        if data := _data_folder(service):
            paths = (sorted([Path(data), Path(mount["target"])]) for mount in entries)
            if not any(inner.is_relative_to(outer) for outer, inner in paths):
                entries.append({"owner": name, "type": "volume", "target": data})
        by_target = {os.path.normpath(mount["target"]): mount for mount in entries}
        return [mount | {"target": target} for target, mount in by_target.items()]

    def _files_of(self, name: str) -> Iterator[tuple[str, str, str]]:
        """Yield the section, name and path of each secret and config that a service mounts."""
        for section, folder in (("secrets", "/run/secrets"), ("configs", "/")):
            for entry in self._project.services[name].get(section, ()):
                yield (
                    section,
                    entry["source"],
                    str(Path(folder, entry.get("target", entry["source"]))),
                )

    def _is_on_node(self, source: str) -> bool:
        patterns = _ENGINE_SOCKET, _TIME_ZONE, _NODE_PATH
        is_outside = not Path(source).is_relative_to(self._project.folder)
        return is_outside and any(pattern.fullmatch(source) for pattern in patterns)

    def _is_code(self, name: str, mount: Args) -> bool:
        """Whether a bind mount only lays the source code over the image that is built from it."""
        service = self._project.services[name]
        if not (
            mount["type"] == "bind" and is_built_from(service, source := Path(mount["source"]))
        ):
            return False
        names = (file for _, _, files in os.walk(source) for file in files)
        return source == Path(service["build"]["context"]) or any(map(_SOURCE_FILE.search, names))

    def _is_copied(self, name: str, mount: Args) -> bool:
        return not (self._is_on_node(mount["source"]) or self._is_code(name, mount))

    def _bind_mount(self, name: str, entry: Args, pod: Pod) -> Args:
        source = Path(entry["source"])
        target = entry["target"]
        shown = self._shown(source)
        notes = self._draft.notes
        blockers = self._draft.blockers
        if self._is_code(name, entry):
            notes.append(
                f"{name}: {shown} is not mounted at {target}, because the image is built from it. "
                "`stackwire dev` builds the image again when a file changes"
            )
        elif self._is_on_node(str(source)):
            return self._node_mount(name, entry, pod)
        elif self._is_data(source):
            return self._data_mount(name, entry, pod)
        elif files := self._read(source):
            if source.is_dir() and not entry.get("read_only"):
                notes.append(
                    f"{name}: {target} is read-only. If the program writes there, mount a "
                    "k8s.volume with `copy_from`"
                )
            # Programs such as ssh refuse a key that other users can read.
            is_private = target.startswith("/root/")
            return self._file_mount(self._store(source, source.name, files), pod, is_private)
        else:
            cause = (
                "does not exist" if files == {} else "is unreadable, or too large for a ConfigMap"
            )
            blockers.append(
                f"{name}: {shown} {cause}, so nothing is mounted at {target}. Put the content into "
                "the image, a k8s.config-map or a k8s.volume"
            )
        return {}

    def _node_mount(self, name: str, entry: Args, pod: Pod) -> Args:
        source = entry["source"]
        if _ENGINE_SOCKET.fullmatch(source):
            self._draft.blockers.append(
                f"{name}: {source} is not mounted, because a cluster has no Docker. If the program "
                "cannot run without Docker, configure the program for Kubernetes"
            )
            return {}
        if _TIME_ZONE.fullmatch(source):
            self._draft.notes.append(f"{name}: runs in UTC, unless you set the variable TZ")
            return {}
        self._draft.notes.append(f"{name}: mounts {source} of the node that its pod runs on")
        volume = pod.add_volume("node", {"host_path": source})
        return non_empty({"source": volume, "read_only": entry.get("read_only")})

    def _is_data(self, source: Path) -> bool:
        """Whether a bind mount's source needs a volume, because a container may write there."""
        files = self._read(source)
        related = [mount for mount in self._binds if source.is_relative_to(mount["source"])]
        written = [mount for mount in related if not mount.get("read_only")]
        if files and "" in files:
            return bool(written) and (files[""].text or "").strip() in ("", "{}")
        if files == {}:
            return source.is_dir() or not _CONFIG_FILE.search(source.name)
        if files is None and not source.is_file():
            return True
        return any(not _CONFIG_FOLDER.search(mount["target"]) for mount in written)

    def _data_mount(self, name: str, entry: Args, pod: Pod) -> Args:
        """Mount a volume for the topmost folder that any service mounts, so that they share it."""
        source = Path(entry["source"])
        sources = {Path(mount["source"]) for mount in self._binds}
        top = next(
            path
            for path in [*reversed(source.parents), source]
            if path in sources and self._is_data(path)
        )
        mount = self._volume_mount(name, top, entry, pod)
        if top != source:
            mount["sub_path"] = str(source.relative_to(top))
        if files := self._read(top):
            initial = self._file_mount(self._store(top, f"{top.name}-files", files), pod)
            mount |= initial | {"source": mount["source"], "copy_from": initial["source"]}
            self._draft.notes.append(
                f"{mount['source']}: gets the files of {self._shown(top)} once, while it is empty"
            )
        elif files is None:
            self._draft.blockers.append(
                f"{mount['source']}: the volume starts empty, because {self._shown(top)} is large "
                "or unreadable. Copy the files into the volume, for example with `kubectl cp`"
            )
        elif all(
            bind.get("read_only")
            for bind in self._binds
            if Path(bind["source"]).is_relative_to(top)
        ):
            self._draft.blockers.append(
                f"{mount['source']}: the volume stays empty, because {self._shown(top)} has no "
                "files here, and no service writes there. Copy the files into the volume"
            )
        return mount

    def _volume_mount(self, name: str, source: str | Path, entry: Args, pod: Pod) -> Args:
        draft = self._draft
        if source not in self._volumes:
            wanted = source if isinstance(source, str) else self._shown(source).strip("./")
            instance = draft.add_placed(wanted[-44:] or name, "k8s.volume", {"size": _VOLUME_SIZE})
            self._volumes[source] = instance
            draft.notes.append(
                f"Volumes have a size of {_VOLUME_SIZE}, and lack the data of Docker's volumes. "
                "Adjust each `size`, and copy your data in"
            )
            definition = self._project.tree.get("volumes", {}).get(source, {})
            if keys := sorted(definition.keys() & {"external", "driver_opts"}):
                draft.notes.append(
                    f"{instance}: `{keys[0]}` was left out, so the volume does not have the "
                    "existing data. Copy the data in, or set a `storage_class` that provides it"
                )
        instance = self._volumes[source]
        pod.wire("volumes", instance)
        options = entry.get("volume", {})
        mount = {
            "source": instance,
            "sub_path": options.get("subpath"),
            "read_only": entry.get("read_only"),
            "copy_from": None if entry.get("read_only") or options.get("nocopy") else "image",
        }
        return non_empty(mount)

    def _file_mount(self, stored: _Stored, pod: Pod, is_private: bool = False) -> Args:
        pod.wire("config", *stored.instances)
        if is_private and "mode" not in stored.volume:
            pod.volumes[stored.name] = (stored.volume or {"config": stored.name}) | {"mode": "0600"}
        elif stored.volume:
            pod.volumes[stored.name] = stored.volume
        return non_empty({"source": stored.name, "sub_path": stored.file_name})

    def _stored_definition(self, section: str, source: str) -> _Stored:
        key = f"{section}/{source}"
        if files := self._defined(section, source):
            return self._store(key, source, files, is_secret=section == "secrets")
        if key not in self._stored:
            kind = "secret" if section == "secrets" else "config-map"
            name = self._draft.add_placed(source, f"k8s.existing-{kind}", {})
            self._stored[key] = _Stored(name, [name], {}, source)
            self._draft.blockers.append(
                f"{name}: create this {kind} in the cluster, with the key {source}"
            )
        return self._stored[key]

    def _defined(self, section: str, source: str) -> _Files | None:
        definition = self._project.tree.get(section, {}).get(source, {})
        if "file" in definition:
            return self._read(Path(definition["file"]))
        text = definition.get("content", self._project.variables.get(definition.get("environment")))
        return None if text is None or PLACEHOLDER.search(text) else {"": _File(text.encode())}

    def _store(
        self, key: str | Path, wanted: str, files: _Files, is_secret: bool = False
    ) -> _Stored:
        """Add the files to the graph's folder, or to the secrets file if they contain secrets."""
        if key in self._stored:
            return self._stored[key]
        draft = self._draft
        file_name = _key_for(Path(key).name) if "" in files else None
        items: dict[str, dict[str, str]] = {}
        instances: dict[str, str] = {}
        for path, file in files.items():
            path = path or str(file_name)
            text = file.text
            has_secret = _KEY_FILE.search(path) or looks_secret(Path(path).stem, None)
            has_secret = is_secret or has_secret or self._secrets.occur_in(text or "")
            unit = "k8s.secret" if has_secret and file.content.strip() else "k8s.config-map"
            if unit not in instances:
                instances[unit] = draft.add_placed(wanted, unit, {})
            name = instances[unit]
            keys = items.setdefault(name, {})
            entry = _key_for(path)
            entry = keys[path] = f"{len(keys)}-{entry}" if entry in keys.values() else entry
            is_password = is_secret and len((text or "").split()) == 1
            text = text if text is None or is_password else self._hosts.rewritten(text)
            if unit == "k8s.config-map":
                part = "files"
                value = f"config/{name}/{entry}"
                draft.files[value] = file.content if text is None else text.encode()
                draft.instances[name]["args"].setdefault(part, {})[entry] = value
            else:
                part = "base64" if text is None else "data"
                content = b64encode(file.content).decode() if text is None else text
                stored = self._secrets.stored(name if file_name else f"{name}.{entry}", content)
                draft.instances[name]["args"].setdefault(part, {})[entry] = stored
        sources: list[Args] = [
            {"config": name} | ({"items": keys} if list(keys) != list(keys.values()) else {})
            for name, keys in items.items()
        ]
        name = sources[0]["config"] if len(sources) == 1 else draft.fresh_name(wanted, "files")
        volume = sources[0] if len(sources) == 1 else {"projected": sources}
        volume |= {"mode": "0755"} if any(file.is_executable for file in files.values()) else {}
        is_plain = volume.keys() == {"config"}
        self._stored[key] = _Stored(name, list(items), {} if is_plain else volume, file_name)
        return self._stored[key]

    def _read_source(self, source: Path) -> _Files | None:
        """Return the files at a path, or None if they are unreadable or too large to store."""
        if source in self._project.inline_files:
            return {"": _File(self._project.inline_files[source], is_executable=True)}
        files: _Files = {}
        size = 0
        try:
            for path in _paths_under(source):
                status = path.stat()
                size += status.st_size
                if size > _MAX_BYTES or len(files) >= _MAX_FILES:
                    return None
                name = "" if path == source else str(path.relative_to(source))
                files[name] = _File(path.read_bytes(), bool(status.st_mode & 0o100))
        except OSError:
            return None
        return files

    def _shown(self, path: Path) -> str:
        is_inside = path.is_relative_to(self._project.folder)
        return f"./{path.relative_to(self._project.folder)}" if is_inside else str(path)


def _data_folder(service: Service) -> str | None:
    repository, tag = repository_and_tag(service.get("image", ""))
    command = service.get("command") or [repository]
    is_server = re.search("^-|postgres|mysqld|mariadbd|mongod|-server|entrypoint", command[0])
    if service.get("entrypoint") or not (is_server or command == [repository]):
        return None
    major = next(iter(re.findall(r"pg(\d+)", tag) or re.findall(r"^\d+", tag)), 18)
    # Up to version 17, the image of PostgreSQL declares a volume one level further down.
    is_old_postgres = repository in _POSTGRES_IMAGES and int(major) < 18
    return "/var/lib/postgresql/data" if is_old_postgres else _DATA_FOLDERS.get(repository)


def _paths_under(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name not in (".gitkeep", ".gitignore", ".keep", ".DS_Store"):
                yield from _paths_under(child)
    elif path.is_file():
        yield path


def _key_for(path: str) -> str:
    return re.sub(r"[^-.\w]|^\.(?=\.)", "-", path, flags=re.ASCII)[-200:]
