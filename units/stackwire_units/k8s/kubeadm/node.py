"""One server as a node.

Files on it say how far it has come, so that any run can take up where another stopped.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import yaml

from stackwire import StackwireError
from stackwire.k8s.args.control_plane import minor_of
from stackwire.net import L4Endpoint
from stackwire_units.k8s.kubeadm import membership, preparation
from stackwire_units.k8s.made_cluster import refuse_leap
from stackwire_units.kit import Api, Remote

FOLDER = "/var/lib/stackwire/node"
_ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
CONFIG = f"{FOLDER}/kubeadm.yaml"
DISCOVERY = f"{FOLDER}/discovery.conf"
_SIGNS_OF_A_CLUSTER = ("/etc/kubernetes/kubelet.conf", "/etc/kubernetes/pki/ca.key")
_PROGRAMS = ("kubeadm", "kubelet", "kubectl", "iptables", "ip")
_MARKER = f"{FOLDER}/marker.json"
_CHECKED = f"{FOLDER}/checked"
_JOINED = f"{FOLDER}/joined"

# kubeadm writes to a file and holds a lock, so it survives a lost connection, and the next run
# waits for it.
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
# A server that someone has reset by hand starts over.
_JOINED_AT = """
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

    def saying(self, progress: Callable[[str], None], message: str) -> "Node":
        progress(message)
        return Node(replace(self.remote, on_wait=lambda: progress(message)))

    def marker(self) -> dict[str, Any] | None:
        text = self.remote.read(_MARKER)
        return json.loads(text) if text else None

    def joined_at(self) -> str | None:
        """Return the version that it joined with or was last upgraded to, once any kubeadm that
        still runs there has ended.
        """
        return self.remote.script(_JOINED_AT, FOLDER).strip() or None

    def examine(self, fixed: dict[str, Any], version: str) -> None:
        """Refuse a server that cannot become this node. Nothing is changed."""
        is_prepared_here = self.remote.server.prepare
        if is_prepared_here:
            self.remote.require_preparable()
        self.remote.require("systemctl", "flock", *(() if is_prepared_here else _PROGRAMS))
        marker = self.marker()
        if marker is None and any(map(self.remote.read, _SIGNS_OF_A_CLUSTER)):
            cause = f"{self.name} is a node of a cluster that Stackwire did not make"
            raise StackwireError(
                cause, "Take it out of that cluster and run `kubeadm reset` on it, or wire another."
            )
        is_settled = marker and self.remote.read(_CHECKED)
        if (
            marker
            and is_settled
            and (changed := [key for key in fixed if marker["fixed"].get(key) != fixed[key]])
        ):
            lines = (f"  {key}: {marker['fixed'].get(key)} → {fixed[key]}" for key in changed)
            cause = "\n".join([f"{self.name} is a node already, and this cannot change:", *lines])
            raise StackwireError(
                cause,
                "Undo the change, or reset the server first: unwire it, or destroy this instance.",
            )
        running = (self.remote.read(_JOINED) or "").strip() or None
        refuse_leap(running if fixed["role"] != "worker" else None, version)
        if running == version or is_prepared_here:
            return
        installed = self.remote.run("kubeadm", "version", "--output=short").strip()
        if minor_of(installed) != minor_of(version):
            cause = f"{self.name} has kubeadm {installed}, and the cluster is to run {version}"
            raise StackwireError(cause, "Install the kubeadm of that minor version there.")

    def prepare(self, version: str, image_repository: str) -> None:
        """Install what it takes to join or upgrade, if the server leaves that to Stackwire."""
        if self.remote.server.prepare:
            preparation.install_kubeadm(self.remote, version, image_repository)
            if not self.joined_at():
                preparation.install_kubelet(self.remote, version)

    def follow_with_kubelet(
        self, api: Api, version: str, drain_timeout: int, progress: Callable[[str], None]
    ) -> None:
        """Bring the kubelet to the version of an upgraded node, if that is left to Stackwire."""
        if not self.remote.server.prepare or preparation.has_kubelet(self.remote, version):
            return
        # Kubernetes does not promise that pods outlast a new minor version of their kubelet.
        if minor_of(self.remote.run("kubelet", "--version").split()[-1]) != minor_of(version):
            membership.drain(api, self.name, drain_timeout, progress)
        upgrading = self.saying(progress, f"upgrading the kubelet of {self.name}")
        preparation.install_kubelet(upgrading.remote, version)
        membership.uncordon(api, self.name)

    def kubeconfig(self, entrance: L4Endpoint | None = None) -> str:
        """Return the administrator's kubeconfig, for this machine. Empty if the node has none.

        `entrance` is where this machine reaches the API, unless that is where the nodes do.
        """
        text = self.remote.read(_ADMIN_KUBECONFIG) or ""
        changes: dict[str, str] = {}
        if entrance:
            # Every API server's certificate has this name, whatever its address becomes.
            changes |= {"server": f"https://{entrance.address}", "tls-server-name": "kubernetes"}
        if proxy := self.remote.server.proxy:
            changes["proxy-url"] = f"http://{proxy.address}"
        if not (text and changes):
            return text
        document = yaml.safe_load(text)
        document["clusters"][0]["cluster"] |= changes
        return json.dumps(document)

    def mark(self, owner: str, fixed: dict[str, Any]) -> None:
        marker = {"format": 1, "owner": owner, "server": self.remote.server.id, "fixed": fixed}
        self.remote.write(_MARKER, json.dumps(marker))

    def bootstrap(self, verb: str, config: str, version: str) -> None:
        """Run `kubeadm init` or `join`.

        Its phases can be repeated, but its checks pass only on an untouched server.
        """
        self.remote.write(CONFIG, config)
        self._step(_CHECKED, "yes", "kubeadm", verb, "phase", "preflight", f"--config={CONFIG}")
        self.remote.run("systemctl", "enable", "--quiet", "kubelet")
        quiet = ["--skip-token-print"] if verb == "init" else []
        self._step(
            _JOINED,
            version,
            "kubeadm",
            verb,
            f"--config={CONFIG}",
            "--skip-phases=preflight",
            *quiet,
        )
        self.remote.run("rm", "-f", DISCOVERY)

    def upgrade(self, version: str, ignored_checks: list[str], *, is_first: bool = False) -> None:
        verb = ["apply", version, "--yes"] if is_first else ["node"]
        flags = [f"--ignore-preflight-errors={each}" for each in ignored_checks]
        self._step(_JOINED, version, "kubeadm", "upgrade", *verb, *flags)

    def reset(self) -> None:
        self.remote.script(_RESET, FOLDER)

    def unmark(self) -> None:
        self.remote.script('rm -rf "$1"; rmdir "${1%/*}" 2>/dev/null || true', FOLDER)

    def _step(self, done: str, text: str, *command: str) -> None:
        self.remote.script(_STEP, done, text, *command)
