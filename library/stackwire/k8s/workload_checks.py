"""The offline checks of a workload, beyond the types of its args.

`workload_errors` checks the args against each other and the names of the wires. `workload_remarks`
also looks at the wired instances, and warns about args that have no effect.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast
from zoneinfo import available_timezones

from stackwire import OWN_INSTANCE, Invalid, Remark, Wire, suggest
from stackwire.k8s.args.container import Container, EnvSource, Mount
from stackwire.k8s.args.exposure import (
    MAIN_BACKEND,
    PORT_ARGS,
    RouteInputs,
    ServiceSettings,
    env_port_number,
    port_reference_errors,
    route_errors,
    service_port_errors,
)
from stackwire.k8s.args.locations import (
    Foresee,
    are_different_clusters,
    location_fields,
    location_of_wire,
    namespace_errors,
)
from stackwire.k8s.args.workload import WorkloadArgs, WorkloadInputs
from stackwire.k8s.routes import route_remarks
from stackwire.k8s.storage import foreseen_keys
from stackwire.kit import object_name_faults, placement_faults

ArgPath = tuple[str, ...]
Fields = Mapping[str, Any]
AccessModes = Mapping[str, Sequence[str]]
"""The access modes of a workload's wired volumes, by volume name."""
_SCALABLE_KINDS = ("Deployment", "StatefulSet")
_LONG_RUNNING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_JOB_KINDS = ("Job", "CronJob")
_KINDS_BY_ARG: dict[ArgPath, tuple[str, ...]] = {
    ("replicas",): _SCALABLE_KINDS,
    ("autoscale",): _SCALABLE_KINDS,
    ("scaled_elsewhere",): _SCALABLE_KINDS,
    ("disruption_budget",): _SCALABLE_KINDS,
    ("rollout",): _LONG_RUNNING_KINDS,
    ("rollout", "deadline"): ("Deployment",),
    ("rollout", "max_surge"): ("Deployment", "DaemonSet"),
    ("rollout", "partition"): ("StatefulSet",),
    ("claims",): ("StatefulSet",),
    ("claim_retention",): ("StatefulSet",),
    ("pod_management",): ("StatefulSet",),
    ("headless_service",): ("StatefulSet",),
    ("job",): _JOB_KINDS,
    ("job", "schedule"): ("CronJob",),
    ("job", "time_zone"): ("CronJob",),
    ("job", "concurrency"): ("CronJob",),
    ("job", "starting_deadline"): ("CronJob",),
    ("job", "keep_succeeded"): ("CronJob",),
    ("job", "keep_failed"): ("CronJob",),
    ("job", "labels"): ("CronJob",),
    ("job", "annotations"): ("CronJob",),
}
_FIXED_WHEN_PATCHING = (
    "kind",
    "name",
    "namespace",
    "selector",
    "claims",
    "claim_retention",
    "pod_management",
    "headless_service",
    "job",
)
# Each of these maps a field's path in the manifest to the path of the arg that sets the field.
_WORKLOAD_FIELD_ARGS = {
    "replicas": "replicas",
    "volumeClaimTemplates": "claims",
    "podManagementPolicy": "pod_management",
    "strategy.type": "rollout.strategy",
    "updateStrategy.type": "rollout.strategy",
    "schedule": "job.schedule",
}
_POD_FIELD_ARGS = {
    "tolerations": "scheduling.tolerations",
    "topologySpreadConstraints": "scheduling.spread",
    "priorityClassName": "scheduling.priority_class",
    "serviceAccountName": "account_name",
    "terminationGracePeriodSeconds": "termination_grace",
    "securityContext.runAsUser": "pod_security.user",
    "securityContext.fsGroup": "pod_security.fs_group",
    "volumes": "volumes",
    "initContainers": "init_containers",
    "containers": "image",
}
_CONTAINER_FIELD_ARGS = {
    "image": "image",
    "imagePullPolicy": "pull_policy",
    "command": "command",
    "args": "args",
    "workingDir": "working_dir",
    "env": "env",
    "envFrom": "env_from",
    "ports": "ports",
    "volumeMounts": "mounts",
    "securityContext.runAsUser": "security.user",
    **{
        f"resources.{bound}.{amount}": f"resources.{bound}.{amount}"
        for bound in ("requests", "limits")
        for amount in ("cpu", "memory")
    },
}
_MERGED_BY_NAME = ("env", "ports", "volumeMounts", "volumes", "containers", "initContainers")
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


def workload_errors(
    instance_id: str, args: WorkloadArgs, inputs: WorkloadInputs
) -> Iterator[Invalid]:
    if inputs.existing:
        for name in _FIXED_WHEN_PATCHING:
            if _is_set(args, (name,)):
                yield Invalid(
                    f"`{name}` cannot be changed on an existing workload",
                    f"Remove `{name}`, or unwire `existing`.",
                    (name,),
                )
    else:
        yield from placement_faults(args, inputs)
        yield from object_name_faults(args.kind, instance_id, args.name)
        yield from _kind_errors(args)
    if args.autoscale and args.replicas is not None:
        yield Invalid(
            "`replicas` cannot be set together with `autoscale`, which decides the number of pods",
            "Set `autoscale.min` instead.",
            ("replicas",),
        )
    if args.scaled_elsewhere and (args.autoscale or args.replicas is not None):
        remedy = "Remove `scaled_elsewhere`, or remove `replicas` and `autoscale`."
        yield Invalid(
            "`scaled_elsewhere` cannot be set together with `replicas` or `autoscale`",
            remedy,
            ("scaled_elsewhere",),
        )
    if args.account_name and inputs.account:
        yield Invalid(
            "a service account is both wired and named in `account_name`",
            "Remove `account_name`, or unwire `account`.",
            ("account_name",),
        )
    yield from _container_errors(args.container_name or args.name or instance_id, args, inputs)
    if args.service is not None or args.route is not None:
        yield from object_name_faults(
            "Service", instance_id, (args.service and args.service.name) or args.name
        )
    if args.route is not None:
        yield from (
            Invalid(error.cause, error.remedy, ("route", *error.at))
            for error in route_errors(args.route, inputs, set())
        )
    elif any(getattr(inputs, port) for port in RouteInputs.model_fields):
        yield Invalid(
            "inputs for a route are wired, but the workload has no `route` arg",
            "Add `route: {hosts: [...]}` to the args, or unwire those inputs.",
        )


def args_overridden_by_patch(args: Fields) -> Iterator[ArgPath]:
    """Yield the path of each workload arg that has no effect because `patch` sets the same field.

    `args` holds the workload's args as plain data.
    """
    spec = _value_at(args, "patch.spec")
    pod = _value_at(spec, "template.spec") or _value_at(spec, "jobTemplate.spec.template.spec")
    yield from _overridden_args(spec, args, _WORKLOAD_FIELD_ARGS)
    yield from _overridden_args(pod, args, _POD_FIELD_ARGS)
    for field, arg in (("containers", "containers"), ("initContainers", "init_containers")):
        for patch in _named_items(_value_at(pod, field)):
            if container_args := args.get(arg, {}).get(patch["name"]):
                yield from (
                    (arg, patch["name"], *path)
                    for path in _overridden_container_args(patch, container_args)
                )
            elif field == "containers" and _may_patch_main_container(patch, args):
                yield from _overridden_container_args(patch, args)


def workload_remarks(
    args: WorkloadArgs, inputs: WorkloadInputs, foresee: Foresee
) -> Iterator[Remark]:
    yield from map(Remark, schedule_errors(args.job.schedule or "@daily", ("job", "schedule")))
    yield from map(Remark, time_zone_errors(args.job.time_zone, ("job", "time_zone")))
    place = location_of_wire(OWN_INSTANCE, foresee)
    same_namespace = [*inputs.config.values(), *inputs.volumes.values(), *inputs.pull_secrets]
    yield from map(Remark, namespace_errors(place, [*same_namespace, inputs.account], foresee))
    yield from map(Remark, service_port_errors(OWN_INSTANCE, foresee))
    if args.route:
        services = {MAIN_BACKEND: OWN_INSTANCE}
        yield from route_remarks(args.route, inputs, services, foresee, ("route",))
    modes = {
        name: known
        for name, wire in cast(dict[str, Wire], inputs.volumes).items()
        if isinstance(known := (foresee(wire) or {}).get("access_modes"), list)
    }
    yield from map(Remark, shared_volume_errors(args, modes))
    containers: dict[tuple[str, ...], Container] = {(): args}
    containers |= {("containers", name): extra for name, extra in args.containers.items()}
    containers |= {("init_containers", name): extra for name, extra in args.init_containers.items()}
    for at in args_overridden_by_patch(
        args.model_dump(exclude_defaults=True, warnings=False) if args.patch else {}
    ):
        error = Invalid(
            "this arg has no effect, because `patch` overrides it",
            "Set the value in either the arg or `patch`.",
            at,
        )
        yield Remark(error, is_warning=True)
    for at, container in containers.items():
        yield from map(Remark, _env_key_errors(container, inputs, foresee, at))
        yield from map(Remark, _env_service_errors(container, inputs, foresee, at))
        forward = _forward_references(container, variable_order(container, args, inputs), at)
        yield from (Remark(error, is_warning=True) for error in forward)
    if not (args.patch or inputs.existing):  # Either may use wires that the args do not show.
        unused = _unused_wires(args, inputs, containers.values())
        yield from (Remark(error, is_warning=True) for error in unused)


def foreseen_workload(args: WorkloadArgs, inputs: WorkloadInputs) -> dict[str, Any]:
    """Return the location and ports of a workload and its inline Service, as known from the graph
    file.
    """
    if inputs.existing:
        return {"beside": inputs.existing}
    sidecars = (container for container in args.init_containers.values() if container.sidecar)
    long_running = args, *args.containers.values(), *sidecars
    ports = {key: port for container in long_running for key, port in container.port_map.items()}
    return {
        **location_fields(args, inputs),
        **{name: getattr(args, name) for name in PORT_ARGS},
        "container_ports": ports,
        "service": args.service or (args.route and ServiceSettings()),
    }


def needs_recreate(args: WorkloadArgs, modes: AccessModes) -> bool:
    """Return whether a single-pod Deployment must stop its old pod before the new pod can mount its
    volumes.
    """
    is_single = not _scaling_arg(args)
    return args.kind == "Deployment" and is_single and bool(_exclusive_mounts(args, modes))


def shared_volume_errors(args: WorkloadArgs, modes: AccessModes) -> Iterator[Invalid]:
    """Yield an error for each ReadWriteOnce volume that several of the workload's pods would write
    to.
    """
    rollout = args.rollout
    scaling = _scaling_arg(args)
    # `max_unavailable` implies RollingUpdate, which starts the new pod while the old pod runs.
    is_rolling = args.kind == "Deployment" and rollout.max_unavailable is not None
    if is_rolling and not (scaling or has_exact_pod_template(args)):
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


def schedule_errors(schedule: str, at: tuple[str, ...]) -> Iterator[Invalid]:
    parts = [] if schedule.startswith("@") else schedule.split()
    for text, (field, (lowest, highest, names)) in zip(parts, _CRON_FIELDS.items(), strict=False):
        numbers = {str(number): number for number in range(lowest, highest + 1)}
        numbers |= {name: lowest + index for index, name in enumerate(names)}
        if not all(_is_cron_range(item, numbers) for item in text.lower().split(",") if item):
            remedy = (
                f"Write a number from {lowest} to {highest}, a range, a list or *, "
                "each with an optional /step."
            )
            yield Invalid(f"{text!r} is not a valid {field} in a cron schedule", remedy, at)


def time_zone_errors(zone: str | None, at: tuple[str, ...]) -> Iterator[Invalid]:
    # If this machine has no time zone database, the cluster validates the name.
    if zone and (zones := available_timezones()) and zone not in zones:
        yield Invalid(f"there is no time zone {zone!r}", suggest(zone, zones), at)


def has_exact_pod_template(args: WorkloadArgs) -> bool:
    """Return whether the args describe an exact pod template, as an imported workload's args do."""
    return bool(args.selector or not args.job.label_pods) and not args.hardened


def variable_order(container: Container, args: WorkloadArgs, inputs: WorkloadInputs) -> list[str]:
    """Return the names of a container's environment variables, each after the variables that it
    refers to with `$(NAME)`.

    The written order is kept where reordering would rerun a Job, or restart the pods of an existing
    or imported workload.
    """
    if args.kind == "Job" or inputs.existing or has_exact_pod_template(args):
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


def _is_set(args: WorkloadArgs, path: ArgPath) -> bool:
    owner = getattr(args, path[0]) if len(path) > 1 else args
    return bool(getattr(owner, path[-1]) != type(owner).model_fields[path[-1]].default)


def _kind_errors(args: WorkloadArgs) -> Iterator[Invalid]:
    for path, kinds in _KINDS_BY_ARG.items():
        if (
            args.kind not in kinds
            and args.kind in _KINDS_BY_ARG.get(path[:-1], (args.kind,))
            and _is_set(args, path)
        ):
            yield Invalid(
                f"`{'.'.join(path)}` is for a {' or a '.join(kinds)}, not a {args.kind}",
                "Remove the arg, or change `kind`.",
                path,
            )
    if args.kind == "CronJob" and not args.job.schedule:
        yield Invalid(
            "a CronJob needs a schedule", "Add `job: {schedule: '0 3 * * *'}`.", ("kind",)
        )
    if args.selector and not args.job.label_pods:
        yield Invalid(
            "`selector` has no effect on the pods when `job.label_pods` is false",
            "Move the labels to `pod_labels`.",
            ("selector",),
        )
    rollout = args.rollout
    if rollout.strategy == ("OnDelete" if args.kind == "Deployment" else "Recreate"):
        yield Invalid(
            f"a {args.kind} does not support the strategy {rollout.strategy}",
            "Use RollingUpdate.",
            ("rollout", "strategy"),
        )
    is_rolling = any(
        limit is not None
        for limit in (rollout.max_surge, rollout.max_unavailable, rollout.partition)
    )
    if is_rolling and rollout.strategy not in (None, "RollingUpdate"):
        yield Invalid(
            "`max_surge`, `max_unavailable` and `partition` apply only to the strategy "
            "RollingUpdate",
            "Remove them, or use RollingUpdate.",
            ("rollout", "strategy"),
        )
    for name in args.headless_service.ports:
        if not any(name in container.port_map for container in (args, *args.containers.values())):
            yield Invalid(
                f"no container has a port named '{name}'",
                "Add the port to a container's `ports`.",
                ("headless_service",),
            )


def _volume_errors(
    args: WorkloadArgs, inputs: WorkloadInputs, sources: list[str]
) -> Iterator[Invalid]:
    for name, volume in args.volumes.items():
        for files in (volume, *volume.projected):
            if files.config and files.config not in inputs.config:
                cause = f"no ConfigMap or Secret named '{files.config}' is wired"
                yield Invalid(cause, "Wire it to the input `config`.", ("volumes", name))
    for name in args.volume_order:
        if name not in sources:
            yield Invalid(f"there is no volume '{name}'", suggest(name, sources), ("volume_order",))


def _container_errors(main: str, args: WorkloadArgs, inputs: WorkloadInputs) -> Iterator[Invalid]:
    containers: list[tuple[ArgPath, str, Container]] = [((), main, args)]
    containers += [(("containers", name), name, extra) for name, extra in args.containers.items()]
    containers += [
        (("init_containers", name), name, extra) for name, extra in args.init_containers.items()
    ]
    # A volume may have the same name as the ConfigMap or Secret that it selects files from.
    shadowed = {name for name, volume in args.volumes.items() if volume.config == name}
    sources = [*inputs.config.keys() - shadowed, *inputs.volumes, *args.volumes, *args.claims]
    yield from _volume_errors(args, inputs, sources)
    for name in {name for name in sources if sources.count(name) > 1}:
        yield Invalid(
            f"two mountable sources (wired inputs, `volumes` or `claims`) are named '{name}'",
            "Rename one of them.",
        )
    others = [name for at, name, _ in containers if at]
    for name in inputs.images.keys() - others:
        cause = (
            f"the input `images` has an image for '{name}', which is not an additional container"
        )
        yield Invalid(
            cause, "Write `images: {CONTAINER: INSTANCE}`. The main container's input is `image`."
        )
    seen: set[str] = set()
    for at, name, container in containers:
        for taken in seen & {f"container {name}", *(f"port {key}" for key in container.port_map)}:
            field = ("ports",) if taken.startswith("port") else ()
            yield Invalid(
                f"there already is a {taken} in the pod", "Choose another name.", (*at, *field)
            )
        seen |= {f"container {name}", *(f"port {key}" for key in container.port_map)}
        is_wired = name in inputs.images if at else bool(inputs.image)
        if container.image is None and not (is_wired or inputs.existing):
            remedy = "Add `image:` with a value, or wire an `image.build`."
            yield Invalid("'image' is required", remedy, (*at, "image"))
        elif container.image is not None and is_wired:
            cause = "the container has both an `image` arg and a wired image"
            yield Invalid(cause, "Remove the arg or the wire.", (*at, "image"))
        for folder, mount in container.mounts.items():
            if mount.copy_from and mount.source in inputs.config:
                cause = f"`copy_from` cannot write to the ConfigMap or Secret '{mount.source}'"
                yield Invalid(cause, "Mount a volume instead.", (*at, "mounts", folder))
            elif mount.copy_from and container.image is None and not is_wired:
                cause = "`copy_from` needs the container's image"
                yield Invalid(cause, "Set `image`.", (*at, "mounts", folder))
        references: list[tuple[ArgPath, str, list[str], str]] = [
            (("mounts", path), source, sources, "config` or `volumes")
            for path, mount in container.mounts.items()
            for source in mount.sources
        ]
        references += [
            (("env_from",), source.config, list(inputs.config), "config")
            for source in container.env_sources
        ]
        for variable, value in container.env.items():
            if isinstance(value, EnvSource) and not (value.field or value.resource):
                named = {
                    "connections": value.connection,
                    "config": value.config,
                    "services": value.service,
                    "endpoints": value.endpoint,
                }
                port = next((input_name for input_name in named if named[input_name]), "endpoints")
                wanted = named[port] or ""
                references.append((("env", variable), wanted, list(getattr(inputs, port)), port))
        for path, wanted, known, port in references:
            if wanted not in known:
                hint = suggest(wanted, known)
                remedy = hint if hint.startswith("Did") else f"Wire it to the input `{port}`."
                yield Invalid(
                    f"the container refers to '{wanted}', but nothing of that name is wired or "
                    "declared",
                    remedy,
                    (*at, *path),
                )


def _may_patch_main_container(patch: Fields, args: Fields) -> bool:
    """Return whether a container patch may be meant for the workload's main container.

    The main container may be named after the instance's id, which is unknown here. A patch with an
    image is then assumed to add a container.
    """
    name = args.get("container_name") or args.get("name")
    return bool(patch["name"] == name) if name else "image" not in patch


def _overridden_container_args(patch: Fields, args: Fields) -> Iterator[ArgPath]:
    yield from _overridden_args(patch, args, _CONTAINER_FIELD_ARGS)
    for variable in () if _replaces("env", patch.get("env")) else _named_items(patch.get("env")):
        if "value" in variable and args.get("env", {}).get(variable["name"]):
            yield "env", variable["name"]


def _overridden_args(patch: Any, args: Fields, setters: Mapping[str, str]) -> Iterator[ArgPath]:
    for field, arg in setters.items():
        if _replaces(field, _value_at(patch, field)) and _value_at(args, arg) is not None:
            yield tuple(arg.split("."))


def _replaces(field: str, value: Any) -> bool:
    if field in _MERGED_BY_NAME and isinstance(value, list):
        return {"$patch": "replace"} in value
    return value is not None


def _named_items(items: Any) -> list[Fields]:
    listed = items if isinstance(items, list) else []
    return [item for item in listed if isinstance(item, dict) and isinstance(item.get("name"), str)]


def _value_at(tree: Any, path: str) -> Any:
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def _scaling_arg(args: WorkloadArgs) -> str | None:
    """Return the name of the arg that lets the workload have more than one pod, if any."""
    if args.autoscale and args.autoscale.max > 1:
        return "autoscale"
    if args.scaled_elsewhere:
        return "scaled_elsewhere"
    return "replicas" if isinstance(args.replicas, int) and args.replicas > 1 else None


def _exclusive_mounts(args: WorkloadArgs, modes: AccessModes) -> list[Mount]:
    """Return the mounts of volumes that only one node or one pod can mount at a time."""
    containers = args, *args.containers.values(), *args.init_containers.values()
    return [
        mount
        for container in containers
        for mount in container.mounts.values()
        if mount.source in modes
        and "ReadWriteMany" not in modes[mount.source]
        and not (mount.read_only and "ReadOnlyMany" in modes[mount.source])
    ]


def _is_cron_range(text: str, numbers: dict[str, int]) -> bool:
    span, slash, step = text.partition("/")
    if slash and not (step.isdecimal() and step.strip("0")):
        return False
    ends = [numbers.get(end.lstrip("0") or "0", -1) if end else -1 for end in span.split("-")]
    return span in ("*", "?") or (len(ends) <= 2 and 0 <= ends[0] <= ends[-1])


def _env_key_errors(
    container: Container, inputs: WorkloadInputs, foresee: Foresee, at: tuple[str, ...]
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


def _env_service_errors(
    container: Container, inputs: WorkloadInputs, foresee: Foresee, at: tuple[str, ...]
) -> Iterator[Invalid]:
    cluster = location_of_wire(OWN_INSTANCE, foresee).cluster
    for variable, source in container.env.items():
        if isinstance(source, EnvSource) and source.service:
            wire = inputs.services[source.service]
            place = (*at, "env", variable)
            yield from port_reference_errors(env_port_number, wire, source.port, foresee, place)
            if are_different_clusters(cluster, location_of_wire(wire, foresee).cluster, foresee):
                cause = f"the service {source.service} is in another cluster"
                yield Invalid(cause, "Wire one of the Service's `endpoints` instead.", place)


def _unused_wires(
    args: WorkloadArgs, inputs: WorkloadInputs, containers: Iterable[Container]
) -> Iterator[Invalid]:
    """Yield an error for each wired ConfigMap, Secret or volume that no container uses."""
    read = {
        files.config for volume in args.volumes.values() for files in (volume, *volume.projected)
    }
    for container in containers:
        read |= {source for mount in container.mounts.values() for source in mount.sources}
        read |= {source.config for source in container.env_sources}
        read |= {
            source.config for source in container.env.values() if isinstance(source, EnvSource)
        }
    for name in (*inputs.config, *inputs.volumes):
        if name not in read:
            arg_names = "`env`, `env_from` or `mounts`" if name in inputs.config else "`mounts`"
            yield Invalid(
                f"'{name}' is wired, but no container uses it", f"Refer to it in {arg_names}."
            )


def _forward_references(
    container: Container, names: list[str], at: tuple[str, ...]
) -> Iterator[Invalid]:
    """Yield an error for each `$(NAME)` that refers to an environment variable defined later.

    Kubernetes expands only variables that are defined earlier, and leaves other references as
    written.
    """
    for position, variable in enumerate(names):
        value = container.env[variable]
        for name in _REFERENCE.findall(value) if isinstance(value, str) else ():
            if name in names[position + 1 :]:
                cause = (
                    f"Kubernetes will not expand $({name}) in {variable}, because {name} is "
                    "defined later"
                )
                yield Invalid(cause, f"Move {name} above {variable}.", (*at, "env", variable))
