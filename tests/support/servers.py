"""Instances of the units that work on servers, and ways to look at what they have done."""

from stackwire.k8s.args.control_plane import SANDBOX_KUBEADM, SANDBOX_PREFLIGHT_ERRORS
from tests.support import host_files
from tests.support.project import instance

NODE_ARGS = {"storage_size": "5Gi", "ignore_preflight_errors": SANDBOX_PREFLIGHT_ERRORS}
SOME_SERVER = instance(
    "ssh.existing-server", endpoint="192.0.2.1", key="key", host_key="ssh-ed25519 AAAAC3"
)


def balancer(server, *backends, **args):
    return instance("net.load-balancer", {"server": server, "backends": list(backends)}, **args)


def control_plane(*servers, settings=None, **args):
    basics = NODE_ARGS | {"version": host_files.VERSION, "kubeadm": SANDBOX_KUBEADM}
    return instance(
        "k8s.cluster", {"load_balancer": "api", "servers": list(servers)}, settings, **basics | args
    )


def pool(*servers, **args):
    return instance(
        "k8s.node-pool", {"cluster": "control-plane", "servers": list(servers)}, **NODE_ARGS | args
    )


def kubectl(site, *command, status=0):
    return site(
        "terminal",
        "control-plane",
        "--",
        "kubectl",
        "--request-timeout=10s",
        *command,
        status=status,
    ).out


def nodes(site):
    return kubectl(
        site, "get", "nodes", "-ojsonpath={.items[*].metadata.name}", status=None
    ).split()


def traces(server):
    """What a cluster or a load balancer would have left on it."""
    look = """
    find /etc/kubernetes /etc/stackwire /etc/cni /etc/systemd/system \\
      /var/lib/stackwire /var/lib/etcd ! -type d |
      grep -v -e /containerd.service -e /haproxy.service
    pgrep -l 'kube|etcd'; pgrep -af '[h]aproxy.*stackwire/balancer-[0-9]'
    iptables-save | grep -e KUBE -e 10.244.0.0/16
    ip route | grep 10.244
    """
    return server.run("sh", "-c", look, check=False).splitlines()
