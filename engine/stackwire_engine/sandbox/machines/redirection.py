"""Points a graph's computes at the sandbox's machines, and refuses any other server."""

from dataclasses import replace

from stackwire import Args, Graph, Invalid
from stackwire.graph.model import with_args
from stackwire.values.tree import to_tree
from stackwire_engine.sandbox.layout import MACHINES_FETCHER, Layout
from stackwire_engine.sandbox.machines.mirror import MIRROR_PATH
from stackwire_engine.sandbox.substitutes import bringers_of, carries, only_needed_by, substituted

_COMPUTE = "compute.source"
_SERVER = "ssh.server"
_STAND_IN = "stackwire.compute.local:SandboxComputeStep"
_KUBEADM_UNITS = ("k8s.cluster", "k8s.node-pool", "k8s.provisioned-cluster")
# The kernel and the disk are the host's, so they are neither judged nor changed.
IGNORED_CHECKS = ["SystemVerification", "NumCPU"]
KUBEADM_SETTINGS = {
    "KubeletConfiguration": {
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "200Mi"},
    },
    "KubeProxyConfiguration": {
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    },
}


def computes_in(graph: Graph) -> list[str]:
    """Return the names of the instances that say where machines come from."""
    return bringers_of(_COMPUTE, graph)


def with_local_machines(graph: Graph, layout: Layout) -> Graph:
    settings: dict[str, object] = {
        "socket": str(layout.keeper_socket),
        "mirror": MACHINES_FETCHER + MIRROR_PATH,
        "proxy_port": layout.ports.get("proxy", 1),
    }
    graph = substituted(graph, _COMPUTE, _STAND_IN, lambda _: settings)
    instances = {
        name: with_args(each, _for_containers) if each.unit.unit_type in _KUBEADM_UNITS else each
        for name, each in graph.instances.items()
    }
    return replace(graph, instances=instances)


def refuse_real_servers(graph: Graph) -> None:
    unused = only_needed_by(computes_in(graph), graph)
    for name in bringers_of(_SERVER, graph):
        is_made_here = carries(graph.instances[name].unit.input_ports.values(), _COMPUTE)
        if not is_made_here and name not in unused:
            raise Invalid(
                f"'{name}' works on real servers, and the sandbox has none to stand in for them",
                "Use `stackwire preview` without --sandbox, or have `compute.machines` make them.",
            )


def _for_containers(given: Args) -> Args:
    """Return the args of a unit that runs kubeadm, with what it takes to do that in containers."""
    args = to_tree(given)
    args["ignore_preflight_errors"] = [*IGNORED_CHECKS, *args["ignore_preflight_errors"]]
    for kind, settings in KUBEADM_SETTINGS.items() if "kubeadm" in args else ():
        args["kubeadm"][kind] = args["kubeadm"].get(kind, {}) | settings
    return type(given).model_validate(args)
