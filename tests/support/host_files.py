"""What test servers are made of: Debian's packages, Kubernetes from conda-forge, and images
assembled from both.
"""

import io
import shutil
import subprocess
import tarfile
from dataclasses import dataclass

from stackwire_engine.sandbox.images import PAUSE_COMMAND, busybox_layer, write_image
from stackwire_engine.tools import catalogue
from stackwire_engine.tools.conda import Conda
from stackwire_engine.tools.go_build import GoBuild
from stackwire_engine.tools.source import Source, run_step
from stackwire_engine.tools.tool import Tool

VERSION = "1.34.3"
EARLIER_VERSION = "1.34.0"
PACKAGES = [
    "systemd",
    "openssh-server",
    "sudo",
    "haproxy",
    "containerd",
    "runc",
    "containernetworking-plugins",
    "iptables",
    "iproute2",
    "base-files",
    "bash",
    "dash",
    "coreutils",
    "grep",
    "sed",
    "util-linux",
    "mount",
    "procps",
    "libc-bin",
]
# kubeadm's probes need an etcd that is newer than conda-forge's.
ETCD = GoBuild(
    "etcd",
    "3.6.5",
    ("go.etcd.io/etcd/server/v3@v3.6.5",),
    "go.etcd.io/etcd/api/v3/version.GitSHA",
    lambda progress: catalogue.GO.ensure(progress).path,
    package="go.etcd.io/etcd/server/v3",
)
CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


def program(name, source):
    return Tool(name, (), None, (source,)).ensure(print).path


def kubernetes(name, version=VERSION):
    return program(name, Conda("kubernetes-server", version))


def busybox():
    return catalogue.BUSYBOX.ensure(print).path


def write_control_plane(archive, version, repository="registry.k8s.io"):
    layer = busybox_layer(busybox(), [kubernetes(name, version) for name in CONTROL_PLANE])
    write_image(
        archive, [f"{repository}/{name}:v{version}" for name in CONTROL_PLANE], layer, ["sh"]
    )
    return archive


def write_etcd(archive, repository="registry.k8s.io"):
    write_image(
        archive,
        [f"{repository}/etcd:3.6.5-0"],
        busybox_layer(busybox(), [program("etcd", ETCD)]),
        ["sh"],
    )
    return archive


@dataclass(frozen=True)
class HostFiles(Source):
    """A root file system.

    No package's scripts are run, so `_configure` does the little of that which is needed.
    """

    origin = "Debian's packages"
    folder_name = "test-server-1"

    def program(self, folder, name):
        return folder / name

    def install(self, staging, final, progress):
        root = staging / "root"
        downloads = staging / "downloads"
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        for name in ("lists", "archives"):
            (downloads / name / "partial").mkdir(parents=True)
        options = [
            "Dir::State::status=/dev/null",
            f"Dir::State::Lists={downloads}/lists",
            f"Dir::Cache={downloads}",
        ]
        apt = ["apt-get", "-qq", *(word for option in options for word in ("-o", option))]
        run_step([*apt, "update"], staging)
        run_step(
            [*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES], staging
        )
        for package in downloads.glob("archives/*.deb"):
            content = subprocess.run(
                ["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True
            ).stdout
            subprocess.run(
                ["tar", "-x", "--keep-directory-symlink", "-C", root], input=content, check=True
            )
        shutil.rmtree(downloads)
        _configure(root)
        _write_images(root)


def _configure(root):
    for name in ("kubeadm", "kubelet"):
        shutil.copy(kubernetes(name), root / "usr/bin")
    shutil.copy(program("kubectl", Conda("kubernetes-client", VERSION)), root / "usr/bin")
    shutil.copy(busybox(), root / "usr/bin")
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (root / f"usr/sbin/{family}{suffix}").symlink_to("xtables-nft-multi")
    # None of the distribution's units runs: some would change the kernel, which is the test
    # machine's.
    for name in (
        "usr/lib/systemd/system",
        "usr/lib/systemd/system-generators",
        "etc/systemd/system",
        "etc/init.d",
    ):
        shutil.rmtree(root / name, ignore_errors=True)
    for mounted_by_pods in (
        "usr/libexec/kubernetes/kubelet-plugins/volume/exec",
        "usr/lib/modules",
    ):
        (root / mounted_by_pods).mkdir(parents=True, exist_ok=True)  # /usr will be read-only.
    daemon = "[Service]\nRestart=always\nRestartSec=1\nEnvironment=PATH=/usr/sbin:/usr/bin\n"
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    units = "usr/lib/systemd/system"
    files = {
        f"{units}/default.target": "[Unit]\nWants=multi-user.target\n",
        f"{units}/multi-user.target": "[Unit]\nWants=sshd.service containerd.service\n",
        **{f"{units}/{name}.target": "[Unit]\n" for name in ("sysinit", "basic", "shutdown")},
        f"{units}/sshd.service": (
            f"{daemon}RuntimeDirectory=sshd\nExecStart=/usr/sbin/sshd -D\nKillMode=process\n"
        ),
        f"{units}/containerd.service": (
            f"{daemon}ExecStart=containerd\nDelegate=yes\nKillMode=process\n"
        ),
        f"{units}/kubelet.service": (
            f"[Unit]\nStartLimitIntervalSec=0\n{daemon}EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\n"
            "ExecStart=kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf "
            "--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml "
            "$KUBELET_KUBEADM_ARGS\n"
            "StandardOutput=append:/var/log/kubelet.log\n[Install]\nWantedBy=multi-user.target\n"
        ),
        "etc/systemd/system.conf": (
            "[Manager]\nDefaultStandardOutput=append:/var/log/services.log\n"
        ),
        "etc/containerd/config.toml": (
            f'version = 2\n{cri}.sandbox_image = "registry.k8s.io/pause:3.10.1"\n'
            f'{cri}.restrict_oom_score_adj = true\n{cri}.cni.bin_dir = "/usr/lib/cni"\n'
            f'{cri}.containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"\n'
            f"{cri}.containerd.runtimes.runc.options.SystemdCgroup = true\n"
        ),
        "etc/passwd": (
            "root:x:0:0::/root:/bin/bash\nops:x:1000:1000::/tmp:/bin/bash\nsshd:x:99:99::/:/bin/false\n"
        ),
        "etc/shadow": "root:*:1::::::\nops:*:1::::::\n",
        "etc/group": "root:x:0:\nops:x:1000:\n",
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "etc/resolv.conf": "nameserver 192.0.2.1\n",
        "etc/sudoers": "Defaults secure_path=/usr/sbin:/usr/bin\nops ALL=(ALL) NOPASSWD: ALL\n",
        "etc/pam.d/sudo": "".join(
            f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")
        ),
        "etc/pam.d/other": "",
        "etc/ssh/sshd_config": (
            "AuthorizedKeysFile /etc/ssh/keys\nHostKey /etc/ssh/host\nStrictModes no\n"
        ),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def _write_images(root):
    (folder := root / "usr/images").mkdir()
    write_control_plane(folder / "control-plane.tar", VERSION)
    write_etcd(folder / "etcd.tar")
    small = busybox_layer(busybox())
    pause = [
        "sh",
        "-c",
        f'[ "$0" != -v ] || exit 0; {PAUSE_COMMAND[-1]}',
    ]  # An upgrade asks it for its version.
    write_image(
        folder / "pause.tar", ["registry.k8s.io/pause:3.10.1"], small, [], entry_point=pause
    )
    write_image(folder / "busybox.tar", ["docker.io/library/busybox:stable"], small, ["sh"])
    dns = busybox_layer(busybox(), [program("coredns", Conda("coredns", "1.8.4"))])
    write_image(
        folder / "dns.tar",
        ["registry.k8s.io/coredns/coredns:v1.12.1"],
        dns,
        [],
        entry_point=["coredns"],
    )
    traefik = busybox_layer(busybox(), [program("traefik", Conda("traefik", "3.7.1"))])
    write_image(folder / "traefik.tar", ["docker.io/library/traefik:v3.7.1"], traefik, ["traefik"])
    names = [f"registry.k8s.io/kube-proxy:v{version}" for version in (VERSION, EARLIER_VERSION)]
    write_image(folder / "proxy.tar", names, _proxy_layer(root), ["kube-proxy"])


def _proxy_layer(root):
    libraries = (
        "ld-* libc.* libm.* libdl.* libpthread.* libresolv.* libxtables* libmnl* libnf* "
        "libnetfilter* xtables"
    )
    wanted = [
        "lib",
        "lib64",
        "usr/lib64",
        "usr/sbin/*tables*",
        *(f"usr/lib/*/{each}" for each in libraries.split()),
    ]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for path in (path for pattern in wanted for path in root.glob(pattern)):
            layer.add(path, path.relative_to(root))
        layer.add(kubernetes("kube-proxy"), "usr/local/bin/kube-proxy")
        on_path = tarfile.TarInfo("bin")
        on_path.type = tarfile.SYMTYPE
        on_path.linkname = "usr/sbin"
        layer.addfile(on_path)
    return buffer.getvalue()


def root_file_system():
    return program("root", HostFiles())
