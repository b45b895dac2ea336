"""Container images assembled on this machine, since the sandbox reaches no registry."""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path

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
    files = {f"bin/{program.name}": program for program in programs} | _libraries(
        [busybox, *programs]
    )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)):
            _add(layer, name, type=tarfile.DIRTYPE, mode=mode)
        _add(
            layer,
            "etc/passwd",
            b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            mode=0o644,
        )
        for name, file in {"bin/busybox": busybox, **files}.items():
            _add(layer, name, file.read_bytes())
        for applet in sorted(set(applets) - {"busybox", *(program.name for program in programs)}):
            _add(layer, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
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

        def store(kind: str, content: bytes) -> dict[str, object]:
            digest = hashlib.sha256(content).hexdigest()
            _add(archive, f"blobs/sha256/{digest}", content)
            return {
                "mediaType": _media_type(kind),
                "digest": f"sha256:{digest}",
                "size": len(content),
            }

        stored_layer = store("layer.v1.tar", layer)
        config = {
            "os": "linux",
            "architecture": "arm64" if platform.machine() == "aarch64" else "amd64",
            "config": {"Env": ["PATH=/bin"], "Entrypoint": list(entry_point), "Cmd": list(command)},
            "rootfs": {"type": "layers", "diff_ids": [stored_layer["digest"]]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _media_type("manifest.v1+json"),
            "config": store("config.v1+json", json.dumps(config).encode()),
            "layers": [stored_layer],
        }
        entry = store("manifest.v1+json", json.dumps(manifest).encode())
        entries = [entry | {"annotations": {"io.containerd.image.name": name}} for name in names]
        _add(archive, "index.json", json.dumps({"schemaVersion": 2, "manifests": entries}).encode())
        _add(archive, "oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}).encode())


def _libraries(programs: Sequence[Path]) -> dict[str, Path]:
    # ldd does not list the loader for a program that needs nothing else, so the shell's is taken
    # too.
    listing = subprocess.run(["ldd", *programs, "/bin/sh"], capture_output=True, text=True).stdout
    return {
        os.path.normpath(path).lstrip("/"): Path(path)
        for path in re.findall(r"(/\S+) \(0x", listing)
    }


def _media_type(kind: str) -> str:
    return f"application/vnd.oci.image.{kind}"


def _add(archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object) -> None:
    member = tarfile.TarInfo(name)
    for attribute, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(member, attribute, value)
    archive.addfile(member, io.BytesIO(content))
