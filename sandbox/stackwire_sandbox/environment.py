"""The built-in `sandbox` environment: rewrites a graph so that it deploys only to the sandbox.

Declarations say how. An entity's `sandbox_source` replaces every source of that entity, a unit's
`sandbox_unit` replaces that unit, and `Args.sandbox_overrides` changes an instance's args.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, partial
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from stackwire import Args, Entity, Graph, Instance, Invalid, SandboxInfo, Unit, Wire
from stackwire.catalogue.definitions import unit_at
from stackwire.contract.unit import Port
from stackwire.contract.wire import map_wires
from stackwire.graph.dag import in_order
from stackwire.graph.model import unresolved_args_of, with_args
from stackwire_engine.reporting.events import Listener, Notice
from stackwire_engine.session.location import StateLocation
from stackwire_engine.tools.sources import ProgressCallback, progress_event
from stackwire_sandbox import control
from stackwire_sandbox.images import CONTROL_PLANE_IMAGE
from stackwire_sandbox.layout import MACHINES_FETCHER, NODE_IP, POD_RANGE
from stackwire_sandbox.machines.mirror import MIRROR_PATH
from stackwire_sandbox.notices import forwarding_notices


def in_sandbox(graph: Graph, on_event: Listener, *, start: bool) -> StateLocation:
    """Return the location of the graph's state in the sandbox. `start` starts the sandbox."""

    def progress(step: Any) -> None:
        on_event(progress_event(step))

    _refuse_real_infrastructure(graph)
    sandbox = control.up(progress) if start else control.Sandbox.unless_down()
    if sandbox is None:
        return StateLocation(graph, sandbox_id="down")
    layout = sandbox.layout
    if start and not layout.has_node:
        on_event(Notice(control.no_node_notice(layout)))
    # A third party's unit may use the provider's default cluster, which must be the sandbox too.
    variables = {"KUBECONFIG": str(layout.kubeconfig)}
    redirect = partial(_redirected, _describe(sandbox, progress if start else None))
    notices = partial(forwarding_notices, layout)
    return StateLocation(graph, layout.id, layout.state_key, variables, redirect, notices)


def _describe(sandbox: control.Sandbox, progress: ProgressCallback | None) -> SandboxInfo:
    """Describe the sandbox. Without `progress`, the command only reads, and installs nothing."""
    layout = sandbox.layout

    @cache
    def machines_socket() -> Path:
        if progress:
            sandbox.allow_machines(progress)
        return layout.machine_server_socket

    @cache
    def control_plane_image() -> str:
        if progress and layout.has_node:
            sandbox.load_control_plane_image(progress)
        return CONTROL_PLANE_IMAGE

    return SandboxInfo(
        kubeconfig=layout.kubeconfig,
        node_address=NODE_IP if layout.has_node else None,
        # Traefik runs on the node, and reaches pods from the address of their bridge.
        ingress_address=str(ip_network(POD_RANGE)[1]),
        ports=layout.ports,
        zones_folder=layout.zones,
        authority=layout.authority,
        mirror=MACHINES_FETCHER + MIRROR_PATH,
        images=layout.images,
        docker_hub_mirror=f"127.0.0.1:{layout.ports['mirror']}" if layout.has_node else None,
        machines_socket=machines_socket,
        control_plane_image=control_plane_image,
    )


def _redirected(sandbox: SandboxInfo, graph: Graph) -> Graph:
    _refuse_real_infrastructure(graph)
    sources = _sources_to_replace(graph)
    unused = _only_used_by(sources, graph)

    def rewired(wire: Wire) -> Wire:
        if wire.instance not in sources or not wire.output:
            return wire
        [port] = sources[wire.instance].output_ports.values()
        if not _carries(
            [graph.instances[wire.instance].unit.output_ports[wire.output]], port.entity
        ):
            raise Invalid(
                f"the sandbox replaces '{wire.instance}' with a substitute "
                f"that has no output `{wire.output}`",
                "Wire that input to another instance in the environment `sandbox`.",
            )
        return Wire(wire.instance, port.name)

    instances = {}
    for name, instance in graph.instances.items():
        if name in sources:
            instances[name] = _substitute_source(sandbox, instance, sources[name])
        elif name not in unused:
            rewired_instance = replace(instance, inputs=map_wires(dict(instance.inputs), rewired))
            instances[name] = _adapted(sandbox, rewired_instance)
    return replace(graph, instances=instances)


def _adapted(sandbox: SandboxInfo, instance: Instance) -> Instance:
    unit = unit_at(instance.unit.sandbox_unit) if instance.unit.sandbox_unit else instance.unit
    return replace(with_args(instance, partial(_sandbox_args, sandbox, unit)), unit=unit)


def _substitute_source(sandbox: SandboxInfo, instance: Instance, unit: type[Unit]) -> Instance:
    """Replace a source, such as a real DNS zone, with an instance of `unit` that has no inputs."""
    overridden = unit.Args.model_construct().sandbox_overrides(sandbox)
    unresolved = unresolved_args_of(instance)
    for name in unit.Args.model_fields.keys() - overridden.keys():
        is_unknown = unresolved and (name,) in unresolved.unknown_paths
        if is_unknown or getattr(instance.args, name, None) is None:
            raise Invalid(
                f"the sandbox replaces '{instance.name}' with a substitute, "
                f"which needs the arg `{name}`",
                f"Give the unit an arg `{name}`, and write the value in the graph file.",
            )
    args = _sandbox_args(sandbox, unit, instance.args)
    return replace(instance, unit=unit, args=args, inputs={}, _unresolved=None)


def _sandbox_args(sandbox: SandboxInfo, unit: type[Unit], args: Args) -> Args:
    """Return `unit`'s args in the sandbox. A substitute takes over the args of the same name."""
    if not isinstance(args, unit.Args):
        shared = {name: value for name, value in args if name in unit.Args.model_fields}
        args = unit.Args.model_construct(None, **shared)
    overrides = args.sandbox_overrides(sandbox)
    return type(args).model_validate(dict(args) | overrides) if overrides else args


def _refuse_real_infrastructure(graph: Graph) -> None:
    """Refuse a source of an entity, such as an SSH server, for which there is no substitute."""
    unused = _only_used_by(_sources_to_replace(graph), graph)
    for name, instance in graph.instances.items():
        for entity in _originated_by(instance.unit) if name not in unused else ():
            required = entity.sandbox_input
            if required and not _carries(instance.unit.input_ports.values(), required):
                raise Invalid(
                    f"'{name}' outputs a real {entity.entity_type}, which the sandbox may not use",
                    "Run `stackwire preview` without --sandbox, or use a unit that creates the "
                    f"{entity.entity_type} from a {required.entity_type}.",
                )


def _sources_to_replace(graph: Graph) -> dict[str, type[Unit]]:
    """Return the substitute unit of each instance that is the source of a substituted entity."""
    return {
        name: unit_at(entity.sandbox_source)
        for name, instance in graph.instances.items()
        for entity in _originated_by(instance.unit)
        if entity.sandbox_source
    }


def _originated_by(unit: type[Unit]) -> list[type[Entity]]:
    """Return the entities, with their bases, that a unit outputs and does not take as an input."""
    bases = (base for port in unit.output_ports.values() for base in port.entity.__mro__)
    declaring = (
        base
        for base in bases
        if vars(base).get("sandbox_source") or vars(base).get("sandbox_input")
    )
    return [entity for entity in declaring if not _carries(unit.input_ports.values(), entity)]


def _carries(ports: Iterable[Port], entity: type[Entity]) -> bool:
    return any(issubclass(port.entity, entity) for port in ports)


def _only_used_by(names: Collection[str], graph: Graph) -> set[str]:
    """Return the instances, such as cloud credentials, whose only dependents are `names`."""
    unused: set[str] = set()
    for name in reversed(in_order(graph.dag)) if names else ():
        dependents = set(graph.dag.successors(name))
        if dependents and dependents <= {*names, *unused} and name not in names:
            unused.add(name)
    return unused
