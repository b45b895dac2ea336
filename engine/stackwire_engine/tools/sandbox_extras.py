"""Programs that the sandbox fetches only once a graph needs them."""

import platform

from stackwire_engine.tools.catalogue import find_go, github_release
from stackwire_engine.tools.conda import Conda
from stackwire_engine.tools.debian import Debian
from stackwire_engine.tools.go_build import GoBuild
from stackwire_engine.tools.tool import Tool

_MACHINE = "arm64" if platform.machine() == "aarch64" else "x86_64"
CRANE = Tool(
    "crane",
    ("version",),
    ("0.19", "1"),
    (
        Conda("crane", "0.21.6"),
        github_release(
            "google/go-containerregistry",
            "0.20.6",
            f"go-containerregistry_Linux_{_MACHINE}.tar.gz",
            "checksums.txt",
        ),
    ),
)

_ROUTER_MODULE = "github.com/cloudnativelabs/kube-router/v2"
KUBE_ROUTER = Tool(
    "kube-router",
    ("--version",),
    ("2.1", "3"),
    (
        github_release(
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
# kubeadm's probes need an etcd that is newer than conda-forge's.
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
