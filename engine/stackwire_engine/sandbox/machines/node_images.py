"""Stand-ins for the images that kubeadm's nodes run, where their registry is out of reach."""

import io
import re
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackwire_engine.sandbox.assembling import base_layer, stored_image
from stackwire_engine.sandbox.image_cache import ImageCache
from stackwire_engine.sandbox.images import PAUSE_COMMAND, add_file
from stackwire_engine.tools.catalogue import BUSYBOX, COREDNS, IPTABLES, kubernetes_at
from stackwire_engine.tools.sandbox_extras import RECENT_ETCD
from stackwire_engine.tools.source import Progress
from stackwire_engine.tools.tool import Tool

_KUBERNETES = re.compile(
    r"registry\.k8s\.io/(kube-(?:apiserver|controller-manager|scheduler|proxy)):v([0-9.]+)"
)
# An upgrade asks it for its version.
_PAUSE = ("sh", "-c", f'[ "$0" != -v ] || exit 0; {PAUSE_COMMAND[-1]}')
# conda-forge's CoreDNS is too old for the lines of kubeadm's settings that begin with `disable`.
_COREDNS = (
    "sh",
    "-c",
    'grep -v "^ *disable " "$2" >/dev/shm/Corefile && exec coredns -conf /dev/shm/Corefile',
    "coredns",
)


@dataclass(frozen=True)
class NodeImage:
    """How to make an image of one of Stackwire's tools, on top of busybox."""

    tool: Tool | None = None
    settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    has_iptables: bool = False

    def assembled(self, cache: ImageCache, tell: Progress) -> tuple[str, str]:
        """Return the digest of the image's manifest, and what it has."""
        busybox = BUSYBOX.ensure(tell).path
        program = self.tool.ensure(tell) if self.tool else None
        content = f"{program.path.name} from {program.origin}" if program else "busybox"
        name = f"node image {program and program.path} {self.settings} {self.has_iptables}"
        if not cache.digest_of(name):
            layers = [cache.add(base_layer(busybox))]
            if program:
                layers.append(cache.add(self._layer(program.path, tell)))
            settings = {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"], **self.settings}
            cache.remember(name, stored_image(cache, layers, settings, content))
        return str(cache.digest_of(name)), content

    def _layer(self, program: Path, tell: Progress) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as layer:
            add_file(layer, f"usr/local/bin/{program.name}", program.read_bytes())
            if self.has_iptables:
                _add_iptables(layer, tell)
        return buffer.getvalue()


def node_image(name: str) -> NodeImage | None:
    """Return the stand-in for an image, named with its tag, if there is one."""
    if found := _KUBERNETES.fullmatch(name):
        return NodeImage(kubernetes_at(found[1], found[2]), has_iptables=found[1] == "kube-proxy")
    if name == "docker.io/library/busybox:stable":
        return NodeImage(settings={"Cmd": ("sh",)})
    return {
        "registry.k8s.io/etcd": NodeImage(RECENT_ETCD),
        "registry.k8s.io/pause": NodeImage(settings={"Entrypoint": _PAUSE}),
        "registry.k8s.io/coredns/coredns": NodeImage(COREDNS, {"Entrypoint": _COREDNS}),
    }.get(name.rpartition(":")[0])


def _add_iptables(layer: tarfile.TarFile, tell: Progress) -> None:
    # The unpacked packages, since one on PATH does not have its libraries beside it.
    program = replace(IPTABLES, accepted=None).ensure(tell).path
    packages = program.parents[2]
    for file in [program, *packages.glob("usr/lib/*-linux-*"), *packages.glob("lib/*-linux-*")]:
        layer.add(file, str(file.relative_to(packages)))
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            link = f"usr/sbin/{family}{suffix}"
            add_file(layer, link, type=tarfile.SYMTYPE, linkname=program.name)
