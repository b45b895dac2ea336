"""Installs Kubernetes on one server over SSH, and runs kubeadm there.

Each step records its completion in a file on the server, so that a run can resume where an
interrupted run stopped.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import yaml

from stackwire import StackwireError
from stackwire.k8s.args.control_plane import minor_version
from stackwire.net import L4Endpoint
from stackwire_units.k8s.control_plane import refuse_version_skip
from stackwire_units.k8s.kubeadm import membership
from stackwire_units.kit import Api, Remote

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
# Arguments: the URL to download, the URL of its checksum, and where to install the program or
# unpack the archive.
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
# A server that is a container shares its host's kernel, so its modules and swap are not changed.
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
# Both containerd 1 and containerd 2 read version 2 of this file.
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
# Running containers survive the restart of containerd.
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
# This drop-in has the same file name as the drop-in from Kubernetes' packages, and so overrides it.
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
_FOLDER = "/var/lib/stackwire/node"
_ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
_CONFIG = f"{_FOLDER}/kubeadm.yaml"
DISCOVERY = f"{_FOLDER}/discovery.conf"
_CLUSTER_FILES = ("/etc/kubernetes/kubelet.conf", "/etc/kubernetes/pki/ca.key")
_PROGRAMS = ("kubeadm", "kubelet", "kubectl", "iptables", "ip")
_MARKER = f"{_FOLDER}/marker.json"
_CHECKED = f"{_FOLDER}/checked"
_JOINED = f"{_FOLDER}/joined"
# Runs one kubeadm step, unless its completion is recorded. kubeadm logs to a file and holds a lock,
# so it survives a lost connection, and the next run waits for it.
_STEP = """
done=$1 text=$2 log=${1%/*}/kubeadm.log
shift 2
exec 9>>"$log"
flock 9
[ "$(cat "$done" 2>/dev/null)" != "$text" ] || exit 0
if "$@" >"$log.last" 2>&1 9>&-; then echo "$text" >"$done"; status=0; else status=1; fi
cat "$log.last" >&9
if [ $status != 0 ]; then
  grep -v -e '--token' "$log.last" | tail -n 14
  echo "The whole log is in $log."
fi >&2
rm "$log.last"
exit $status
"""
# If someone has reset the server by hand, its progress files are deleted so that it joins again.
_JOINED_VERSION = """
[ ! -e "$1/kubeadm.log" ] || flock "$1/kubeadm.log" true
[ -e "$1/joined" ] || exit 0
if [ -e /etc/kubernetes/kubelet.conf ]; then cat "$1/joined"
else rm -f "$1/checked" "$1/joined"; fi
"""
_RESET = """
[ -d "$1" ] || exit 0
exec 9>>"$1/kubeadm.log"
flock 9
if [ -e "$1/checked" ]; then
  kubeadm reset --force >&9 2>&1 || { tail -n 14 "$1/kubeadm.log" >&2; exit 1; }
  systemctl disable --quiet --now kubelet
  rm -rf /etc/kubernetes/tmp  # An upgrade leaves a copy of etcd there, with every Secret in it.
  for family in iptables ip6tables; do
    if rules=$($family-save 2>/dev/null); then echo "$rules" | grep -v KUBE- | $family-restore; fi
  done
else
  rm -rf /etc/kubernetes/pki
fi
"""


@dataclass(frozen=True)
class Node:
    remote: Remote

    @property
    def name(self) -> str:
        return self.remote.server.name

    def with_progress(self, progress: Callable[[str], None], message: str) -> "Node":
        progress(message)
        return Node(replace(self.remote, on_wait=lambda: progress(message)))

    def marker(self) -> dict[str, Any] | None:
        text = self.remote.read(_MARKER)
        return json.loads(text) if text else None

    def joined_version(self) -> str | None:
        """Return the Kubernetes version that the node joined with or was last upgraded to, or None
        if it has not joined.

        Waits for any kubeadm that is still running on the server.
        """
        return self.remote.script(_JOINED_VERSION, _FOLDER).strip() or None

    def examine(self, fixed: dict[str, Any], version: str) -> None:
        """Raise if the server cannot become a node with this version and these `fixed` settings.

        `fixed` holds the settings that cannot change after a node has joined. The server is not
        modified.
        """
        is_prepared_here = self.remote.server.prepare
        if is_prepared_here:
            self.remote.require_preparable()
        self.remote.require("systemctl", "flock", *(() if is_prepared_here else _PROGRAMS))
        marker = self.marker()
        if marker is None and any(map(self.remote.read, _CLUSTER_FILES)):
            cause = f"{self.name} is a node of a cluster that Stackwire did not create"
            raise StackwireError(
                cause,
                "Remove the server from that cluster and run `kubeadm reset` on it, or wire "
                "another server.",
            )
        has_passed_preflight = marker and self.remote.read(_CHECKED)
        if (
            marker
            and has_passed_preflight
            and (changed := [key for key in fixed if marker["fixed"].get(key) != fixed[key]])
        ):
            lines = (f"  {key}: {marker['fixed'].get(key)} → {fixed[key]}" for key in changed)
            cause = "\n".join(
                [f"{self.name} is already a node, so these settings cannot change:", *lines]
            )
            raise StackwireError(
                cause,
                "Undo the change, or reset the server first: unwire it, or destroy this instance.",
            )
        running = (self.remote.read(_JOINED) or "").strip() or None
        refuse_version_skip(running if fixed["role"] != "worker" else None, version)
        if running == version or is_prepared_here:
            return
        installed = self.remote.run("kubeadm", "version", "--output=short").strip()
        if minor_version(installed) != minor_version(version):
            cause = f"{self.name} has kubeadm {installed}, but the cluster needs {version}"
            raise StackwireError(
                cause, f"Install the matching minor version of kubeadm on {self.name}."
            )

    def prepare(self, version: str, image_repository: str) -> None:
        """Install the software needed to join or upgrade, if the server has `prepare` set."""
        if self.remote.server.prepare:
            _install_kubeadm(self.remote, version, image_repository)
            if not self.joined_version():
                _install_kubelet(self.remote, version)

    def upgrade_kubelet(
        self, api: Api, version: str, drain_timeout: int, progress: Callable[[str], None]
    ) -> None:
        """Upgrade the kubelet to `version`, if the server has `prepare` set."""
        if not self.remote.server.prepare or _has_kubelet(self.remote, version):
            return
        # Kubernetes does not guarantee that pods survive a minor upgrade of their kubelet.
        installed = self.remote.run("kubelet", "--version").split()[-1]
        if minor_version(installed) != minor_version(version):
            membership.drain(api, self.name, drain_timeout, progress)
        upgrading = self.with_progress(progress, f"upgrading the kubelet of {self.name}")
        _install_kubelet(upgrading.remote, version)
        membership.uncordon(api, self.name)

    def kubeconfig(self, api_endpoint: L4Endpoint | None = None) -> str:
        """Return the node's admin kubeconfig, adapted for use from this machine, or "" if the node
        has none.

        `api_endpoint` is where this machine reaches the API server, if that differs from where the
        nodes reach it.
        """
        text = self.remote.read(_ADMIN_KUBECONFIG) or ""
        changes: dict[str, str] = {}
        if api_endpoint:
            # Every API server certificate is valid for the name `kubernetes`, whatever its address.
            changes |= {
                "server": f"https://{api_endpoint.address}",
                "tls-server-name": "kubernetes",
            }
        if proxy := self.remote.server.proxy:
            changes["proxy-url"] = f"http://{proxy.address}"
        if not (text and changes):
            return text
        document = yaml.safe_load(text)
        document["clusters"][0]["cluster"] |= changes
        return json.dumps(document)

    def mark(self, owner: str, fixed: dict[str, Any]) -> None:
        """Write the node's ownership marker, with the settings that cannot change after it has
        joined.
        """
        marker = {"format": 1, "owner": owner, "server": self.remote.server.id, "fixed": fixed}
        self.remote.write(_MARKER, json.dumps(marker))

    def bootstrap(self, verb: str, config: str, version: str) -> None:
        """Run `kubeadm init` or `kubeadm join`.

        The preflight checks are a separate step, because they pass only on an untouched server,
        while the other phases can be repeated.
        """
        self.remote.write(_CONFIG, config)
        self._step(_CHECKED, "yes", "kubeadm", verb, "phase", "preflight", f"--config={_CONFIG}")
        self.remote.run("systemctl", "enable", "--quiet", "kubelet")
        quiet = ["--skip-token-print"] if verb == "init" else []
        self._step(
            _JOINED,
            version,
            "kubeadm",
            verb,
            f"--config={_CONFIG}",
            "--skip-phases=preflight",
            *quiet,
        )
        self.remote.run("rm", "-f", DISCOVERY)

    def upgrade(self, version: str, ignored_checks: list[str], *, is_first: bool = False) -> None:
        verb = ["apply", version, "--yes"] if is_first else ["node"]
        flags = [f"--ignore-preflight-errors={check}" for check in ignored_checks]
        self._step(_JOINED, version, "kubeadm", "upgrade", *verb, *flags)

    def reset(self) -> None:
        self.remote.script(_RESET, _FOLDER)

    def remove_marker(self) -> None:
        self.remote.script('rm -rf "$1"; rmdir "${1%/*}" 2>/dev/null || true', _FOLDER)

    def _step(self, done: str, text: str, *command: str) -> None:
        self.remote.script(_STEP, done, text, *command)


def _install_kubeadm(remote: Remote, version: str, image_repository: str) -> None:
    """Install kubeadm, a container runtime and the kernel settings.

    The kubelet is installed separately, because it must not be newer than the control plane.
    """
    wanted = f"{version} {image_repository}"
    if _read_stamp(remote, "kubeadm") == wanted:
        return
    remote.install(*_PACKAGES)
    remote.script(_SET_UP_KERNEL)
    _download_kubernetes(remote, "kubeadm", version)
    # A runtime that Stackwire did not install may be running other containers, so it is not
    # changed.
    stage = _read_stamp(remote, "runtime")
    if stage == "begun" or not (stage or remote.script(_HAS_A_RUNTIME)):
        _install_runtime(remote, _pause_image(remote, version, image_repository))
    elif stage:
        remote.script(_SET_PAUSE_IMAGE, _pause_image(remote, version, image_repository))
    _write_stamp(remote, "kubeadm", wanted)


def _has_kubelet(remote: Remote, version: str) -> bool:
    return _read_stamp(remote, "kubelet") == version


def _install_kubelet(remote: Remote, version: str) -> None:
    """Install kubectl and the kubelet, and restart the kubelet if it is running."""
    if _has_kubelet(remote, version):
        return
    for name in ("kubectl", "kubelet"):
        _download_kubernetes(remote, name, version)
    remote.write(f"{_UNITS}/kubelet.service", _KUBELET_SERVICE, "644")
    remote.write(f"{_UNITS}/kubelet.service.d/10-kubeadm.conf", _KUBELET_DROP_IN, "644")
    remote.script("systemctl daemon-reload; systemctl try-restart kubelet")
    _write_stamp(remote, "kubelet", version)


def _pause_image(remote: Remote, version: str, image_repository: str) -> str:
    flags = f"--kubernetes-version={version}", f"--image-repository={image_repository}"
    images = remote.run("kubeadm", "config", "images", "list", *flags).split()
    return next(image for image in images if "/pause:" in image)


def _install_runtime(remote: Remote, pause: str) -> None:
    _write_stamp(remote, "runtime", "begun")
    _download(remote, _CONTAINERD, f"{_CONTAINERD}.sha256sum", "/usr/local")
    _download(remote, _RUNC + ".{arch}", f"{_RUNC}.sha256sum", "/usr/local/sbin/runc")
    _download(remote, _PLUGINS, f"{_PLUGINS}.sha256", "/opt/cni/bin")
    remote.write("/etc/containerd/config.toml", _RUNTIME_SETTINGS.format(pause=pause), "644")
    remote.write(f"{_UNITS}/containerd.service", _RUNTIME_SERVICE, "644")
    remote.script(_START, "containerd")
    _write_stamp(remote, "runtime", "done")


def _download_kubernetes(remote: Remote, name: str, version: str) -> None:
    source = _KUBERNETES.format(version=version, name=name)
    _download(remote, source, f"{source}.sha256", f"/usr/local/bin/{name}")


def _download(remote: Remote, source: str, checksum: str, target: str) -> None:
    server = remote.server
    machine = remote.run("uname", "-m").strip()
    if machine not in _ARCHITECTURES:
        cause = (
            f"{server.name} has the architecture {machine}, but `prepare` supports only x86-64 "
            "and Arm64"
        )
        raise StackwireError(
            cause,
            "Install kubeadm, the kubelet and a container runtime yourself, and turn `prepare` "
            "off.",
        )
    start = f"{server.mirror}/" if server.mirror else "https://"
    urls = (
        start + template.format(arch=_ARCHITECTURES[machine]) for template in (source, checksum)
    )
    remote.script(_DOWNLOAD, *urls, target)


def _read_stamp(remote: Remote, name: str) -> str | None:
    return remote.read(f"{_STAMPS}/{name}")


def _write_stamp(remote: Remote, name: str, text: str) -> None:
    remote.write(f"{_STAMPS}/{name}", text, "644")
