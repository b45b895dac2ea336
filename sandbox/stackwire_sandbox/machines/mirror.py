"""A download mirror for the programs that set up a Kubernetes node, with the upstream URL layout.

Kubernetes programs are served in the requested version. For the container runtime and the CNI
plugins, the version is ignored, and the copies that the sandbox's own node runs are served.
"""

import re
import tarfile
from collections.abc import Iterable
from pathlib import Path
from threading import Lock

from stackwire_engine.tools.catalogue import kubernetes_tool
from stackwire_engine.tools.sources import ProgressCallback
from stackwire_sandbox.images import ImageCache
from stackwire_sandbox.layout import Layout

MIRROR_PATH = "/mirror"
_CHECKSUM = re.compile(r"\.sha256(sum)?$")
_KUBERNETES = re.compile(
    r"/dl\.k8s\.io/release/v(1\.[0-9]+\.[0-9]+)/bin/linux/\w+/(kubeadm|kubelet|kubectl)"
)
_RELEASE = re.compile(r"/github\.com/[\w-]+/([\w-]+)/releases/download/v[0-9.]+/[-\w.]+")
_RUNTIME = ("containerd", "containerd-shim-runc-v2", "ctr")
_PLUGINS = ("bridge", "host-local", "loopback", "portmap")
# Archives are not reproducible, so build each only once: its checksum must match the download.
_PACKING = Lock()


def mirror_file(path: str, layout: Layout, progress: ProgressCallback) -> Path | None:
    """Return the file that the mirror has at a path, or None."""
    cache = ImageCache()
    download = _CHECKSUM.sub("", path)
    if not (digest := _digest_of(download, layout, cache, progress)):
        return None
    if download != path:
        digest = cache.add(f"{digest.partition(':')[2]}\n".encode())
    return cache.blob(digest)


def _digest_of(
    path: str, layout: Layout, cache: ImageCache, progress: ProgressCallback
) -> str | None:
    programs = layout.programs
    if asked := _KUBERNETES.fullmatch(path):
        program = kubernetes_tool(asked[2], asked[1]).ensure(progress).path
        return _cache_programs(cache, [program])
    release = _RELEASE.fullmatch(path)
    match release and release[1]:
        case "runc":
            return _cache_programs(cache, [programs["runc"]])
        case "containerd":
            return _cache_programs(cache, map(programs["containerd"].with_name, _RUNTIME), "bin")
        case "plugins":
            return _cache_programs(cache, map(programs["bridge"].with_name, _PLUGINS), ".")
    return None


def _cache_programs(cache: ImageCache, programs: Iterable[Path], folder: str | None = None) -> str:
    """Cache one program, or with `folder` an archive of the programs. Return the digest."""
    files = list(programs)
    name = f"mirror {[(str(file), file.stat().st_mtime) for file in files]}"
    with _PACKING, cache.draft() as draft:
        if not cache.digest_of(name):
            if folder is None:
                draft.write(files[0].read_bytes())
            else:
                with tarfile.open(mode="w:gz", fileobj=draft, compresslevel=1) as archive:
                    for file in files:
                        archive.add(file.resolve(), f"{folder}/{file.name}")
            cache.remember(name, cache.keep(draft))
    return str(cache.digest_of(name))
