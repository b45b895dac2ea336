"""What `check` refuses of a workload, beyond the types of its args."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from stackwire import Invalid, suggest
from stackwire.k8s.args.container import Container, EnvSource
from stackwire.k8s.args.exposure import RouteInputs, route_faults
from stackwire.kit import object_name_faults, placement_faults

if TYPE_CHECKING:
    from stackwire.k8s.workload import WorkloadUnit

Path = tuple[str, ...]

_SCALED = ("Deployment", "StatefulSet")
_LASTING = ("Deployment", "StatefulSet", "DaemonSet")
_JOBS = ("Job", "CronJob")
_ONLY_FOR: dict[Path, tuple[str, ...]] = {
    ("replicas",): _SCALED,
    ("autoscale",): _SCALED,
    ("scaled_elsewhere",): _SCALED,
    ("disruption_budget",): _SCALED,
    ("rollout",): _LASTING,
    ("rollout", "deadline"): ("Deployment",),
    ("rollout", "max_surge"): ("Deployment", "DaemonSet"),
    ("rollout", "partition"): ("StatefulSet",),
    ("claims",): ("StatefulSet",),
    ("claim_retention",): ("StatefulSet",),
    ("pod_management",): ("StatefulSet",),
    ("headless_service",): ("StatefulSet",),
    ("job",): _JOBS,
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


def workload_faults(
    instance_id: str, args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs
) -> Iterator[Invalid]:
    if inputs.existing:
        for name in _FIXED_WHEN_PATCHING:
            if _is_set(args, (name,)):
                yield Invalid(
                    "this cannot be changed on an existing workload", "Remove it.", (name,)
                )
    else:
        yield from placement_faults(args, inputs)
        yield from object_name_faults(args.kind, instance_id, args.name)
        yield from _kind_faults(args)
    if args.autoscale and args.replicas is not None:
        yield Invalid(
            "the autoscaler decides the number of pods",
            "Set `autoscale.min` instead.",
            ("replicas",),
        )
    if args.scaled_elsewhere and (args.autoscale or args.replicas is not None):
        remedy = "Remove this, or else `replicas` and `autoscale`."
        yield Invalid("the number of pods is set here too", remedy, ("scaled_elsewhere",))
    if args.account_name and inputs.account:
        yield Invalid(
            "an account is both wired and named", "Remove one of the two.", ("account_name",)
        )
    yield from _container_faults(args.container_name or args.name or instance_id, args, inputs)
    if args.service is not None or args.route is not None:
        yield from object_name_faults(
            "Service", instance_id, (args.service and args.service.name) or args.name
        )
    if args.route is not None:
        yield from (
            Invalid(each.cause, each.remedy, ("route", *each.at))
            for each in route_faults(args.route, inputs, set())
        )
    elif any(getattr(inputs, port) for port in RouteInputs.model_fields):
        yield Invalid(
            "it has wires for a route, and no route", "Add `route: {hosts: [...]}` to its args."
        )


def _is_set(args: WorkloadUnit.Args, path: Path) -> bool:
    owner = getattr(args, path[0]) if len(path) > 1 else args
    return bool(getattr(owner, path[-1]) != type(owner).model_fields[path[-1]].default)


def _kind_faults(args: WorkloadUnit.Args) -> Iterator[Invalid]:
    for path, kinds in _ONLY_FOR.items():
        if (
            args.kind not in kinds
            and args.kind in _ONLY_FOR.get(path[:-1], (args.kind,))
            and _is_set(args, path)
        ):
            yield Invalid(
                f"this is for a {' or a '.join(kinds)}, not a {args.kind}",
                "Remove it, or set `kind`.",
                path,
            )
    if args.kind == "CronJob" and not args.job.schedule:
        yield Invalid(
            "a CronJob needs a schedule", "Add `job: {schedule: '0 3 * * *'}`.", ("kind",)
        )
    if args.selector and not args.job.label_pods:
        yield Invalid("its pods would not get these", "Move them to `pod_labels`.", ("selector",))
    rollout = args.rollout
    if rollout.strategy == ("OnDelete" if args.kind == "Deployment" else "Recreate"):
        yield Invalid(
            f"a {args.kind} has no such strategy", "Use RollingUpdate.", ("rollout", "strategy")
        )
    is_rolling = any(
        each is not None for each in (rollout.max_surge, rollout.max_unavailable, rollout.partition)
    )
    if is_rolling and rollout.strategy not in (None, "RollingUpdate"):
        yield Invalid(
            "only RollingUpdate replaces pods by degrees",
            "Remove those limits.",
            ("rollout", "strategy"),
        )
    for name in args.headless_service.ports:
        if not any(name in each.port_map for each in (args, *args.containers.values())):
            yield Invalid(
                f"no container has a port named '{name}'",
                "Add it to `ports`.",
                ("headless_service",),
            )


def _volume_faults(
    args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs, sources: list[str]
) -> Iterator[Invalid]:
    for name, volume in args.volumes.items():
        for files in (volume, *volume.projected):
            if files.config and files.config not in inputs.config:
                cause = f"nothing named '{files.config}' is wired"
                yield Invalid(cause, "Wire it to the input `config`.", ("volumes", name))
    for name in args.volume_order:
        if name not in sources:
            yield Invalid(f"there is no volume '{name}'", suggest(name, sources), ("volume_order",))


def _container_faults(
    main: str, args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs
) -> Iterator[Invalid]:
    containers: list[tuple[Path, str, Container]] = [((), main, args)]
    containers += [(("containers", name), name, each) for name, each in args.containers.items()]
    containers += [
        (("init_containers", name), name, each) for name, each in args.init_containers.items()
    ]
    # A volume may have the name of the config map or secret that it shapes.
    shaped = {name for name, volume in args.volumes.items() if volume.config == name}
    sources = [*inputs.config.keys() - shaped, *inputs.volumes, *args.volumes, *args.claims]
    yield from _volume_faults(args, inputs, sources)
    for name in {name for name in sources if sources.count(name) > 1}:
        yield Invalid(f"two things that can be mounted are named '{name}'", "Rename one of them.")
    seen: set[str] = set()
    for at, name, container in containers:
        for taken in seen & {f"container {name}", *(f"port {key}" for key in container.port_map)}:
            field = ("ports",) if taken.startswith("port") else ()
            yield Invalid(f"there already is a {taken}", "Choose another name.", (*at, *field))
        seen |= {f"container {name}", *(f"port {key}" for key in container.port_map)}
        if container.image is None and not inputs.existing:
            yield Invalid("'image' is required", "Add `image:` with a value.", (*at, "image"))
        references: list[tuple[Path, str, list[str], str]] = [
            (("mounts", path), each.source, sources, "config` or `volumes")
            for path, each in container.mounts.items()
        ]
        references += [
            (("env_from",), each.config, list(inputs.config), "config")
            for each in container.env_sources
        ]
        for variable, value in container.env.items():
            if isinstance(value, EnvSource) and not (value.field or value.resource):
                named = {
                    "connections": value.connection,
                    "config": value.config,
                    "services": value.service,
                    "endpoints": value.endpoint,
                }
                port = next((each for each in named if named[each]), "endpoints")
                wanted = named[port] or ""
                references.append((("env", variable), wanted, list(getattr(inputs, port)), port))
        for path, wanted, known, port in references:
            if wanted not in known:
                hint = suggest(wanted, known)
                remedy = hint if hint.startswith("Did") else f"Wire it to the input `{port}`."
                yield Invalid(
                    f"nothing named '{wanted}' is wired or declared", remedy, (*at, *path)
                )
