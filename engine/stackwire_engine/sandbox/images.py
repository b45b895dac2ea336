"""Container images assembled on this machine, since the sandbox reaches no registry."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

BUSYBOX_IMAGE = "docker.io/library/busybox:stable"
PAUSE_IMAGE = "localhost/pause:1"
PAUSE_COMMAND = ("sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done")


def busybox_layer(busybox: Path, files: Mapping[str, bytes] = {}) -> bytes:
    """A root file system of static busybox, and any further executable files."""
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True).stdout.split()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)):
            _add(layer, name, type=tarfile.DIRTYPE, mode=mode)
        _add(layer, "etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", mode=0o644)
        for name, content in {"bin/busybox": busybox.read_bytes(), **files}.items():
            _add(layer, name, content)
        for applet in sorted(set(applets) - {"busybox"}):
            _add(layer, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    return buffer.getvalue()


def write_image(path: Path, name: str, layer: bytes, command: Sequence[str]) -> None:
    """Write an OCI archive of one layer."""
    with tarfile.open(path, "w") as archive:

        def store(kind: str, content: bytes) -> dict[str, object]:
            digest = hashlib.sha256(content).hexdigest()
            _add(archive, f"blobs/sha256/{digest}", content)
            return {"mediaType": _media_type(kind), "digest": f"sha256:{digest}", "size": len(content)}

        stored_layer = store("layer.v1.tar", layer)
        config = {
            "os": "linux",
            "architecture": "arm64" if platform.machine() == "aarch64" else "amd64",
            "config": {"Env": ["PATH=/bin"], "Cmd": list(command)},
            "rootfs": {"type": "layers", "diff_ids": [stored_layer["digest"]]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _media_type("manifest.v1+json"),
            "config": store("config.v1+json", json.dumps(config).encode()),
            "layers": [stored_layer],
        }
        entry = store("manifest.v1+json", json.dumps(manifest).encode())
        entry["annotations"] = {"io.containerd.image.name": name}
        _add(archive, "index.json", json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
        _add(archive, "oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}).encode())


def _media_type(kind: str) -> str:
    return f"application/vnd.oci.image.{kind}"


def _add(archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object) -> None:
    member = tarfile.TarInfo(name)
    for attribute, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(member, attribute, value)
    archive.addfile(member, io.BytesIO(content))
