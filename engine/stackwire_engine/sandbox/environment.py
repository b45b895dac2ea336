"""The built-in `sandbox` environment: the graph, with every existing cluster, compute, zone and
authority pointed at the sandbox.
"""

from dataclasses import replace
from functools import partial
from ipaddress import ip_network

from stackwire import Args, Graph
from stackwire.graph.model import with_args
from stackwire.values.tree import to_tree
from stackwire_engine.reporting.events import Listener, Notice
from stackwire_engine.sandbox import control
from stackwire_engine.sandbox.images import CONTROL_PLANE_IMAGE
from stackwire_engine.sandbox.layout import NODE_IP, POD_RANGE, Layout
from stackwire_engine.sandbox.machines.redirection import (
    computes_in,
    refuse_real_servers,
    with_local_machines,
)
from stackwire_engine.sandbox.names import with_local_names
from stackwire_engine.sandbox.news import relayed
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.tools.source import event_for


def in_sandbox(graph: Graph, on_event: Listener, *, start: bool) -> StateLocation:
    refuse_real_servers(graph)
    sandbox = (
        control.up(lambda step: on_event(event_for(step))) if start else control.Sandbox.find()
    )
    if sandbox is None:
        return StateLocation(graph, sandbox_id="down")
    layout = sandbox.layout
    if start and not layout.has_node:
        on_event(Notice(control.NO_NODE))

    def redirected(plain: Graph) -> Graph:
        refuse_real_servers(plain)
        if start and computes_in(plain):
            sandbox.allow_machines(lambda step: on_event(event_for(step)))
        plain = with_local_names(with_local_machines(plain, layout), layout)
        instances = dict(plain.instances)
        for name, instance in plain.instances.items():
            if instance.unit.unit_type == "k8s.existing-cluster":
                instances[name] = with_args(instance, partial(_in_place_of_its_cluster, layout))
        for name in _hosted_pods(plain):
            instances[name] = with_args(instances[name], _with_local_image)
            if start and layout.has_node:
                sandbox.load_control_plane_image(lambda step: on_event(event_for(step)))
        return replace(plain, instances=instances)

    # Someone else's unit may use the provider's default cluster. That must be the sandbox too.
    variables = {"KUBECONFIG": str(layout.kubeconfig)}
    return StateLocation(
        graph, layout.id, layout.state_key, variables, redirected, partial(relayed, layout)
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
