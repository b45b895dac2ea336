"""Installs what a node needs: the runtime, Kubernetes' programs and the kernel's settings.

Each step leaves a stamp once it is done, so a run that was cut off repeats only the last.
"""

from stackwire import StackwireError
from stackwire_units.kit import Remote

_PACKAGES = ("ca-certificates", "curl", "conntrack", "iproute2", "iptables")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_STAMPS = "/usr/local/share/stackwire"
_UNITS = "/usr/local/lib/systemd/system"
_KUBERNETES = "dl.k8s.io/release/{version}/bin/linux/{{arch}}/{name}"
_CONTAINERD = (
    "github.com/containerd/containerd/releases/download/v2.3.7/containerd-2.3.7-linux-{arch}.tar.gz"
)
_RUNC = "github.com/opencontainers/runc/releases/download/v1.3.4/runc"
_PLUGINS = (
    "github.com/containernetworking/plugins/releases/download/v1.8.0/"
    "cni-plugins-linux-{arch}-v1.8.0.tgz"
)

# Arguments: a download's URL, that of its checksum, and where the program or the archive goes.
_DOWNLOAD = """
url=$1 sums=$2 target=$3
work=$(mktemp -d /var/lib/stackwire-download.XXXXXX)
trap 'rm -rf "$work"' EXIT
get() {
  curl -fsSL --retry 3 --connect-timeout 20 --speed-time 60 -o "$work/$1" -- "$2" ||
    { echo "$2 could not be downloaded. Check the version, and the mirror if any." >&2; exit 1; }
}
get sums "$sums"
get file "$url"
grep -qw "$(sha256sum <"$work/file" | cut -d' ' -f1)" "$work/sums" ||
  { echo "$url does not match its published checksum, and was not installed." >&2; exit 1; }
case $url in
  *gz) mkdir -p "$target"; tar -xzf "$work/file" --no-same-owner --no-overwrite-dir -C "$target" ;;
  *) install -D "$work/file" "$target.$$"; mv "$target.$$" "$target" ;;
esac
"""
# A container's kernel is its host's, so modules and swap are left alone there.
_SET_UP_KERNEL = """
mkdir -p /etc/modules-load.d /etc/sysctl.d
printf '%s\\n' overlay br_netfilter >/etc/modules-load.d/stackwire.conf
printf '%s = 1\\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables \\
  >/etc/sysctl.d/90-stackwire.conf
if ! systemd-detect-virt --quiet --container; then
  modprobe -a overlay br_netfilter
  swapoff -a
  systemctl mask --quiet swap.target
fi
for each in ipv4/ip_forward bridge/bridge-nf-call-iptables; do
  [ ! -e "/proc/sys/net/$each" ] || echo 1 >"/proc/sys/net/$each"
done
"""
_HAS_A_RUNTIME = "command -v containerd || command -v crio || true"
# Version 2 of this file is the one that both containerd 1 and 2 read.
_RUNTIME_SETTINGS = """\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"""
# Containers outlast the restart.
_SET_PAUSE_IMAGE = """
line="sandbox_image = \\"$1\\""
! grep -qxF "$line" /etc/containerd/config.toml || exit 0
sed -i "s|^sandbox_image = .*|$line|" /etc/containerd/config.toml
systemctl restart containerd
"""
_RUNTIME_SERVICE = """\
[Unit]
Description=The container runtime
After=network.target

[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
RestartSec=2
TasksMax=infinity
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target
"""
_KUBELET_SERVICE = """\
[Unit]
Description=Kubernetes' agent on this node
After=containerd.service
StartLimitIntervalSec=0

[Service]
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""
# It has the name of the one in Kubernetes' packages, and so overrides that if it is there.
_KUBELET_DROP_IN = """\
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""
_START = 'systemctl daemon-reload; systemctl enable --quiet "$1"; systemctl restart "$1"'


def install_kubeadm(remote: Remote, version: str, image_repository: str) -> None:
    """Install all but the kubelet, which must not be newer than the control plane."""
    wanted = f"{version} {image_repository}"
    if _stamp(remote, "kubeadm") == wanted:
        return
    remote.install(*_PACKAGES)
    remote.script(_SET_UP_KERNEL)
    _download_kubernetes(remote, "kubeadm", version)
    # A runtime that the server has already may run someone's containers, and is left as it is.
    stage = _stamp(remote, "runtime")
    if stage == "begun" or not (stage or remote.script(_HAS_A_RUNTIME)):
        _install_runtime(remote, _pause_image(remote, version, image_repository))
    elif stage:
        remote.script(_SET_PAUSE_IMAGE, _pause_image(remote, version, image_repository))
    _set_stamp(remote, "kubeadm", wanted)


def has_kubelet(remote: Remote, version: str) -> bool:
    return _stamp(remote, "kubelet") == version


def install_kubelet(remote: Remote, version: str) -> None:
    """Install the kubelet, and restart it if it runs."""
    if has_kubelet(remote, version):
        return
    for name in ("kubectl", "kubelet"):
        _download_kubernetes(remote, name, version)
    remote.write(f"{_UNITS}/kubelet.service", _KUBELET_SERVICE, "644")
    remote.write(f"{_UNITS}/kubelet.service.d/10-kubeadm.conf", _KUBELET_DROP_IN, "644")
    remote.script("systemctl daemon-reload; systemctl try-restart kubelet")
    _set_stamp(remote, "kubelet", version)


def _pause_image(remote: Remote, version: str, image_repository: str) -> str:
    flags = f"--kubernetes-version={version}", f"--image-repository={image_repository}"
    images = remote.run("kubeadm", "config", "images", "list", *flags).split()
    return next(image for image in images if "/pause:" in image)


def _install_runtime(remote: Remote, pause: str) -> None:
    _set_stamp(remote, "runtime", "begun")
    _download(remote, _CONTAINERD, f"{_CONTAINERD}.sha256sum", "/usr/local")
    _download(remote, _RUNC + ".{arch}", f"{_RUNC}.sha256sum", "/usr/local/sbin/runc")
    _download(remote, _PLUGINS, f"{_PLUGINS}.sha256", "/opt/cni/bin")
    remote.write("/etc/containerd/config.toml", _RUNTIME_SETTINGS.format(pause=pause), "644")
    remote.write(f"{_UNITS}/containerd.service", _RUNTIME_SERVICE, "644")
    remote.script(_START, "containerd")
    _set_stamp(remote, "runtime", "done")


def _download_kubernetes(remote: Remote, name: str, version: str) -> None:
    source = _KUBERNETES.format(version=version, name=name)
    _download(remote, source, f"{source}.sha256", f"/usr/local/bin/{name}")


def _download(remote: Remote, source: str, checksum: str, target: str) -> None:
    server = remote.server
    machine = remote.run("uname", "-m").strip()
    if machine not in _ARCHITECTURES:
        cause = f"{server.name} is an {machine} machine, and only x86-64 and Arm64 can be prepared"
        raise StackwireError(cause, "Install what it needs yourself, and leave `prepare` off.")
    start = f"{server.mirror}/" if server.mirror else "https://"
    urls = (start + each.format(arch=_ARCHITECTURES[machine]) for each in (source, checksum))
    remote.script(_DOWNLOAD, *urls, target)


def _stamp(remote: Remote, name: str) -> str | None:
    return remote.read(f"{_STAMPS}/{name}")


def _set_stamp(remote: Remote, name: str, text: str) -> None:
    remote.write(f"{_STAMPS}/{name}", text, "644")
