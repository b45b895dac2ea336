"""Container images assembled on this machine."""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stackwire.document.files import write_atomically
from stackwire_engine.system import tools_folder

# MERGED stackwire_engine.sandbox.images: Container images assembled on this machine.


BUSYBOX_IMAGE = "docker.io/library/busybox:stable"
CONTROL_PLANE_IMAGE = "localhost/control-plane:sandbox"
PAUSE_IMAGE = "localhost/pause:1"
PAUSE_COMMAND = ("sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done")


def busybox_layer(busybox: Path, programs: Sequence[Path] = ()) -> bytes:
    """Return a root file system of busybox and any further programs, with the libraries that they
    need.
    """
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
    """Return the manifest of an image with uncompressed layers of these digests and sizes.

    `store` keeps its configuration, and returns the digest.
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
        "layers": [_descriptor("layer.v1.tar", *each) for each in layers.items()],
    }


def libraries_of(programs: Sequence[Path]) -> dict[str, Path]:
    """Return the libraries that the programs need, by their paths in an image."""
    # ldd does not list the loader for a program that needs nothing else, so the shell's is taken
    # too.
    listing = subprocess.run(["ldd", *programs, "/bin/sh"], capture_output=True, text=True).stdout
    return {
        os.path.normpath(path).lstrip("/"): Path(path)
        for path in re.findall(r"(/\S+) \(0x", listing)
    }


def _descriptor(kind: str, digest: str, size: int) -> dict[str, object]:
    return {"mediaType": _media_type(kind), "digest": digest, "size": size}


def _media_type(kind: str) -> str:
    return f"application/vnd.oci.image.{kind}"


def add_file(
    archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object
) -> None:
    member = tarfile.TarInfo(name)
    for attribute, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(member, attribute, value)
    archive.addfile(member, io.BytesIO(content))


# MERGED stackwire_engine.sandbox.image_cache: Images' parts on the host's disk, by digest. They outlast the sandbox.


class ImageCache:
    """Blobs, manifests among them, and the digest that each name last stood for."""

    def __init__(self) -> None:
        self.folder = tools_folder() / "images"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # Private registries' images lie here.

    def blob(self, digest: str) -> Path:
        return self.folder / digest.replace(":", "-")

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        """Yield a file to write a blob to, for `keep`."""
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix=".partial-") as file:
            yield file

    def keep(self, draft: IO[bytes]) -> str:
        """Add what has been written, and return its digest."""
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
