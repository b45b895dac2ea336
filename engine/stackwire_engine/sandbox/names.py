"""Points a graph's zones and its orders of certificates at the sandbox."""

from dataclasses import replace
from functools import partial
from typing import Any

from stackwire import Args, Graph, Instance, Invalid
from stackwire.catalogue.references import unit_at
from stackwire.graph.model import open_args_of, with_args
from stackwire_engine.sandbox.layout import Layout
from stackwire_engine.sandbox.substitutes import substituted

_ZONE = "stackwire.dns.zone_units:SandboxZoneStep"
_ORDER = "stackwire.acme.certificate:SandboxOrderStep"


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
    pending = open_args_of(instance)
    if not isinstance(name, str) or (pending and ("name",) in pending.holes):
        cause = f"the sandbox stands in for the zone '{instance.name}', and cannot tell its name"
        raise Invalid(cause, "Its unit needs an arg `name` whose value is in the file.")
    return {"name": name, "folder": str(layout.zones)}


def _order_args(layout: Layout, given: Any) -> Args:
    settings = {"hosts": given.hosts, "authority": str(layout.authority)}
    return unit_at(_ORDER).Args.model_validate(settings)
