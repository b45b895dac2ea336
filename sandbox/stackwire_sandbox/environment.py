"""The built-in `sandbox` environment: the graph, with every existing cluster, compute, zone and"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from ipaddress import ip_network
from typing import Any

from stackwire import Args, Graph, Instance, Invalid, Wire
from stackwire.catalogue.definitions import unit_at
from stackwire.contract.unit import Port
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import in_order
from stackwire.graph.model import unresolved_args_of, with_args
from stackwire.values.tree import to_tree
from stackwire_engine.reporting.events import Listener, Notice
from stackwire_engine.session.location import StateLocation
from stackwire_engine.tools.sources import progress_event
from stackwire_sandbox import control
from stackwire_sandbox.images import CONTROL_PLANE_IMAGE
from stackwire_sandbox.layout import MACHINES_FETCHER, NODE_IP, POD_RANGE, Layout
from stackwire_sandbox.machines.mirror import MIRROR_PATH
from stackwire_sandbox.notices import forwarding_notices

# MERGED stackwire_engine.sandbox.substitutes: Puts a unit of the sandbox's own in the place of each instance that brings a kind of entity.


def bringers_of(entity_type: str, graph: Graph) -> list[str]:
    """Return the names of the instances that output such an entity, and do not just pass one on."""
    return [
        name
        for name, each in graph.instances.items()
        if carries(each.unit.output_ports.values(), entity_type)
        and not carries(each.unit.input_ports.values(), entity_type)
    ]


def carries(ports: Iterable[Port], entity_type: str) -> bool:
    bases = (base for port in ports for base in port.entity.__mro__)
    return any(getattr(base, "entity_type", "") == entity_type for base in bases)


def substituted(
    graph: Graph, entity_type: str, location: str, args_for: Callable[[Instance], dict[str, object]]
) -> Graph:
    """Return the graph with the unit at `location` for each bringer, and without what only those
    needed.
    """
    if not (replaced := bringers_of(entity_type, graph)):
        return graph
    unit = unit_at(location)
    [output] = unit.output_ports

    def rewired(wire: Wire) -> Wire:
        if wire.instance not in replaced or not wire.output:
            return wire
        if not carries(
            [graph.instances[wire.instance].unit.output_ports[wire.output]], entity_type
        ):
            cause = f"the sandbox stands in for '{wire.instance}', and has no `{wire.output}`"
            raise Invalid(cause, "Wire something else in the environment `sandbox`.")
        return Wire(wire.instance, output)

    unused = only_needed_by(replaced, graph)
    instances = {}
    for name, instance in graph.instances.items():
        if name in replaced:
            args = unit.Args.model_validate(args_for(instance))
            instances[name] = replace(instance, unit=unit, args=args, inputs={}, _unresolved=None)
        elif name not in unused:
            instances[name] = replace(instance, inputs=map_wires(dict(instance.inputs), rewired))
    return replace(graph, instances=instances)


def only_needed_by(names: list[str], graph: Graph) -> set[str]:
    """Return the instances, such as a login or a network, that nothing but these reads."""
    unused: set[str] = set()
    for name in reversed(in_order(graph.dag)):
        readers = set(graph.dag.successors(name))
        if readers and readers <= {*names, *unused} and name not in names:
            unused.add(name)
    return unused


# MERGED stackwire_engine.sandbox.machines.redirection: Points a graph's computes at the sandbox's machines, and refuses any other server.


_COMPUTE = "compute.source"
_SERVER = "ssh.server"
_STAND_IN = "stackwire.compute.sandbox:SandboxComputeStep"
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
        "socket": str(layout.machine_server_socket),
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


# MERGED stackwire_engine.sandbox.names: Points a graph's zones and its orders of certificates at the sandbox.


_ZONE = "stackwire.dns.providers:SandboxZoneStep"
_ORDER = "stackwire.acme:SandboxOrderStep"


def with_local_names(graph: Graph, layout: Layout) -> Graph:
    graph = substituted(graph, "dns.zone", _ZONE, partial(_zone_args, layout))
    instances = dict(graph.instances)
    for name, instance in graph.instances.items():
        if instance.unit.unit_type == "acme.certificate.order":
            local = with_args(instance, partial(_order_args, layout))
            instances[name] = replace(local, unit=unit_at(_ORDER))
    return replace(graph, instances=instances)


def _zone_args(layout: Layout, instance: Instance) -> dict[str, object]:
    name = getattr(instance.args, "name", None)
    pending = unresolved_args_of(instance)
    if not isinstance(name, str) or (pending and ("name",) in pending.unknown_paths):
        cause = f"the sandbox stands in for the zone '{instance.name}', and cannot tell its name"
        raise Invalid(cause, "Its unit needs an arg `name` whose value is in the file.")
    return {"name": name, "folder": str(layout.zones)}


def _order_args(layout: Layout, given: Any) -> Args:
    settings = {"hosts": given.hosts, "authority": str(layout.authority)}
    return unit_at(_ORDER).Args.model_validate(settings)


# MERGED stackwire_engine.sandbox.environment: The built-in `sandbox` environment: the graph, with every existing cluster, compute, zone and
# MERGED authority pointed at the sandbox.


def in_sandbox(graph: Graph, on_event: Listener, *, start: bool) -> StateLocation:
    refuse_real_servers(graph)
    sandbox = (
        control.up(lambda step: on_event(progress_event(step))) if start else control.Sandbox.find()
    )
    if sandbox is None:
        return StateLocation(graph, sandbox_id="down")
    layout = sandbox.layout
    if start and not layout.has_node:
        on_event(Notice(control.NO_NODE))

    def redirected(plain: Graph) -> Graph:
        refuse_real_servers(plain)
        if start and computes_in(plain):
            sandbox.allow_machines(lambda step: on_event(progress_event(step)))
        plain = with_local_names(with_local_machines(plain, layout), layout)
        instances = dict(plain.instances)
        for name, instance in plain.instances.items():
            if instance.unit.unit_type == "k8s.existing-cluster":
                instances[name] = with_args(instance, partial(_in_place_of_its_cluster, layout))
        for name in _hosted_pods(plain):
            instances[name] = with_args(instances[name], _with_local_image)
            if start and layout.has_node:
                sandbox.load_control_plane_image(lambda step: on_event(progress_event(step)))
        return replace(plain, instances=instances)

    # Someone else's unit may use the provider's default cluster. That must be the sandbox too.
    variables = {"KUBECONFIG": str(layout.kubeconfig)}
    return StateLocation(
        graph,
        layout.id,
        layout.state_key,
        variables,
        redirected,
        partial(forwarding_notices, layout),
    )


def _hosted_pods(graph: Graph) -> list[str]:
    keys = (
        name
        for name, each in graph.instances.items()
        if each.unit.unit_type == "k8s.hosted-cluster.keys"
    )
    pods = (
        f"{name.rpartition('/')[0]}/{pod}" for name in keys for pod in ("etcd", "control-plane")
    )
    return [name for name in pods if name in graph.instances]


def _with_local_image(given: Args) -> Args:
    args = to_tree(given)
    for container in (args, *args["containers"].values()):
        container["image"] = CONTROL_PLANE_IMAGE
    return type(given).model_validate(args)


def _in_place_of_its_cluster(layout: Layout, given: Args) -> Args:
    args = to_tree(given)
    quirks = {
        "runs_pods": layout.has_node,
        "external_service_type": "NodePort",
        "fallback_api_access": None,
        # The sandbox's Traefik runs on the node, and reaches pods from their bridge's address.
        "ingress_ranges": [f"{ip_network(POD_RANGE)[1]}/32"],
    }
    if layout.has_node:
        quirks |= {"http_port": layout.ports["http"], "https_port": layout.ports["https"]}
    quirks["inside_proxy"] = (
        f"http://127.0.0.1:{layout.ports['proxy']}" if layout.has_node else None
    )
    args |= {
        "kubeconfig": layout.kubeconfig,
        "context": None,
        "dns_domain": None,
        "cni": None,
        "routing_apis": None,
        "external_ips": [NODE_IP] if layout.has_node else [],
        "quirks": args["quirks"] | quirks | {"tun_device": {}, "ingress_namespace": None},
    }
    return type(given).model_validate(args)
