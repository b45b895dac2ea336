"""The simplest pod network: a bridge on each node, and a route to each other node's range.

It needs no image.
"""

from ipaddress import ip_network

from stackwire_units.kit import Api, Remote

_NAME = "stackwire-pod-routes"
_SETTINGS = f"/api/v1/namespaces/kube-system/configmaps/{_NAME}"
_RBAC = "rbac.authorization.k8s.io"
_PROGRAM = "/var/lib/stackwire/node/pod-routes"
_UNIT = f"/etc/systemd/system/{_NAME}.service"
_SCRIPT = r"""
# Arguments: start or stop, this node's name, and the range of all pods.
self=$2 pods=$3 cni=/etc/cni/net.d/00-stackwire.conflist
mine="proto 213"
rules="POSTROUTING -t nat -s $pods ! -d $pods -j MASQUERADE
FORWARD -s $pods -j ACCEPT
FORWARD -d $pods -j ACCEPT"
if [ "$1" = stop ]; then
  rm -f $cni
  ip route flush $mine
  ip link delete stackwire0
  echo "$rules" | while read -r rule; do iptables -w -D $rule; done
  exit 0
fi
echo "$rules" | while read -r rule; do
  iptables -w -C $rule 2>/dev/null || iptables -w -A $rule
done
address='{.status.addresses[?(@.type=="InternalIP")].address}'
rows="{range .items[*]}{.metadata.name} $address {.spec.podCIDR}"'{"\n"}{end}'
export KUBECONFIG=/etc/kubernetes/kubelet.conf
while :; do
  if nodes=$(kubectl --request-timeout=20s get nodes -o "jsonpath=$rows"); then
    echo "$nodes" | while read -r name address range; do
      if [ -z "$range" ]; then continue
      elif [ "$name" != "$self" ]; then ip route replace "$range" via "$address" $mine
      elif ! grep -qsF "\"$range\"" $cni; then
        mkdir -p "${cni%/*}"
        # A node that registers anew gets another range. forceAddress lets the bridge follow.
        printf '{"cniVersion": "0.4.0", "name": "stackwire", "plugins": [
          {"type": "bridge", "bridge": "stackwire0", "isDefaultGateway": true, "hairpinMode": true,
           "forceAddress": true,
           "ipam": {"type": "host-local", "subnet": "%s", "dataDir": "/run/stackwire-ipam"}},
          {"type": "portmap", "capabilities": {"portMappings": true}}]}\n' "$range" \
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


def announce(api: Api, pod_range: str) -> None:
    """Let nodes list each other, and tell node pools that this is the cluster's network."""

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
    apply(_SETTINGS, "v1", "ConfigMap", data={"range": pod_range})


def announced_range(api: Api) -> str | None:
    settings = api.get(_SETTINGS)
    return str(ip_network(settings["data"]["range"])) if settings else None


def install(remote: Remote, pod_range: str) -> None:
    remote.write(_PROGRAM, _SCRIPT)
    remote.write(
        _UNIT, _SERVICE.format(program=_PROGRAM, name=remote.server.name, pods=pod_range), "644"
    )
    remote.script(_START, _NAME)


def remove(remote: Remote) -> None:
    if unit := remote.read(_UNIT):
        [start] = (line for line in unit.splitlines() if line.startswith("ExecStart="))
        remote.script(_REMOVE, _NAME, _UNIT, _PROGRAM, start.split()[-1])
