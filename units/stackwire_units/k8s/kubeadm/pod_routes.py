"""The built-in pod network: a bridge on each node, and a route to every other node's pod range.

It needs no container image. With `pod_network: tunnels`, the routes go through a VXLAN tunnel.
"""

from dataclasses import dataclass
from ipaddress import ip_network

from stackwire_units.kit import Api, Remote

PROPAGATION_SECONDS = 12
"""The longest time until every existing node has a route to a new node."""
_NAME = "stackwire-pod-routes"
_SETTINGS = f"/api/v1/namespaces/kube-system/configmaps/{_NAME}"
_RBAC = "rbac.authorization.k8s.io"
_PROGRAM = "/var/lib/stackwire/node/pod-routes"
_UNIT = f"/etc/systemd/system/{_NAME}.service"
_SCRIPT = r"""
# Arguments: start or stop, this node's name, and the range of all pods.
self=$2 pods=$3 cni=/etc/cni/net.d/00-stackwire.conflist
mine="proto 213" tunnel=stackwire-vx
rules="POSTROUTING -t nat -s $pods ! -d $pods -j MASQUERADE
FORWARD -s $pods -j ACCEPT
FORWARD -d $pods -j ACCEPT"
if [ "$1" = stop ]; then
  rm -f $cni
  ip route flush $mine
  ip link delete stackwire0
  ip link delete $tunnel
  echo "$rules" | while read -r rule; do iptables -w -D $rule; done
  exit 0
fi
echo "$rules" | while read -r rule; do
  iptables -w -C $rule 2>/dev/null || iptables -w -A $rule
done
# A node's end of the tunnel has the first address of its range, and a MAC made of its own address.
mac_of() { printf '02:d5:%02x:%02x:%02x:%02x' $(echo "$1" | tr . ' '); }
open_tunnel() {
  uplink=$(ip -o address show to "$1/32" | cut -d' ' -f2)
  [ -e /sys/class/net/$tunnel ] || ip link add $tunnel address "$(mac_of "$1")" \
    type vxlan id 213 local "$1" dev "$uplink" dstport 4789 nolearning || return
  ip address replace "${2%/*}/32" dev $tunnel
  ip link set $tunnel up
}
route_to() {
  if [ "$TUNNELLED" = no ]; then ip route replace "$2" via "$1" $mine; return; fi
  ip neighbour replace "${2%/*}" lladdr "$(mac_of "$1")" dev $tunnel nud permanent
  bridge fdb replace "$(mac_of "$1")" dev $tunnel dst "$1" self permanent
  ip route replace "$2" via "${2%/*}" dev $tunnel onlink $mine
}
address='{.status.addresses[?(@.type=="InternalIP")].address}'
rows="{range .items[*]}{.metadata.name} $address {.spec.podCIDR}"'{"\n"}{end}'
export KUBECONFIG=/etc/kubernetes/kubelet.conf
while :; do
  if nodes=$(kubectl --request-timeout=20s get nodes -o "jsonpath=$rows"); then
    { echo "$nodes" | grep "^$self "; echo "$nodes" | grep -v "^$self "; } |
    while read -r name address range; do
      if [ -z "$range" ]; then continue
      elif [ "$name" != "$self" ]; then route_to "$address" "$range"
      elif [ "$TUNNELLED" = yes ] && ! open_tunnel "$address" "$range"; then break
      elif ! grep -qsF "\"$range\"" $cni; then
        mkdir -p "${cni%/*}"
        mtu=$(cat /sys/class/net/$tunnel/mtu 2>/dev/null || echo 0)
        # A node that registers anew gets another range. forceAddress lets the bridge follow.
        printf '{"cniVersion": "0.4.0", "name": "stackwire", "plugins": [
          {"type": "bridge", "bridge": "stackwire0", "isDefaultGateway": true, "hairpinMode": true,
           "forceAddress": true, "mtu": %s,
           "ipam": {"type": "host-local", "subnet": "%s", "dataDir": "/run/stackwire-ipam"}},
          {"type": "portmap", "capabilities": {"portMappings": true}}]}\n' "$mtu" "$range" \
          >$cni.new && mv $cni.new $cni
      fi
    done
    ip route show $mine | while read -r range _; do
      echo "$nodes" | grep -qF " $range" || ip route delete "$range" $mine
    done
  fi
  if [ -e $cni ]; then sleep 10; else sleep 1; fi
done
"""
_SERVICE = """\
[Unit]
Description=Routes between the pods of Stackwire's cluster
After=kubelet.service

[Service]
Environment=TUNNELLED={tunnelled}
ExecStart=sh {program} start {name} {pods}
Restart=always

[Install]
WantedBy=multi-user.target
"""
_START = 'systemctl daemon-reload; systemctl enable --quiet "$1"; systemctl restart "$1"'
_REMOVE = """
systemctl disable --quiet --now "$1"
sh "$3" stop - "$4" 2>/dev/null
rm -rf "$2" /run/stackwire-ipam
systemctl daemon-reload
"""


@dataclass(frozen=True)
class PodNetwork:
    """A cluster's pod IP range, and whether pod traffic between nodes is tunnelled."""

    pod_range: str
    is_tunnelled: bool


def publish_settings(api: Api, network: PodNetwork) -> None:
    """Store the pod network's settings in a ConfigMap for node pools to read, and allow nodes to
    list each other.
    """

    def apply(path: str, api_version: str, kind: str, **body: object) -> None:
        api.apply(
            path,
            {"apiVersion": api_version, "kind": kind, "metadata": {"name": _NAME}, **body},
            "stackwire",
        )

    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": _NAME}
    nodes = [{"apiGroup": _RBAC, "kind": "Group", "name": "system:nodes"}]
    version = f"{_RBAC}/v1"
    apply(f"/apis/{version}/clusterroles/{_NAME}", version, "ClusterRole", rules=rules)
    apply(
        f"/apis/{version}/clusterrolebindings/{_NAME}",
        version,
        "ClusterRoleBinding",
        roleRef=role,
        subjects=nodes,
    )
    mode = "tunnels" if network.is_tunnelled else "routes"
    apply(_SETTINGS, "v1", "ConfigMap", data={"range": network.pod_range, "way": mode})


def read_settings(api: Api) -> PodNetwork | None:
    """Return the cluster's built-in pod network, or None if the cluster uses another network
    plug-in.
    """
    if not (settings := api.get(_SETTINGS)):
        return None
    data = settings["data"]
    return PodNetwork(str(ip_network(data["range"])), data.get("way") == "tunnels")


def install(remote: Remote, network: PodNetwork) -> None:
    service = _SERVICE.format(
        program=_PROGRAM,
        name=remote.server.name,
        pods=network.pod_range,
        tunnelled="yes" if network.is_tunnelled else "no",
    )
    remote.write(_PROGRAM, _SCRIPT)
    remote.write(_UNIT, service, "644")
    remote.script(_START, _NAME)


def remove(remote: Remote) -> None:
    if unit := remote.read(_UNIT):
        [start] = (line for line in unit.splitlines() if line.startswith("ExecStart="))
        remote.script(_REMOVE, _NAME, _UNIT, _PROGRAM, start.split()[-1])
