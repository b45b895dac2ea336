"""What `check` finds in a workload by looking at its wires, and at what the cluster would make of
its args.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast
from zoneinfo import available_timezones

from stackwire import OWN_INSTANCE, Invalid, Remark, Wire, suggest
from stackwire.k8s.args.config_files import foreseen_keys
from stackwire.k8s.args.container import Container, EnvSource, Mount
from stackwire.k8s.args.exposure import MAIN_BACKEND, ServiceSettings
from stackwire.k8s.args.patch_review import hidden_args
from stackwire.k8s.args.places import Foresee, are_apart, foreseen_place, namespace_faults, place_on
from stackwire.k8s.args.ports import (
    PORT_ARGS,
    called_port,
    chosen_port_faults,
    service_port_faults,
)
from stackwire.k8s.args.route_review import route_remarks

if TYPE_CHECKING:
    from stackwire.k8s.workload import WorkloadUnit

AccessModes = Mapping[str, Sequence[str]]
"""Of the wired volumes, by name."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_CRON_FIELDS: dict[str, tuple[int, int, tuple[str, ...]]] = {
    "minute": (0, 59, ()),
    "hour": (0, 23, ()),
    "day of the month": (1, 31, ()),
    "month": (1, 12, _MONTHS),
    "day of the week": (0, 6, _WEEKDAYS),
}
_REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")


def workload_remarks(
    args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs, foresee: Foresee
) -> Iterator[Remark]:
    yield from map(Remark, schedule_faults(args.job.schedule or "@daily", ("job", "schedule")))
    yield from map(Remark, zone_faults(args.job.time_zone, ("job", "time_zone")))
    place = place_on(OWN_INSTANCE, foresee)
    beside = [*inputs.config.values(), *inputs.volumes.values(), *inputs.pull_secrets]
    yield from map(Remark, namespace_faults(place, [*beside, inputs.account], foresee))
    yield from map(Remark, service_port_faults(OWN_INSTANCE, foresee))
    if args.route:
        services = {MAIN_BACKEND: OWN_INSTANCE}
        yield from route_remarks(args.route, inputs, services, foresee, ("route",))
    modes = {
        name: known
        for name, wire in cast(dict[str, Wire], inputs.volumes).items()
        if isinstance(known := (foresee(wire) or {}).get("access_modes"), list)
    }
    yield from map(Remark, writer_faults(args, modes))
    containers: dict[tuple[str, ...], Container] = {(): args}
    containers |= {("containers", name): each for name, each in args.containers.items()}
    containers |= {("init_containers", name): each for name, each in args.init_containers.items()}
    for at in hidden_args(
        args.model_dump(exclude_defaults=True, warnings=False) if args.patch else {}
    ):
        fault = Invalid("`patch` sets this too, and wins", "Keep it in one of the two.", at)
        yield Remark(fault, is_warning=True)
    for at, container in containers.items():
        yield from map(Remark, _key_faults(container, inputs, foresee, at))
        yield from map(Remark, _service_faults(container, inputs, foresee, at))
        early = _early_references(container, variable_order(container, args, inputs), at)
        yield from (Remark(fault, is_warning=True) for fault in early)
    if not (args.patch or inputs.existing):  # Either may read what the args do not show.
        unread = _unread_wires(args, inputs, containers.values())
        yield from (Remark(fault, is_warning=True) for fault in unread)


def foreseen_workload(args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs) -> dict[str, Any]:
    """Return what the file tells of the workload and its inline service."""
    if inputs.existing:
        return {"beside": inputs.existing}
    sidecars = (container for container in args.init_containers.values() if container.sidecar)
    lasting = args, *args.containers.values(), *sidecars
    ports = {key: port for container in lasting for key, port in container.port_map.items()}
    return {
        **foreseen_place(args, inputs),
        **{name: getattr(args, name) for name in PORT_ARGS},
        "container_ports": ports,
        "service": args.service or (args.route and ServiceSettings()),
    }


def needs_recreate(args: WorkloadUnit.Args, modes: AccessModes) -> bool:
    """Whether a Deployment's old pod must end before the new pod can have its volumes."""
    is_single = not _scaling_arg(args)
    return args.kind == "Deployment" and is_single and bool(_exclusive_mounts(args, modes))


def writer_faults(args: WorkloadUnit.Args, modes: AccessModes) -> Iterator[Invalid]:
    """Yield a fault for each ReadWriteOnce volume that several of the pods would write to."""
    rollout = args.rollout
    scaling = _scaling_arg(args)
    # With that pace, a Deployment of one pod starts the new pod beside the old pod.
    is_paced = args.kind == "Deployment" and rollout.max_unavailable is not None
    if is_paced and not (scaling or matches_running_pods(args)):
        scaling = "rollout"
    if not scaling or rollout.strategy == "RollingUpdate" or rollout.max_surge is not None:
        return
    for name in dict.fromkeys(
        mount.source
        for mount in _exclusive_mounts(args, modes)
        if not mount.read_only or "ReadWriteOncePod" in modes[mount.source]
    ):
        yield Invalid(
            f"several pods would share the volume '{name}', which is {modes[name][0]}",
            "Run one pod, mount the volume with `read_only: true`, use a ReadWriteMany volume, or "
            "give each pod its own with a StatefulSet's `claims`. If the pods can share the files "
            "and a node, set `rollout: {strategy: RollingUpdate}`.",
            (scaling,),
        )


def _scaling_arg(args: WorkloadUnit.Args) -> str | None:
    """Return the arg by which the workload can have more than one pod."""
    if args.autoscale and args.autoscale.max > 1:
        return "autoscale"
    if args.scaled_elsewhere:
        return "scaled_elsewhere"
    return "replicas" if isinstance(args.replicas, int) and args.replicas > 1 else None


def _exclusive_mounts(args: WorkloadUnit.Args, modes: AccessModes) -> list[Mount]:
    """Return the mounts of the volumes that only one node or one pod can have."""
    containers = args, *args.containers.values(), *args.init_containers.values()
    return [
        mount
        for container in containers
        for mount in container.mounts.values()
        if mount.source in modes
        and "ReadWriteMany" not in modes[mount.source]
        and not (mount.read_only and "ReadOnlyMany" in modes[mount.source])
    ]


def schedule_faults(schedule: str, at: tuple[str, ...]) -> Iterator[Invalid]:
    parts = [] if schedule.startswith("@") else schedule.split()
    for text, (field, (lowest, highest, names)) in zip(parts, _CRON_FIELDS.items(), strict=False):
        numbers = {str(each): each for each in range(lowest, highest + 1)}
        numbers |= {name: lowest + index for index, name in enumerate(names)}
        if not all(_is_cron_range(each, numbers) for each in text.lower().split(",") if each):
            remedy = (
                f"Write a number from {lowest} to {highest}, a range, a list or *, "
                "each with an optional /step."
            )
            yield Invalid(f"{text!r} is no {field}", remedy, at)


def _is_cron_range(text: str, numbers: dict[str, int]) -> bool:
    span, slash, step = text.partition("/")
    if slash and not (step.isdecimal() and step.strip("0")):
        return False
    ends = [numbers.get(end.lstrip("0") or "0", -1) if end else -1 for end in span.split("-")]
    return span in ("*", "?") or (len(ends) <= 2 and 0 <= ends[0] <= ends[-1])


def zone_faults(zone: str | None, at: tuple[str, ...]) -> Iterator[Invalid]:
    # A machine with no time zones of its own leaves the question to the cluster.
    if zone and (zones := available_timezones()) and zone not in zones:
        yield Invalid(f"there is no time zone {zone!r}", suggest(zone, zones), at)


def _key_faults(
    container: Container, inputs: WorkloadUnit.Inputs, foresee: Foresee, at: tuple[str, ...]
) -> Iterator[Invalid]:
    wires = cast(dict[str, Wire], inputs.config)
    for variable, source in container.env.items():
        if isinstance(source, EnvSource) and source.config and not source.optional:
            key = source.key or variable
            keys = foreseen_keys(foresee(wires[source.config]) or {})
            if keys is not None and key not in keys:
                yield Invalid(
                    f"'{source.config}' has no key {key!r}",
                    suggest(key, keys),
                    (*at, "env", variable),
                )


def _service_faults(
    container: Container, inputs: WorkloadUnit.Inputs, foresee: Foresee, at: tuple[str, ...]
) -> Iterator[Invalid]:
    cluster = place_on(OWN_INSTANCE, foresee).cluster
    for variable, source in container.env.items():
        if isinstance(source, EnvSource) and source.service:
            wire = inputs.services[source.service]
            place = (*at, "env", variable)
            yield from chosen_port_faults(called_port, wire, source.port, foresee, place)
            if are_apart(cluster, place_on(wire, foresee).cluster, foresee):
                cause = f"the service {source.service} is in another cluster"
                yield Invalid(cause, "Wire one of its `endpoints` instead.", place)


def _unread_wires(
    args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs, containers: Iterable[Container]
) -> Iterator[Invalid]:
    """Yield a fault for each config map, secret or volume that is wired, and reaches no pod."""
    read = {files.config for each in args.volumes.values() for files in (each, *each.projected)}
    for container in containers:
        read |= {each.source for each in container.mounts.values()}
        read |= {each.config for each in container.env_sources}
        read |= {each.config for each in container.env.values() if isinstance(each, EnvSource)}
    for name in (*inputs.config, *inputs.volumes):
        if name not in read:
            ways = "`env`, `env_from` or `mounts`" if name in inputs.config else "`mounts`"
            yield Invalid(f"'{name}' is wired, and no container reads it", f"Name it in {ways}.")


def matches_running_pods(args: WorkloadUnit.Args) -> bool:
    """Whether the args describe an exact pod template, as those of an imported workload do."""
    return bool(args.selector or not args.job.label_pods) and not args.hardened


def variable_order(
    container: Container, args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs
) -> list[str]:
    """Return the container's variables, each after those that its value refers to.

    The written order stays where another would run a Job again, or restart someone else's pods.
    """
    if args.kind == "Job" or inputs.existing or matches_running_pods(args):
        return list(container.env)
    reads = {
        variable: [name for name in _REFERENCE.findall(value) if name in container.env]
        for variable, value in container.env.items()
        if isinstance(value, str)
    }
    waiting = list(container.env)
    ordered: dict[str, None] = {}
    while waiting:
        ready = (
            variable
            for variable in waiting
            if all(name in ordered or name == variable for name in reads.get(variable, ()))
        )
        first = next(ready, waiting[0])
        waiting.remove(first)
        ordered[first] = None
    return list(ordered)


def _early_references(
    container: Container, names: list[str], at: tuple[str, ...]
) -> Iterator[Invalid]:
    """Yield a fault for each reference to a later variable.

    Kubernetes fills in only the variables that come before, and leaves the others as they are
    written.
    """
    for position, variable in enumerate(names):
        value = container.env[variable]
        for name in _REFERENCE.findall(value) if isinstance(value, str) else ():
            if name in names[position + 1 :]:
                cause = f"$({name}) stays as it is written, since {name} comes later"
                yield Invalid(cause, f"Move {name} above {variable}.", (*at, "env", variable))
