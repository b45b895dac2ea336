"""Deploys the CronJob that takes backups. Each kind of data supplies only a `Dumper`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stackwire import Context, DataSource, LiveField, StackwireError, deployment_of
from stackwire.k8s import ExposableWorkload, Rule, ServiceAccount, Volume, WorkloadUnit
from stackwire.stores import BackupArgs, S3Bucket, StoreTenant, VolumeBackupUnit
from stackwire.stores.base import memory_resources
from stackwire_units.k8s.rbac import account_subject, grant
from stackwire_units.k8s.workload import deploy_workload, new_workload
from stackwire_units.kit import Applied, Objects, Placement, key_of, manifest, offer_access
from stackwire_units.kit.k8s.claim import RESUME_ANNOTATION
from stackwire_units.kit.k8s.volume_moves import INCARNATION_ANNOTATION
from stackwire_units.stores.backups.claims import BackupSetClaim, CronBackupClaim
from stackwire_units.stores.backups.scripts import (
    COPY_RCLONE,
    LAUNCH,
    RCLONE_FOLDER,
    TAKE_BACKUP,
    literal,
    standalone,
)
from stackwire_units.stores.pods import restricted
from stackwire_units.stores.s3.client import BACKUPS_FOLDER, backups_label, region_of

_NOBODY = 65534


@dataclass(frozen=True, kw_only=True)
class Dumper:
    """The image and shell scripts that dump one kind of data.

    The scripts run in a pod that has rclone and a writable `/tmp`. `$NAME` is the backup's name,
    and `$BACKUP` is the backup's folder as an rclone path.
    """

    image: str
    uid: int
    env: Mapping[str, Any] = field(default_factory=dict)
    """The pod's variables, in the format of a workload's `env`. A database or bucket is available
    as the connection `data`; a volume is mounted at `/data`.
    """
    dump: str
    """A script that writes the dump to stdout. It may also store more files under `$BACKUP`."""
    print_version: str = ""
    """A script that prints the server's version. It runs first, and should wait for the server."""
    print_mark: str = ""
    """A script that prints the data's `TenantMarker`."""
    is_empty: str = "false"
    """A script that succeeds if the data is empty. Empty data is backed up only if there is no
    earlier backup, so that it cannot push out older backups.
    """
    forget: str = ""
    """A script that deletes whatever an expired backup has stored outside of `$BACKUP`."""
    claim: type[CronBackupClaim] = CronBackupClaim
    """The claim class that restores the dump. The default uses the data's `TenantClaim.loader`."""


def back_up(ctx: Context[Any], data: StoreTenant | Volume, dumper: Dumper) -> None:
    """Deploy scheduled backups of `data`, for an instance with `BackupArgs` and `BackupInputs`."""
    args: BackupArgs = ctx.args
    bucket: S3Bucket = ctx.inputs.bucket
    place = _place(ctx, data)
    objects = Objects(ctx, place.cluster, args)
    folder = _backup_folder(ctx)
    ctx.claim(
        BackupSetClaim(
            key=f"{bucket.key}/{folder}",
            label=backups_label(bucket.database, folder),
            holds_data=True,
            is_backup=True,
            parent_key=bucket.key,
        )
    )

    name = args.name or ctx.id
    pod_args = _pod_args(ctx, data, dumper, place)
    if isinstance(data, Volume):
        key = key_of(
            place.cluster.id, manifest("v1", "PersistentVolumeClaim", data.namespace, data.name)
        )
        inputs = WorkloadUnit.Inputs(connections={"bucket": bucket}, volumes={"data": data})
        suspended = pod_args.job.model_copy(update={"suspend": True, "retries": 0, "ttl": 60})
        pod_args = pod_args.model_copy(update={"name": f"{name[:48]}-pod", "job": suspended})
        template, made = _deploy(objects, place, pod_args, inputs)
        pods, applied = _deploy_launcher(objects, data, template, made)
    else:
        key = data.key
        inputs = WorkloadUnit.Inputs(connections={"bucket": bucket, "data": data})
        pods, applied = _deploy(objects, place, pod_args, inputs)
        template = pods

    ctx.claim(
        dumper.claim(
            **dict(ctx.claims[key_of(place.cluster.id, applied.manifest)]),
            restores=key,
            bucket=bucket,
            folder=folder,
            template=template.name,
            data_kind=data.entity_type,
            data_name=_data_name(data),
            source=_source(ctx, data),
            incarnation=_incarnation(data),
            takes_last=args.last_backup,
            can_run=objects.waits,
        )
    )
    ctx.status("schedule", args.schedule)
    ctx.status("stored in", f"{bucket.database}/{folder}")
    ctx.status("last success", _last_success(pods))
    offer_access(ctx, pods)


def rclone_remote(name: str, connection: str, bucket: S3Bucket) -> dict[str, Any]:
    """Return the variables that define the rclone remote `name` for a wired bucket's server."""
    settings = {
        "TYPE": "s3",
        "PROVIDER": "Other",
        "ENDPOINT": {"connection": connection},
        "REGION": region_of(bucket),
        "ACCESS_KEY_ID": {"connection": connection, "value": "user"},
        "SECRET_ACCESS_KEY": {"connection": connection, "value": "password"},
        "NO_CHECK_BUCKET": "true",
    }
    return {f"RCLONE_CONFIG_{name.upper()}_{key}": value for key, value in settings.items()}


def _deploy_launcher(
    objects: Objects, volume: Volume, template: ExposableWorkload, after: Applied
) -> tuple[ExposableWorkload, Applied]:
    """Deploy the CronJob that starts a volume's backup on the volume's node, and its RBAC rules.

    A ReadWriteOnce volume that is in use can only be mounted on its current node, which a pod
    template cannot know. So this launcher creates a Job on that node from `template`, a second,
    suspended CronJob.
    """
    args: VolumeBackupUnit.Args = objects.ctx.args
    place = Placement.of(volume)
    name = args.name or objects.ctx.id
    rules = [
        Rule(verbs=["get"], resources=["persistentvolumeclaims"], names=[volume.name]),
        Rule(verbs=["get", "list", "watch"], resources=["pods", "pods/log", "events"]),
        Rule(verbs=["get"], groups=["batch"], resources=["cronjobs"], names=[template.name]),
        Rule(verbs=["get", "create", "delete"], groups=["batch"], resources=["jobs"]),
    ]
    if args.stop_writers:
        workloads = ["deployments", "statefulsets"]
        rules.append(Rule(verbs=["get", "list", "patch"], groups=["apps"], resources=workloads))
    account = objects.apply(manifest("v1", "ServiceAccount", place.namespace, name))
    granted = grant(objects, account_subject(place.namespace, name), place.namespace, name, rules)

    job = {"schedule": args.schedule, "time_zone": args.time_zone, "concurrency": "Forbid"}
    pod_args = WorkloadUnit.Args.model_validate(
        {
            "kind": "CronJob",
            "name": name,
            "job": job | {"retries": 2},
            "container_name": "launcher",
            "image": args.kubectl_image,
            "command": ["sh", "-ec", literal(LAUNCH)],
            "env": {
                "REASON": "regular",
                "VOLUME": volume.name,
                "TEMPLATE": template.name,
                "STOP_WRITERS": "yes" if args.stop_writers else "",
                "RESUME": RESUME_ANNOTATION,
                "FIRST_UID": INCARNATION_ANNOTATION,
                "HOME": "/tmp",
            },
            "logs_as_last_words": True,
            "mounts": {"/tmp": "tmp"},
            "volumes": {"tmp": {}},
            "resources": memory_resources("32Mi", "256Mi"),
            **restricted(place.cluster, _NOBODY),
        }
    )
    pods = new_workload(place, name, pod_args)
    inputs = WorkloadUnit.Inputs(account=ServiceAccount(**place.located(name), uses_api=True))
    return pods, deploy_workload(objects, pods, pod_args, inputs, after, account, granted)


def _backup_folder(ctx: Context[Any]) -> str:
    """Return the folder in the bucket that holds the instance's backups."""
    deployment = deployment_of(ctx.owner).replace("/", ".")
    return f"{BACKUPS_FOLDER}{ctx.args.folder or ctx.id}@{deployment}"


def _deploy(
    objects: Objects, place: Placement, args: WorkloadUnit.Args, inputs: WorkloadUnit.Inputs
) -> tuple[ExposableWorkload, Applied]:
    pods = new_workload(place, str(args.name), args)
    return pods, deploy_workload(objects, pods, args, inputs)


def _place(ctx: Context[Any], data: StoreTenant | Volume) -> Placement:
    if isinstance(data, Volume):
        if ctx.inputs.namespace or ctx.args.namespace:
            Placement.chosen(ctx).require(data)
        return Placement.of(data)
    if ctx.inputs.cluster or ctx.inputs.namespace:
        return Placement.ready(ctx)
    if not (server_namespace := data.access.place):
        raise StackwireError(
            "the backup has no cluster to run in, because the data's server is outside any cluster",
            "Wire a `cluster` or a `namespace` to the backup.",
        )
    if ctx.args.namespace not in (None, server_namespace.name):
        return Placement(server_namespace.cluster, ctx.args.namespace)
    return Placement(server_namespace.cluster, server_namespace.name, server_namespace.isolated)


def _source(ctx: Context[Any], data: StoreTenant | Volume) -> DataSource:
    """Return the instance that owns the data. If that is unknown, use the data's name instead."""
    own = ctx.source or DataSource(graph="", environment="", instance="")
    return data.source or own.model_copy(update={"instance": _data_name(data)})


def _data_name(data: StoreTenant | Volume) -> str:
    return data.name if isinstance(data, Volume) else data.database


def _incarnation(data: StoreTenant | Volume) -> str:
    """Return the id that changes when the data is recreated. Empty for a volume: it is read
    live.
    """
    return "" if isinstance(data, Volume) else data.incarnation


def _pod_args(
    ctx: Context[Any], data: StoreTenant | Volume, dumper: Dumper, place: Placement
) -> WorkloadUnit.Args:
    args: BackupArgs = ctx.args
    bucket: S3Bucket = ctx.inputs.bucket
    record = {"format": 1, "kind": data.entity_type, "source": _source(ctx, data).model_dump()}
    env = {
        "REASON": "regular",
        "INCARNATION": _incarnation(data),
        "FOLDER": f"backups:{bucket.database}/{_backup_folder(ctx)}",
        "RETENTION": str(args.retention),
        "RECORD": literal(json.dumps(record)[1:-1]),
        "DUMP": standalone(dumper.dump),
        "PRINT_VERSION": standalone(dumper.print_version),
        "PRINT_MARK": standalone(dumper.print_mark),
        "IS_EMPTY": standalone(dumper.is_empty),
        "FORGET": standalone(dumper.forget),
        "HOME": "/tmp",
        "RCLONE_CONFIG": "/dev/null",
        "RCLONE_RETRIES": "1",
        "RCLONE_LOG_FORMAT": "nolevel",
        # An upload has at most 10,000 parts, and rclone holds four parts in memory at once.
        "RCLONE_S3_CHUNK_SIZE": "32M",
        **rclone_remote("backups", "bucket", bucket),
        **dumper.env,
    }
    # Root keeps its capabilities, which it needs to read and restore every user's files.
    user = restricted(place.cluster, dumper.uid) if dumper.uid else {}
    if isinstance(data, Volume) and user:  # An `fsGroup` would change the volume's files.
        user["pod_security"] = user["pod_security"].model_copy(update={"fs_group": None})
    shared = {"resources": args.resources, "security": user.get("security", {})}
    rclone = {
        "image": args.rclone_image,
        "command": ["sh", "-ec", literal(COPY_RCLONE)],
        "mounts": {RCLONE_FOLDER: "rclone"},
    }
    mounts = {"/tmp": "tmp", RCLONE_FOLDER: "rclone"}
    job = {"schedule": args.schedule, "time_zone": args.time_zone, "concurrency": "Forbid"}
    return WorkloadUnit.Args.model_validate(
        {
            "kind": "CronJob",
            "name": args.name or ctx.id,
            "job": job | {"retries": 2},
            "init_containers": {"rclone": rclone | shared},
            "container_name": "backup",
            "image": dumper.image,
            "command": ["sh", "-ec", literal(TAKE_BACKUP)],
            "env": env,
            "logs_as_last_words": True,
            "mounts": mounts | ({"/data": "data"} if isinstance(data, Volume) else {}),
            "volumes": {"tmp": {}, "rclone": {}},
            **shared,
            **user,
        }
    )


def _last_success(pods: ExposableWorkload) -> LiveField:
    query = ["get", f"cronjob/{pods.name}", "--output=jsonpath={.status.lastSuccessfulTime}"]
    return LiveField(
        env={"KUBECONFIG": pods.cluster.kubeconfig},
        tools=["kubectl"],
        command=["kubectl", f"--namespace={pods.namespace}", *query],
        otherwise="none since it was deployed",
    )
