"""The program of `k8s.workload`. Store programs reuse `new_workload` and `deploy_workload`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import pulumi

from stackwire import Context, Late, Secret, StackwireError, suggest
from stackwire.image import Image
from stackwire.k8s import (
    Container,
    Deployment,
    ExposableWorkload,
    SecretObject,
    ServiceSettings,
    StatefulSet,
    WorkloadUnit,
)
from stackwire.k8s.workload_checks import needs_recreate, shared_volume_errors, variable_order
from stackwire_units.k8s import workload_manifests
from stackwire_units.k8s.connections import (
    CA_VOLUME,
    connection_variables,
    non_secret_keys,
    require_same_cluster,
    with_ca_files,
    with_default_variables,
    without_credentials,
)
from stackwire_units.k8s.existing import find_service_for
from stackwire_units.k8s.network_policy import apply_workload_policies
from stackwire_units.k8s.pod_template import PodContext, containers_of, pod_spec, secret_key
from stackwire_units.k8s.routes.programs import make_route
from stackwire_units.k8s.service import make_service
from stackwire_units.kit import (
    Applied,
    Live,
    Manifest,
    Objects,
    Placement,
    Watch,
    checksum,
    completed,
    manifest,
    offer_access,
    patch_object,
    present,
    rolled_out,
    secret_checksum,
    secret_manifest,
)

C = TypeVar("C", bound=Container)
_HANDOVER_MANAGER = "stackwire-handover"


def program(ctx: Context[WorkloadUnit]) -> WorkloadUnit.Outputs:
    inputs = ctx.inputs
    args = _with_wired_images(ctx.args, inputs)
    workload = (
        _with_args_applied(inputs.existing, args)
        if inputs.existing
        else new_workload(Placement.ready(ctx), args.name or ctx.id, args)
    )
    place = Placement.of(workload)
    place.require(
        *inputs.config.values(), *inputs.volumes.values(), *inputs.pull_secrets, inputs.account
    )
    objects = Objects(ctx, place.cluster, args)
    _refuse_shared_volumes(objects, args, inputs)

    wait = _readiness_wait(objects, workload, args)
    ordered = _with_ordered_variables(args, inputs)
    applied = deploy_workload(objects, workload, ordered, inputs, rollout_defaults=True)
    if wait:
        objects.finish_with(applied, wait, in_engine=True)
    if args.disruption_budget:
        objects.apply(
            workload_manifests.disruption_budget_manifest(args.disruption_budget, workload)
        )

    ctx.status("image", args.image)
    if workload.kind in ("Deployment", "StatefulSet") and not inputs.existing:
        scale = args.autoscale and f"{args.autoscale.min} to {args.autoscale.max}"
        scale = "set elsewhere" if args.scaled_elsewhere else scale
        ctx.status("replicas", scale or (1 if args.replicas is None else args.replicas))
    containers = containers_of(args, workload.containers[0])
    offer_access(
        ctx, workload, {name: container.terminal_shell for name, container in containers.items()}
    )

    service = route = None
    if inputs.existing and args.service is None:
        service = (
            None if ctx.is_offline else find_service_for(objects.api, inputs.existing, ctx.owner)
        )
    if args.service is not None or (args.route and not service):
        settings = args.service or ServiceSettings()
        service, _ = make_service(
            objects.marked_by(settings), settings, [workload], args.name or ctx.id
        )
    if args.route and service:
        route = make_route(
            objects.marked_by(args.route),
            args.route,
            inputs,
            {"service": service},
            args.name or ctx.id,
        )
    return WorkloadUnit.Outputs(workload=workload, service=service, route=route)


def new_workload(place: Placement, name: str, args: WorkloadUnit.Args) -> ExposableWorkload:
    """Return the entity of the workload that the args describe."""
    selector = args.selector or {"stackwire/workload": name}
    workload = ExposableWorkload(
        **place.located(name),
        kind=args.kind,
        selector=selector,
        labels=({} if args.selector else {"app.kubernetes.io/name": name})
        | args.pod_labels
        | selector,
        containers=[args.container_name or name],
    )
    fields = dict(_with_args_applied(workload, args))
    if args.kind == "StatefulSet":
        return StatefulSet(**fields, headless_service=args.headless_service.name or f"{name}-pods")
    return Deployment(**fields) if args.kind == "Deployment" else ExposableWorkload(**fields)


def deploy_workload(
    objects: Objects,
    workload: ExposableWorkload,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
    *after: Applied,
    rollout_defaults: bool = False,
) -> Applied:
    """Create or patch the workload, with its network policies and the Secret for its environment
    variables.
    """
    ctx = objects.ctx
    require_same_cluster(inputs.connections, workload.cluster)
    args = with_default_variables(args, inputs.connections)
    ca_name = f"{args.name or ctx.id}-stackwire-ca"
    args, inputs, ca_files = with_ca_files(objects, Placement.of(workload), ca_name, args, inputs)
    inputs, pull_secrets = _with_pull_secrets(objects, workload, args.name or ctx.id, inputs)
    is_patch = inputs.existing is not None
    pod_context = PodContext(
        Placement.of(workload),
        inputs,
        f"{args.name or ctx.id}-env",
        args.hardened and not is_patch,
    )
    policies = apply_workload_policies(objects, workload, args, inputs)
    if policies and not args.job.label_pods:
        cause = "the workload needs network policies, but they cannot select its unlabelled pods"
        raise StackwireError(cause, "Remove `job.label_pods: false`.")
    dependencies: list[Any] = [*after, *policies, *ca_files, *pull_secrets]
    main = workload.containers[0]
    secrets: Mapping[str, bytes | Late[Secret]] = {
        **_secret_variables(args, main),
        **connection_variables(args, main, inputs.connections),
    }
    if secrets:
        plain = non_secret_keys(args, main)
        secret = secret_manifest(
            workload.namespace, pod_context.env_secret, secrets, plain_keys=plain
        )
        dependencies.append(objects.apply(secret))
    checksums = _checksums(ctx, args, inputs, workload)
    digest = checksum(checksums) if checksums and args.roll_on_change else None
    annotations = {} if digest in (None, args.adopted_checksum) else {"stackwire/checksum": digest}
    metadata = {
        "name": args.template_name,
        "namespace": args.template_namespace,
        "labels": args.pod_labels if is_patch or not args.job.label_pods else workload.labels,
        "annotations": annotations | args.pod_annotations,
    }
    template = present(
        {"metadata": present(metadata), "spec": pod_spec(args, workload, pod_context)}
    )
    autoscaler = (
        objects.apply(workload_manifests.autoscaler_manifest(args.autoscale, workload))
        if args.autoscale
        else None
    )
    if is_patch:
        patch: Manifest = {
            "apiVersion": "apps/v1",
            "kind": workload.kind,
            "metadata": {"namespace": workload.namespace, "name": workload.name},
        }
        patch["spec"] = workload_manifests.mutable_spec(args, workload.kind, template)
        return patch_object(objects, objects.customised(patch), *dependencies)
    if isinstance(workload, StatefulSet) and not args.headless_service.existing:
        dependencies.append(
            objects.apply(
                workload_manifests.headless_service_manifest(workload, args.headless_service.ports)
            )
        )
    body = workload_manifests.workload_manifest(args, workload, template)
    if rollout_defaults:
        body = workload_manifests.with_rollout_defaults(
            body, objects.customised(body), args, inputs, workload
        )
    return objects.main(
        body, *dependencies, autoscaler and _hand_over_replicas(objects, body, autoscaler)
    )


def _with_wired_images(args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs) -> WorkloadUnit.Args:
    def with_image(container: C, image: Image | None) -> C:
        return container.model_copy(update={"image": image.reference}) if image else container

    others = {
        group: {
            name: with_image(container, inputs.images.get(name))
            for name, container in getattr(args, group).items()
        }
        for group in ("containers", "init_containers")
    }
    return with_image(args, inputs.image).model_copy(update=others)


def _with_pull_secrets(
    objects: Objects, workload: ExposableWorkload, name: str, inputs: WorkloadUnit.Inputs
) -> tuple[WorkloadUnit.Inputs, list[Applied]]:
    """Create a pull secret for each registry of the wired images, and add it to the inputs."""
    images = filter(None, [inputs.image, *inputs.images.values()])
    configs = dict.fromkeys(image.pull_config for image in images if image.pull_config)
    secrets = list(inputs.pull_secrets)
    applied = []
    for number, config in enumerate(configs, start=1):
        secret = f"{name}-pull" + f"-{number}" * (number > 1)
        data = {".dockerconfigjson": config}
        kind = "kubernetes.io/dockerconfigjson"
        applied.append(objects.apply(secret_manifest(workload.namespace, secret, data, kind)))
        located = Placement.of(workload).located(secret)
        secrets.append(SecretObject(**located, keys=list(data), checksum=""))
    return inputs.model_copy(update={"pull_secrets": secrets}), applied


def _hand_over_replicas(
    objects: Objects, workload: Manifest, autoscaler: Applied
) -> pulumi.Output[None]:
    """Give a second field manager ownership of a workload's `replicas`, before an autoscaler takes
    over.

    Otherwise, removing `replicas` from the manifest would reset a running workload to 1 pod, unless
    the autoscaler already owns the field.
    """

    def hand_over(_: str) -> None:
        if pulumi.runtime.is_dry_run():
            return
        watch = objects.watch(workload)
        live = objects.api.get(watch.path)
        entries = live["metadata"].get("managedFields", []) if live else []
        managers = [
            entry for entry in entries if "f:replicas" in entry["fieldsV1"].get("f:spec", {})
        ]
        if live and not any(
            "subresource" in manager or manager["manager"] == _HANDOVER_MANAGER
            for manager in managers
        ):
            replicas_only = {
                "apiVersion": workload["apiVersion"],
                "kind": workload["kind"],
                "metadata": {"name": workload["metadata"]["name"]},
                "spec": {"replicas": live["spec"]["replicas"]},
            }
            objects.api.apply(watch.path, replicas_only, _HANDOVER_MANAGER)

    return autoscaler.resource.urn.apply(hand_over)


def _refuse_shared_volumes(
    objects: Objects, args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs
) -> None:
    modes = {name: volume.access_modes for name, volume in inputs.volumes.items()}
    if error := next(shared_volume_errors(args, modes), None):
        raise error
    existing = inputs.existing
    if not (existing and existing.kind == "Deployment") or args.rollout.strategy:
        return
    # A patch cannot remove another field manager's `rollingUpdate`, so it cannot set Recreate.
    path = objects.api.path("apps/v1", existing.kind, existing.namespace, existing.name)
    live = objects.api.get(path) if needs_recreate(args, modes) else None
    if live and (live["spec"]["strategy"]["type"] != "Recreate" or live["spec"]["replicas"] > 1):
        raise StackwireError(
            f"several pods of the Deployment {existing.name} would share a ReadWriteOnce volume",
            "In the Deployment's own manifest, set one replica and the strategy Recreate. If the "
            "pods can share the files and a node, set `rollout: {strategy: RollingUpdate}`.",
        )


def _with_ordered_variables(
    args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs
) -> WorkloadUnit.Args:
    def ordered(container: Container) -> dict[str, Any]:
        names = variable_order(container, args, inputs)
        return {"env": {name: container.env[name] for name in names}}

    others = {
        group: {
            name: container.model_copy(update=ordered(container))
            for name, container in getattr(args, group).items()
        }
        for group in ("containers", "init_containers")
    }
    return args.model_copy(update=ordered(args) | others)


def _readiness_wait(
    objects: Objects, workload: ExposableWorkload, args: WorkloadUnit.Args
) -> Callable[[Watch], Live] | None:
    if not (args.wait and objects.waits) or workload.kind == "CronJob" or args.job.suspend:
        return None
    if workload.kind != "Job":
        return partial(rolled_out, patience=args.patience)
    job = manifest("batch/v1", "Job", workload.namespace, workload.name)
    since = "" if pulumi.runtime.is_dry_run() else objects.watch(job).now()
    return partial(completed, patience=args.patience, since=since)


def _with_args_applied(workload: ExposableWorkload, args: WorkloadUnit.Args) -> ExposableWorkload:
    """Return the workload entity with the containers, ports and labels that the args add.

    The main container is listed first.
    """
    main = args.container_name or workload.containers[0]
    if main not in workload.containers:
        raise StackwireError(
            f"the workload {workload.name} has no container {main!r}",
            suggest(main, workload.containers),
        )
    long_running = {
        main: args,
        **args.containers,
        **{
            name: container for name, container in args.init_containers.items() if container.sidecar
        },
    }
    added = {
        key: port for container in long_running.values() for key, port in container.port_map.items()
    }
    kept = {key: port for key, port in workload.ports.items() if port not in added.values()}
    containers = list(dict.fromkeys([*long_running, *workload.containers]))
    return workload.model_copy(
        update={
            "containers": containers,
            "ports": kept | added,
            "labels": args.pod_labels | workload.labels,
        }
    )


def _checksums(
    ctx: Context[Any],
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
    workload: ExposableWorkload,
) -> dict[str, Late[str]]:
    """Return a checksum for each input that the pods read only at start-up, so that a change
    restarts the pods.
    """
    main = workload.containers[0]
    checksums = {name: config.checksum for name, config in inputs.config.items()}
    if secrets := _secret_variables(args, main):
        checksums["env secrets"] = secret_checksum(ctx, secrets)
    connections = inputs.connections
    if workload.kind == "Job":
        connections = without_credentials(connections)
        checksums.pop(CA_VOLUME, None)
    if variables := connection_variables(args, main, connections):
        checksums["env connections"] = secret_checksum(ctx, variables)
    return checksums


def _secret_variables(args: WorkloadUnit.Args, main: str) -> dict[str, bytes]:
    return {
        secret_key(name, variable): value.reveal().encode()
        for name, container in containers_of(args, main).items()
        for variable, value in container.env.items()
        if isinstance(value, Secret)
    }
