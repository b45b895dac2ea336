"""The CronJob that starts a volume's backup on the node that has the volume."""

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
    RCLONE_FOLDER,
    TAKE_BACKUP,
    literal,
    standalone,
)
from stackwire_units.stores.pods import restricted
from stackwire_units.stores.s3.client import BACKUPS_FOLDER, backups_label, region_of

# MERGED stackwire_units.stores.kit.backups.launcher: The CronJob that starts a volume's backup on the node that has the volume.
# MERGED
# MERGED A ReadWriteOnce volume in use can be mounted only on its node, which no pod template can know. So
# MERGED the launcher makes a Job from the template of a second, suspended CronJob.


_NOBODY = 65534
_LAUNCHER_SCRIPT = r"""# Prints $3 for each object of the kinds $1 whose pod, at the path $2, has the volume.
mounting() {
  kubectl get "$1" $4 --output=go-template="{{range \$it := .items}}{{range $2.volumes}}
    {{- with .persistentVolumeClaim}}{{if eq .claimName \"$VOLUME\"}}{{with \$it}}$3
{{end}}{{end}}{{end}}{{end}}{{end}}"
}
nodes() { mounting pods .spec '{{.spec.nodeName}}' --field-selector=status.phase=Running; }
writers() {
  [ -z "$STOP_WRITERS" ] ||
    mounting deployments,statefulsets .spec.template.spec '{{.kind}}/{{.metadata.name}}'
}
annotation() { kubectl get "$1" --output=jsonpath="{.metadata.annotations.$2}"; }
# Sets the annotation that undoes a pause to $2, and patches the spec with $3.
patch() {
  kubectl patch "$1" --type=merge --field-manager=stackwire-pause \
    --patch="{\"metadata\": {\"annotations\": {\"$RESUME\": $2}}, \"spec\": $3}" > /dev/null
}
pause() {
  replicas=$(kubectl get "$1" --output=jsonpath='{.spec.replicas}')
  [ -n "$(annotation "$1" "$RESUME")" ] ||
    patch "$1" '"{\"replicas\": '"$replicas"'}"' '{"replicas": 0}'
}
finish() {
  kubectl delete job "$HOSTNAME" --ignore-not-found > /dev/null || true
  for writer in $(writers); do
    undo=$(annotation "$writer" "$RESUME")
    [ -z "$undo" ] || patch "$writer" null "$undo"
  done
}
give_up_after() {
  [ $(($(date +%s) - began)) -lt "$1" ] || { echo "$2" >&2; exit 1; }
  sleep 0.5
}
log() { kubectl logs "job/$HOSTNAME" --container=backup "$@"; }

# A new pod's network policies take a moment to come into force.
began=$(date +%s)
until uid=$(kubectl get pvc "$VOLUME" --output=jsonpath='{.metadata.uid}'); do
  give_up_after 20 "the volume $VOLUME cannot be read"
done
first_uid=$(annotation "pvc/$VOLUME" "$FIRST_UID")
trap finish EXIT
trap 'exit 1' TERM
for writer in $(writers); do pause "$writer"; done
while [ -n "$STOP_WRITERS" ] && [ -n "$(nodes)" ]; do
  give_up_after 300 "a pod still uses the volume, and is no Deployment's or StatefulSet's"
done

node=$(nodes | head -n 1)
kubectl create job "$HOSTNAME" --from="cronjob/$TEMPLATE" --dry-run=client --output=json |
  kubectl set env --local --filename=- --output=json "REASON=$REASON" \
    "INCARNATION=$(printf %.8s "${first_uid:-$uid}")" |
  kubectl patch --local --filename=- --output=json --type=merge \
    --patch="{\"spec\": {\"template\": {\"spec\": {\"nodeName\": \"$node\"}}}}" |
  kubectl create --filename=- --validate=false > /dev/null
began=$(date +%s)
while :; do
  case $(kubectl get pods --selector="job-name=$HOSTNAME" --output=jsonpath='{..status.phase}') in
    Succeeded) log; exit ;;
    Failed) log; exit 1 ;;
    Running) log --follow > /dev/null & wait $! || true ;;
    *) give_up_after 300 "the backup's pod does not start: $(kubectl get events --no-headers \
      --field-selector=type=Warning | grep -F "$(printf %.50s "$HOSTNAME")" | tail -n 1)" ;;
  esac
done
"""


def _deploy_launcher(
    objects: Objects, volume: Volume, template: ExposableWorkload, after: Applied
) -> tuple[ExposableWorkload, Applied]:
    """Make the launcher's CronJob, and an account that may do just what its script does."""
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
            "command": ["sh", "-ec", literal(_LAUNCHER_SCRIPT)],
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


# MERGED stackwire_units.stores.kit.backups.program: Makes the CronJob that takes backups. A kind of data supplies only how to dump and to load.


# noqa: F401  # It registers a claim.


@dataclass(frozen=True, kw_only=True)
class Dumper:
    """How one kind of data is dumped, in a pod that also has rclone and a writable `/tmp`.

    The scripts get `$NAME`, the backup's name, and `$BACKUP`, its folder as a path for rclone.
    """

    image: str
    uid: int
    env: Mapping[str, Any] = field(default_factory=dict)
    """As a workload's `env`. The data is the connection `data`, or is mounted at `/data`."""
    dump: str
    """Prints the dump. The script may put further files into `$BACKUP`."""
    print_version: str = ""
    """Prints the server's version. This script runs first, and should wait for the server."""
    print_mark: str = ""
    """Prints the data's `TenantMark`."""
    is_empty: str = "false"
    """Succeeds if there is no data. Then only a set's first backup is stored."""
    forget: str = ""
    """Deletes what an old backup has outside of `$BACKUP`."""
    claim: type[CronBackupClaim] = CronBackupClaim
    """Loads the dump. By default, the `loader` of the data's `TenantClaim` does."""


def back_up(ctx: Context[Any], data: StoreTenant | Volume, dumper: Dumper) -> None:
    """Make the objects of an instance that has `BackupArgs` and `BackupInputs`."""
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


def _backup_folder(ctx: Context[Any]) -> str:
    """Return the folder in the bucket that has the instance's backups."""
    deployment = deployment_of(ctx.owner).replace("/", ".")
    return f"{BACKUPS_FOLDER}{ctx.args.folder or ctx.id}@{deployment}"


def rclone_remote(name: str, connection: str, bucket: S3Bucket) -> dict[str, Any]:
    """Return the variables with which `NAME:` leads rclone to a wired bucket's server."""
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
    if not (near := data.access.place):
        raise StackwireError(
            "the data's server is in no cluster", "Wire a `cluster` or a `namespace` to run in."
        )
    if ctx.args.namespace not in (None, near.name):
        return Placement(near.cluster, ctx.args.namespace)
    return Placement(near.cluster, near.name, near.isolated)


def _source(ctx: Context[Any], data: StoreTenant | Volume) -> DataSource:
    """Return the data's instance. Data whose unit does not say that goes by its own name."""
    own = ctx.source or DataSource(graph="", environment="", instance="")
    return data.source or own.model_copy(update={"instance": _data_name(data)})


def _data_name(data: StoreTenant | Volume) -> str:
    return data.name if isinstance(data, Volume) else data.database


def _incarnation(data: StoreTenant | Volume) -> str:
    """Return what tells this data from earlier data of the instance. A volume's is read live."""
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
        # An upload has at most 10,000 parts, and four of them are in memory at once.
        "RCLONE_S3_CHUNK_SIZE": "32M",
        **rclone_remote("backups", "bucket", bucket),
        **dumper.env,
    }
    # Root keeps its capabilities, with which it reads and restores every user's files.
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
    asking = ["get", f"cronjob/{pods.name}", "--output=jsonpath={.status.lastSuccessfulTime}"]
    return LiveField(
        env={"KUBECONFIG": pods.cluster.kubeconfig},
        tools=["kubectl"],
        command=["kubectl", f"--namespace={pods.namespace}", *asking],
        otherwise="none since it was deployed",
    )
