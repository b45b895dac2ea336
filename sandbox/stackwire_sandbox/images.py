"""Builds OCI container images without Docker, and caches image blobs on the host."""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from stackwire.document.files import write_atomically
from stackwire_engine.system import tools_folder

BUSYBOX_IMAGES = ["docker.io/library/busybox:stable", "docker.io/library/busybox:stable-musl"]
CONTROL_PLANE_IMAGE = "localhost/control-plane:sandbox"
PAUSE_IMAGE = "localhost/pause:1"
PAUSE_COMMAND = ("sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done")
BUILT_IMAGES_HOST = "sandbox.localhost"
"""The registry host in the names of images that are built for the sandbox. No server has it."""
# containerd 1.6 does not know `_default`, so the best-known registries are listed too.
_REGISTRIES = ("_default", "docker.io", "registry.k8s.io", "ghcr.io", "quay.io", "gcr.io")


class LocalImages:
    """The images that were built for one sandbox or loaded into it, as `SandboxInfo` describes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def blob(self, digest: str) -> Path:
        return self._folder.joinpath("blobs", *digest.split(":"))

    def digest_of(self, name: str) -> str | None:
        file = self._tag_file(name)
        return file.read_text() if file.exists() else None

    def add_manifest(self, name: str, manifest: bytes) -> None:
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        write_atomically(self.blob(digest), manifest)
        write_atomically(self._tag_file(name), digest.encode())

    def _tag_file(self, name: str) -> Path:
        return self._folder / "tags" / hashlib.sha256(name.encode()).hexdigest()


class ImageCache:
    """An on-disk cache of image layers and manifests by digest, which outlives the sandbox.

    The cache also records the digest that each image name last resolved to.
    """

    def __init__(self) -> None:
        self.folder = tools_folder() / "images"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # The cache may contain images from private registries.

    def blob(self, digest: str) -> Path:
        return self.folder / digest.replace(":", "-")

    def draft(self) -> IO[bytes]:
        """Return a temporary file for a new blob. Pass the file to `keep` to cache the blob."""
        return tempfile.NamedTemporaryFile(dir=self.folder, prefix=".partial-")

    def keep(self, draft: IO[bytes]) -> str:
        """Add the contents of a `draft` file to the cache, and return their digest."""
        draft.flush()
        with Path(draft.name).open("rb") as written:
            digest = "sha256:" + hashlib.file_digest(written, "sha256").hexdigest()
        with suppress(FileExistsError):
            self.blob(digest).hardlink_to(draft.name)
        return digest

    def add(self, content: bytes) -> str:
        with self.draft() as draft:
            draft.write(content)
            return self.keep(draft)

    def digest_of(self, name: str) -> str | None:
        file = self._name_file(name)
        return file.read_text() if file.exists() else None

    def remember(self, name: str, digest: str) -> None:
        write_atomically(self._name_file(name), digest.encode())

    def _name_file(self, name: str) -> Path:
        return self.folder / f"name-{hashlib.sha256(name.encode()).hexdigest()}"


def registry_hosts(mirror: str) -> dict[str, str]:
    """Return the files of a containerd `config_path` that sends every pull to the mirror's URL."""
    hosts = f'server = "{mirror}"\n[host."{mirror}"]\n'
    return {f"{registry}/hosts.toml": hosts for registry in (*_REGISTRIES, BUILT_IMAGES_HOST)}


def busybox_layer(busybox: Path, programs: Sequence[Path] = ()) -> bytes:
    """Return an image layer with busybox, the given programs, and their shared libraries."""
    applets = subprocess.run(
        [busybox, "--list"], capture_output=True, text=True, check=True
    ).stdout.split()
    files = {f"bin/{program.name}": program for program in programs} | libraries_of(
        [busybox, *programs]
    )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)):
            add_file(layer, name, type=tarfile.DIRTYPE, mode=mode)
        add_file(
            layer,
            "etc/passwd",
            b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            mode=0o644,
        )
        for name, file in {"bin/busybox": busybox, **files}.items():
            add_file(layer, name, file.read_bytes())
        for applet in sorted(set(applets) - {"busybox", *(program.name for program in programs)}):
            add_file(layer, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    return buffer.getvalue()


def write_image(
    path: Path,
    names: Sequence[str],
    layer: bytes,
    command: Sequence[str],
    entry_point: Sequence[str] = (),
) -> None:
    """Write an OCI archive of one layer."""
    with tarfile.open(path, "w") as archive:

        def store(content: bytes) -> str:
            digest = hashlib.sha256(content).hexdigest()
            add_file(archive, f"blobs/sha256/{digest}", content)
            return f"sha256:{digest}"

        settings = {"Env": ["PATH=/bin"], "Entrypoint": list(entry_point), "Cmd": list(command)}
        manifest = json.dumps(manifest_of({store(layer): len(layer)}, settings, store)).encode()
        entry = _descriptor("manifest.v1+json", store(manifest), len(manifest))
        entries = [entry | {"annotations": {"io.containerd.image.name": name}} for name in names]
        add_file(
            archive, "index.json", json.dumps({"schemaVersion": 2, "manifests": entries}).encode()
        )
        add_file(archive, "oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}).encode())


def manifest_of(
    layers: Mapping[str, int], settings: Mapping[str, object], store: Callable[[bytes], str]
) -> dict[str, object]:
    """Return the OCI manifest of an image. `layers` maps uncompressed layers' digests to sizes.

    `store` is called to save the image's configuration, and must return its digest.
    """
    config = {
        "os": "linux",
        "architecture": "arm64" if platform.machine() == "aarch64" else "amd64",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": list(layers)},
    }
    content = json.dumps(config).encode()
    return {
        "schemaVersion": 2,
        "mediaType": _media_type("manifest.v1+json"),
        "config": _descriptor("config.v1+json", store(content), len(content)),
        "layers": [_descriptor("layer.v1.tar", *layer) for layer in layers.items()],
    }


def libraries_of(programs: Sequence[Path]) -> dict[str, Path]:
    """Return the programs' shared libraries, keyed by their path inside an image."""
    # ldd omits the loader for a program that needs no other library, so /bin/sh is included.
    listing = subprocess.run(["ldd", *programs, "/bin/sh"], capture_output=True, text=True).stdout
    return {
        os.path.normpath(path).lstrip("/"): Path(path)
        for path in re.findall(r"(/\S+) \(0x", listing)
    }


def add_file(
    archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object
) -> None:
    member = tarfile.TarInfo(name)
    for attribute, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(member, attribute, value)
    archive.addfile(member, io.BytesIO(content))


def _descriptor(kind: str, digest: str, size: int) -> dict[str, object]:
    return {"mediaType": _media_type(kind), "digest": digest, "size": size}


def _media_type(kind: str) -> str:
    return f"application/vnd.oci.image.{kind}"
