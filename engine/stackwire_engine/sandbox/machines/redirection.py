"""Points a graph's computes at the sandbox's machines, and refuses any other server."""

from collections.abc import Iterable
from dataclasses import replace

from stackwire import Args, Graph, Instance, Invalid, Wire
from stackwire.catalogue.references import unit_at
from stackwire.contract.unit import Port
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import in_order
from stackwire.graph.model import with_args
from stackwire.values.tree import to_tree
from stackwire_engine.sandbox.layout import MACHINES_FETCHER, Layout
from stackwire_engine.sandbox.machines.mirror import MIRROR_PATH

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
    return [name for name, each in graph.instances.items() if _brings(each, _COMPUTE)]


def with_local_machines(graph: Graph, layout: Layout) -> Graph:
    """Return the graph with the sandbox for each compute, and without what only those needed."""
    computes = computes_in(graph)
    if not computes:
        return graph

    def rewired(wire: Wire) -> Wire:
        if wire.instance not in computes or not wire.output:
            return wire
        if not _carries([graph.instances[wire.instance].unit.output_ports[wire.output]], _COMPUTE):
            cause = f"the sandbox stands in for '{wire.instance}', and has no `{wire.output}`"
            raise Invalid(cause, "Wire something else in the environment `sandbox`.")
        return Wire(wire.instance, "compute")

    unused = _only_needed_by(graph, computes)
    instances = {}
    for name, instance in graph.instances.items():
        if name in computes:
            instances[name] = _stand_in(instance, layout)
        elif name not in unused:
            instances[name] = replace(instance, inputs=map_wires(dict(instance.inputs), rewired))
            if instance.unit.unit_type in _KUBEADM_UNITS:
                instances[name] = with_args(instances[name], _for_containers)
    return replace(graph, instances=instances)


def refuse_real_servers(graph: Graph) -> None:
    unused = _only_needed_by(graph, computes_in(graph))
    for name, instance in graph.instances.items():
        is_made_here = _carries(instance.unit.input_ports.values(), _COMPUTE)
        if _brings(instance, _SERVER) and not is_made_here and name not in unused:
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


def _stand_in(instance: Instance, layout: Layout) -> Instance:
    unit = unit_at(_STAND_IN)
    settings = {
        "socket": str(layout.keeper_socket),
        "mirror": MACHINES_FETCHER + MIRROR_PATH,
        "proxy_port": layout.ports.get("proxy", 1),
    }
    return replace(instance, unit=unit, args=unit.Args(**settings), inputs={}, _open=None)


def _only_needed_by(graph: Graph, computes: list[str]) -> set[str]:
    """Return the instances, such as a login or a network, that nothing but these reads."""
    unused: set[str] = set()
    for name in reversed(in_order(graph.dag)):
        readers = set(graph.dag.successors(name))
        if readers and readers <= {*computes, *unused} and name not in computes:
            unused.add(name)
    return unused


def _brings(instance: Instance, entity_type: str) -> bool:
    """Whether it outputs such an entity, and does not just pass one on."""
    unit = instance.unit
    gives = _carries(unit.output_ports.values(), entity_type)
    return gives and not _carries(unit.input_ports.values(), entity_type)


def _carries(ports: Iterable[Port], entity_type: str) -> bool:
    bases = (base for port in ports for base in port.entity.__mro__)
    return any(getattr(base, "entity_type", "") == entity_type for base in bases)
