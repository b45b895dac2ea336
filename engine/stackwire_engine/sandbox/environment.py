"""The built-in `sandbox` environment: the graph, with every existing cluster pointed at the sandbox."""

from dataclasses import replace

from stackwire import Graph, Instance
from stackwire._tree import to_tree
from stackwire_engine.events import Listener, Notice, Preparing
from stackwire_engine.place import Place
from stackwire_engine.sandbox import control
from stackwire_engine.sandbox.layout import NODE_IP, Layout


def in_sandbox(graph: Graph, on_event: Listener, *, start: bool) -> Place:
    sandbox = control.up(lambda step: on_event(Preparing(step))) if start else control.Sandbox.find()
    if sandbox is None:
        return Place(graph, sandbox_id="down")
    layout = sandbox.layout
    if start and not layout.has_node:
        on_event(Notice(control.NO_NODE))
    instances = {name: _redirected(instance, layout) for name, instance in graph.instances.items()}
    # Someone else's unit may use the provider's default cluster. That must be the sandbox too.
    variables = {"KUBECONFIG": str(layout.kubeconfig)}
    return Place(replace(graph, instances=instances), layout.id, layout.state_key, variables)


def _redirected(instance: Instance, layout: Layout) -> Instance:
    if instance.unit.unit_type != "k8s.existing-cluster":
        return instance
    args = to_tree(instance.args)
    quirks = {"runs_pods": layout.has_node, "external_service_type": "NodePort", "fallback_api_access": None}
    if layout.has_node:
        quirks |= {"http_port": layout.ports["http"], "https_port": layout.ports["https"]}
    args |= {
        "kubeconfig": layout.kubeconfig,
        "context": None,
        "dns_domain": None,
        "cni": None,
        "routing_apis": None,
        "external_ips": [NODE_IP] if layout.has_node else [],
        "quirks": args["quirks"] | quirks | {"tun_device": {}, "ingress_namespace": None},
    }
    return replace(instance, args=instance.unit.Args.model_validate(args))
