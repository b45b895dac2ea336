"""The downloads that prepare a machine, laid out as their makers lay them out.

Kubernetes' programs are of the version that is asked for. The runtime and the network plug-ins are
the ones that the sandbox's own node runs, whatever their version.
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
# Two archives of the same files differ, and a checksum must fit the download that follows it.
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
    """Return the digest of a program, or of an archive with these programs in a folder."""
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
