"""The list of external programs that Stackwire runs, with their versions and sources."""

import hashlib
import os
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stackwire import Provider, StackwireError, Unit, suggest
from stackwire.contract.provider import BRIDGE, KUBERNETES
from stackwire_engine.tools.sources import (
    Conda,
    Debian,
    GoBuild,
    ProgressCallback,
    Release,
    SystemCopy,
    ToolSource,
    download,
    short_digest,
)
from stackwire_engine.tools.tool import Tool

_CRDS_NAME = "traefik-crds"
_GATEWAY_CHECKSUMS = {
    "backendtlspolicies": "9b8818172153d72f9c84032db0be0a4a657277d13f5bbc22226ad9481ff57971",
    "gatewayclasses": "234ad4b2757ee1b3596a4187bb98df071c5bbdd9e1806f692f2dbf8387e6bef4",
    "gateways": "7416e8300eb4d8c0a71a23445609075bbacbe8bc80104584b019cfe1ebe77c31",
    "grpcroutes": "979f4125d44d3df24659ba00d1d04ff8e76c45423193e8aae82dd5810d7827df",
    "httproutes": "682203b109baecb18d38073a578f7bc2c17d22fe9b0c27bf030850abe014c370",
    "referencegrants": "a8902c486eed0b7339f5bb8a476ccaba0918eb038048402bdc01cbb69b0fbb51",
    "tlsroutes": "818e4827c469a40e2527a2851591e656782c50fea8dd44812c900d219da09345",
}
_GATEWAY_FOLDER = "kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard"
_TRAEFIK_FOLDER = "traefik/traefik/v3.7.1/docs/content/reference/dynamic-configuration"
CRD_CHECKSUMS = {
    **{
        f"{_GATEWAY_FOLDER}/gateway.networking.k8s.io_{kind}.yaml": digest
        for kind, digest in _GATEWAY_CHECKSUMS.items()
    },
    f"{_TRAEFIK_FOLDER}/kubernetes-crd-definition-v1.yml": (
        "cd2a9f0ac0575dab99cc0f1743e5177684e001122e2e12fa4afd700102f99def"
    ),
}
"""The pinned SHA-256 checksum of each CRD file, by its path on the download server."""


@dataclass(frozen=True)
class ReleasedCrds(ToolSource):
    """Downloads the CRDs that `traefik.controller` installs, as one file of pinned parts."""

    base_url: str = "https://raw.githubusercontent.com"

    origin = "the makers' release"

    @property
    def folder_name(self) -> str:
        return f"{_CRDS_NAME}-{short_digest(repr(CRD_CHECKSUMS))}"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        parts = []
        for path, digest in CRD_CHECKSUMS.items():
            download(f"{self.base_url}/{path}", staging / "part", progress)
            parts.append((staging / "part").read_bytes())
            if hashlib.sha256(parts[-1]).hexdigest() != digest:
                cause = f"the downloaded file {path} does not match its pinned checksum"
                raise StackwireError(cause, "Check your proxy, and run again.")
        target = self.program(staging, _CRDS_NAME)
        target.parent.mkdir()
        target.write_bytes(b"\n---\n".join(parts))
        target.chmod(0o755)  # Units look the file up on PATH, so it must be executable.


_PULUMI_VERSION = "3.277.0"
_PULUMI_MODULE = "github.com/pulumi/pulumi"
_PROVIDER_MODULE = "github.com/pulumi/pulumi-kubernetes/provider/v4"
_PROVIDER_MAIN = f"""package main

import (
	_ "embed"

	"{_PROVIDER_MODULE}/pkg/provider"
	"{_PROVIDER_MODULE}/pkg/version"
)

//go:embed schema.json
var schema []byte

func main() {{ provider.Serve("kubernetes", version.Version, schema, nil) }}
"""

GO = Tool("go", ("version",), ("1.26.6", "2"), (Conda("go-nocgo", "1.26"),))


def find_go(progress: ProgressCallback) -> Path:
    return GO.ensure(progress).path


def plugin_release(plugin: Provider) -> Release:
    """Return the download source of a native Pulumi provider, using Pulumi's file naming."""
    program = f"pulumi-resource-{plugin.name}"
    usual = f"https://github.com/pulumi/pulumi-{plugin.name}/releases/download/v{plugin.version}"
    return Release(
        f"{program}-{short_digest(plugin.releases)}" if plugin.releases else program,
        plugin.version,
        plugin.releases or usual,
        f"{program}-v{plugin.version}-{{os}}-{{arch}}.tar.gz",
        f"pulumi-{plugin.name}_{plugin.version}_checksums.txt",
    )


PULUMI = Tool(
    "pulumi",
    ("version",),
    ("3.272", "3.278"),
    (
        Release(
            "pulumi",
            _PULUMI_VERSION,
            f"https://{_PULUMI_MODULE}/releases/download/v{_PULUMI_VERSION}",
            f"pulumi-v{_PULUMI_VERSION}-{{os}}-{{node_arch}}.tar.gz",
            f"pulumi-{_PULUMI_VERSION}-checksums.txt",
        ),
        GoBuild(
            "pulumi",
            _PULUMI_VERSION,
            (
                f"{_PULUMI_MODULE}/pkg/v3@v{_PULUMI_VERSION}",
                f"{_PULUMI_MODULE}/sdk/v3@v{_PULUMI_VERSION}",
            ),
            f"{_PULUMI_MODULE}/sdk/v3/go/common/version.Version",
            find_go,
            package=f"{_PULUMI_MODULE}/pkg/v3/cmd/pulumi",
        ),
    ),
)

KUBERNETES_PLUGIN = Tool(
    "pulumi-resource-kubernetes",
    ("--version",),
    ("4.25", "5"),
    (
        plugin_release(KUBERNETES),
        GoBuild(
            "pulumi-resource-kubernetes",
            "4.25.0",
            (f"{_PROVIDER_MODULE}@v4.0.0-20260115033456-f47bc2d6f199",),
            f"{_PROVIDER_MODULE}/pkg/version.Version",
            find_go,
            main=_PROVIDER_MAIN,
            embedded="cmd/pulumi-resource-kubernetes/schema.json",
            unoptimised="github.com/pulumi/pulumi-kubernetes/sdk/...",
        ),
    ),
)

_BRIDGE_MODULE = "github.com/pulumi/pulumi-terraform-bridge/v3"
BRIDGE_PLUGIN = Tool(
    "pulumi-resource-terraform-provider",
    (),
    None,
    (
        plugin_release(BRIDGE),
        GoBuild(
            "pulumi-resource-terraform-provider",
            BRIDGE.version,
            (f"{_BRIDGE_MODULE}@v3.133.0",),
            f"{_BRIDGE_MODULE}/dynamic/version.version",
            find_go,
            package=f"{_BRIDGE_MODULE}/dynamic",
            replacements=(
                "github.com/hashicorp/terraform-plugin-sdk/v2 => "
                "github.com/pulumi/terraform-plugin-sdk/v2 v2.0.0-20260318212141-5525259d096b",
            ),
        ),
    ),
)

_KUBERNETES_VERSION = "1.34.3"
_NO_NODE_REMEDY = (
    "For a sandbox that stores objects but runs no pods, run `stackwire sandbox up --no-node`."
)
_MACOS_REMEDY = (
    "Kubernetes servers are released for Linux only. Put your own build on PATH, or use a cluster."
)


def _github_release(repository: str, version: str, archive: str, checksums: str) -> Release:
    base_url = f"https://github.com/{repository}/releases/download/v{version}"
    return Release(
        repository.partition("/")[2],
        version,
        base_url,
        archive.replace("VERSION", version),
        checksums,
    )


def _from_kubernetes(name: str, version: str = _KUBERNETES_VERSION) -> Release:
    base_url = f"https://dl.k8s.io/release/v{version}/bin"
    return Release(name, version, base_url, "{os}/{arch}/" + name, "{archive}.sha256")


def kubernetes_tool(name: str, version: str) -> Tool:
    """Return the tool for a Kubernetes binary, such as kubelet, at an exact version."""
    package = "kubernetes-client" if name == "kubectl" else "kubernetes-server"
    return Tool(name, (), None, (Conda(package, version), _from_kubernetes(name, version)))


def _kubernetes(name: str) -> Tool:
    sources = (Conda("kubernetes-server", _KUBERNETES_VERSION), _from_kubernetes(name))
    return Tool(
        name,
        ("--version",),
        ("1.34", "1.35"),
        sources,
        _MACOS_REMEDY * (sys.platform == "darwin"),
    )


# conda-forge is preferred where it has the tool. It lacks several for Arm and for Intel Macs.
KUBECTL = Tool(
    "kubectl",
    ("version", "--client"),
    ("1.33", "1.36"),
    (Conda("kubernetes-client", _KUBERNETES_VERSION), _from_kubernetes("kubectl")),
)
HELM = Tool(
    "helm",
    ("version",),
    ("3.14", "4"),
    (
        Conda("kubernetes-helm", "3.19.0"),
        Release(
            "helm",
            "3.19.0",
            "https://get.helm.sh",
            "helm-v3.19.0-{os}-{arch}.tar.gz",
            "{archive}.sha256sum",
        ),
    ),
)
_ETCD_ARCHIVE = "etcd-vVERSION-{os}-{arch}" + (".zip" if sys.platform == "darwin" else ".tar.gz")
ETCD = Tool(
    "etcd",
    ("--version",),
    ("3.4", "4"),
    (
        Conda("etcd", "3.4.16"),
        _github_release("etcd-io/etcd", "3.6.5", _ETCD_ARCHIVE, "SHA256SUMS"),
        Conda("etcd", "3"),
    ),
)
API_SERVER = _kubernetes("kube-apiserver")
CONTROLLER_MANAGER = _kubernetes("kube-controller-manager")
SCHEDULER = _kubernetes("kube-scheduler")
KUBELET = _kubernetes("kubelet")
KUBE_PROXY = _kubernetes("kube-proxy")
TRAEFIK = Tool(
    "traefik",
    ("version",),
    ("3.7", "4"),
    (
        Conda("traefik", "3.7.1"),
        _github_release(
            "traefik/traefik",
            "3.7.1",
            "traefik_vVERSION_{os}_{arch}.tar.gz",
            "traefik_v3.7.1_checksums.txt",
        ),
    ),
)
COREDNS = Tool(
    "coredns",
    ("-version",),
    ("1.8", "2"),
    (
        Conda("coredns", "1.8.4"),
        _github_release(
            "coredns/coredns", "1.12.1", "coredns_VERSION_{os}_{arch}.tgz", "{archive}.sha256"
        ),
        Conda("coredns", "1"),
    ),
)
CONTAINERD = Tool(
    "containerd",
    ("--version",),
    ("1.6", "3"),
    (
        Debian(("containerd",)),
        _github_release(
            "containerd/containerd",
            "1.7.28",
            "containerd-VERSION-{os}-{arch}.tar.gz",
            "{archive}.sha256sum",
        ),
    ),
)
RUNC = Tool(
    "runc",
    ("--version",),
    ("1.1", "2"),
    (
        Debian(("runc",)),
        Conda("runc", "1.4.1"),
        _github_release("opencontainers/runc", "1.3.3", "runc.{arch}", "runc.sha256sum"),
    ),
)
_IPTABLES_LIBRARIES = (
    "libxtables12",
    "libmnl0",
    "libnftnl11",
    "libnetfilter-conntrack3",
    "libnfnetlink0",
)
IPTABLES = Tool(
    "xtables-nft-multi",
    ("iptables", "--version"),
    ("1.8", "2"),
    (Debian(("iptables", *_IPTABLES_LIBRARIES)),),
    "Install your distribution's package of iptables for nftables, often `iptables-nft`. "
    f"{_NO_NODE_REMEDY}",
)
# Never taken from PATH, where `bridge` is the unrelated iproute2 command.
CNI_BRIDGE = Tool(
    "bridge",
    (),
    None,
    (
        Debian(("containernetworking-plugins",)),
        Conda("cni-plugins", "1.3.0"),
        _github_release(
            "containernetworking/plugins",
            "1.8.0",
            "cni-plugins-{os}-{arch}-vVERSION.tgz",
            "{archive}.sha256",
        ),
    ),
)
BUSYBOX = Tool(
    "busybox",
    ("--help",),
    None,
    (Debian(("busybox-static",)), SystemCopy("busybox")),
    f"Install your distribution's package `busybox`. {_NO_NODE_REMEDY}",
)

TRAEFIK_CRDS = Tool(
    _CRDS_NAME,
    (),
    None,
    (ReleasedCrds(),),
    "Download the CRD files yourself, and list them in the `crds` arg of `traefik.controller`.",
)

ENGINE_TOOLS = (PULUMI, KUBERNETES_PLUGIN, KUBECTL, HELM)
CONTROL_PLANE_TOOLS = (ETCD, API_SERVER, CONTROLLER_MANAGER, SCHEDULER)
NODE_TOOLS = (
    KUBELET,
    KUBE_PROXY,
    CONTAINERD,
    RUNC,
    CNI_BRIDGE,
    IPTABLES,
    BUSYBOX,
    COREDNS,
    TRAEFIK,
)
# The database clients that `--move-data` uses. Upstream publishes no standalone binaries.
DATABASE_TOOLS = (
    Tool("pg_dump", ("--version",), None, (Conda("postgresql", "18.6"),)),
    Tool("mysqldump", ("--version",), None, (Conda("mysql-client", "8.4"),)),
)
BUILDAH = Tool(
    "buildah",
    ("--version",),
    None,
    (Conda("buildah", "1.43", extras=("netavark",)),),
    "Install and start Docker or Podman.",
)
_MACHINE = "arm64" if platform.machine() in ("aarch64", "arm64") else "x86_64"
CRANE = Tool(
    "crane",
    ("version",),
    ("0.19", "1"),
    (
        Conda("crane", "0.21.6"),
        _github_release(
            "google/go-containerregistry",
            "0.20.6",
            f"go-containerregistry_{platform.system()}_{_MACHINE}.tar.gz",
            "checksums.txt",
        ),
    ),
)
COMPOSE = Tool(
    "docker-compose",
    ("version",),
    ("5", "6"),
    (
        Conda("docker-compose", "5.5.1"),
        _github_release(
            "docker/compose",
            "5.5.1",
            f"docker-compose-{{os}}-{_MACHINE.replace('arm64', 'aarch64')}",
            "{archive}.sha256",
        ),
    ),
)
TOOLS = {
    tool.name: tool
    for tool in (
        *ENGINE_TOOLS,
        *CONTROL_PLANE_TOOLS,
        *NODE_TOOLS,
        *DATABASE_TOOLS,
        TRAEFIK_CRDS,
        BUILDAH,
        CRANE,
        COMPOSE,
    )
}


def find_tool(name: str, progress: ProgressCallback) -> Path:
    if name not in TOOLS:
        raise StackwireError(f"Stackwire has no tool {name!r}", suggest(name, TOOLS))
    return TOOLS[name].ensure(progress).path


def search_path_for(
    units: Iterable[type[Unit]], progress: ProgressCallback, *, is_offline: bool = False
) -> str:
    """Install the tools that these units need, and return a PATH value that includes them."""
    names = sorted({name for unit in units for name in unit.unit_tools})
    names = [name for name in names if not (is_offline and TOOLS[name] is KUBECTL)]
    folders = [str(TOOLS[name].ensure(progress).path.parent) for name in names]
    return os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)])


# The sandbox installs the tools below only when a graph needs them.
_ROUTER_MODULE = "github.com/cloudnativelabs/kube-router/v2"
KUBE_ROUTER = Tool(
    "kube-router",
    ("--version",),
    ("2.1", "3"),
    (
        _github_release(
            "cloudnativelabs/kube-router",
            "2.1.0",
            "kube-router_VERSION_{os}_{arch}.tar.gz",
            "kube-router_2.1.0_checksums.txt",
        ),
        GoBuild(
            "kube-router",
            "2.1.0",
            (f"{_ROUTER_MODULE}@v2.1.0",),
            f"{_ROUTER_MODULE}/pkg/version.Version",
            find_go,
            package=f"{_ROUTER_MODULE}/cmd/kube-router",
        ),
    ),
)
IPSET = Tool(
    "ipset",
    ("--version",),
    ("7", "8"),
    (Debian(("ipset", "libipset13")),),
    "Install your distribution's package `ipset`.",
)
# kubeadm's health probes need a newer etcd than conda-forge has.
RECENT_ETCD = Tool(
    "etcd",
    (),
    None,
    (
        GoBuild(
            "etcd",
            "3.6.5",
            ("go.etcd.io/etcd/server/v3@v3.6.5",),
            "go.etcd.io/etcd/api/v3/version.GitSHA",
            find_go,
            package="go.etcd.io/etcd/server/v3",
        ),
    ),
)
