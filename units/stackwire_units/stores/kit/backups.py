"""Backups of a database: a CronJob in which one container dumps, and the next stores the dump."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from stackwire import (
    Claim,
    Context,
    LiveField,
    ObjectStatus,
    Ownership,
    RunFlags,
    Secret,
    StackwireError,
)
from stackwire.contract.backups import Backup, BackupClaim
from stackwire.k8s import ExposableWorkload, WorkloadUnit
from stackwire.stores import S3Bucket, StoreTenant
from stackwire.stores.backups import BackupArgs
from stackwire_units.k8s.workload import deploy_workload, new_workload
from stackwire_units.kit import Manifest, Objects, Placement, completed, offer_access
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.identity import key_of
from stackwire_units.stores.kit.jobs import passing_job
from stackwire_units.stores.kit.pods import LOCKED_DOWN, restricted
from stackwire_units.stores.s3.client import BACKUPS_FOLDER, backups_label, clients_for, region_of

# A name sorts by its time, which is how the oldest are found. A database that has just been made
# anew must not push out the backups that it is to be restored from.
_STORE = """name=`date -u +%Y%m%dT%H%M%SZ`$2.$SUFFIX
list() { rclone lsf --files-only --include "*Z.$SUFFIX" "$FOLDER" > /tmp/stored; }
list
if [ ! -s /tmp/tables ] && [ -s /tmp/stored ]; then
  echo "stored nothing: the database has no tables"
  exit
fi
rclone copyto /tmp/dump "$FOLDER/$name"
echo "stored $name"
[ "$1" != delete-none ] || exit 0
list
sort -r /tmp/stored | tail -n "+$FIRST_TO_DELETE" | while read -r old; do
  rclone deletefile "$FOLDER/$old"
done
"""
_FETCH = 'rclone copyto "$FOLDER/$1" /tmp/dump'
# A new pod's network policies take a moment to come into force.
_AWAIT_SERVER = "for try in `seq 30`; do {probe} && break; sleep 1; done\n"
_SECONDS_OF_PATIENCE = 60
_BEFORE_RESTORE = ".before-restore"


@dataclass(frozen=True, kw_only=True)
class Dumper:
    """How one kind of database is written to `/tmp/dump`, and read back, as its own user.

    `dump` also lists the tables in `/tmp/tables`.
    """

    image: str
    """For a server whose own is not known."""
    uid: int
    parts: dict[str, str]
    """The variables that the scripts need, each with its part of the connection."""
    env: dict[str, str | Secret]
    probe: str
    dump: str
    load: str
    suffix: str


class CronBackupClaim(ObjectClaim, BackupClaim, type="stores.backup"):
    """The CronJob. A last backup and a restore are Jobs made from its template."""

    bucket: S3Bucket
    folder: str
    suffix: str
    load: str
    takes_last: bool
    can_run: bool
    """False in a cluster that only stores objects."""

    def backups(self) -> list[Backup]:
        bucket = self.bucket.database
        with clients_for(self.bucket, f"Bucket {bucket}") as clients:
            listing = clients.s3.get_paginator("list_objects_v2")
            pages = listing.paginate(Bucket=bucket, Prefix=f"{self.folder}/", Delimiter="/")
            objects = [each for page in pages for each in page.get("Contents", ())]
        found = [
            Backup(name, each["LastModified"], each["Size"], _BEFORE_RESTORE in name)
            for each in objects
            if (name := each["Key"].rpartition("/")[2]).endswith(
                (f"Z.{self.suffix}", f"Z{_BEFORE_RESTORE}.{self.suffix}")
            )
        ]
        return sorted(found, key=lambda backup: backup.name, reverse=True)

    def take(self, progress: Callable[[str], None]) -> None:
        if self.can_run and self.takes_last:
            self._take(progress, "delete-none")

    def restore(self, name: str, progress: Callable[[str], None]) -> None:
        self._take(progress, "delete-none", _BEFORE_RESTORE)
        spec = self._job_spec()
        pod = spec["template"]["spec"]
        [tools] = pod["initContainers"]
        [rclone] = pod["containers"]
        pod["initContainers"] = [rclone | {"command": ["sh", "-ec", _FETCH, "fetch", name]}]
        pod["containers"] = [tools | {"name": "load", "command": ["sh", "-ec", self.load]}]
        self._run("restore", spec, lambda _: progress(f"restoring {name}"))

    def before_delete(self, flags: RunFlags, progress: Callable[[str], None]) -> str:
        if not (self.can_run and (self.takes_last or flags.recreate)):
            return ""
        try:
            self._take(progress, "" if flags.recreate else "delete-none")
        except StackwireError as error:
            if flags.allow_data_loss:
                return f"{self.name}: {error.cause}"
            remedy = "Fix that, or name this instance in `--allow-data-loss` to go on without."
            raise StackwireError(error.cause, remedy) from None
        with suppress(StackwireError, IndexError):  # Perhaps only the cluster can reach the bucket.
            return f"The newest backup of {self.name} is {self.backups()[0].name}."
        return ""

    def _take(self, progress: Callable[[str], None], *arguments: str) -> None:
        try:
            spec = self._job_spec()
            spec["template"]["spec"]["containers"][0]["command"] += ["store", *arguments]
            self._run("last", spec, lambda _: progress("taking a backup"))
        except StackwireError as error:
            raise StackwireError(f"no backup could be taken: {error.cause}", error.remedy) from None

    def _job_spec(self) -> Manifest:
        if not (live := self.look()):
            ways = "`run-graph --refresh` makes it anew, and `stackwire forget` does without it"
            raise StackwireError(f"{self.label} is gone; {ways}")
        return dict(deepcopy(live["spec"]["jobTemplate"]["spec"]))

    def _run(self, purpose: str, spec: Manifest, progress: Callable[[str], None]) -> None:
        name = f"{self.name[:44]}-{purpose}"
        with passing_job(self._api, str(self.namespace), name, spec, progress) as watch:
            completed(watch, _SECONDS_OF_PATIENCE)


class BackupFolderClaim(Claim, type="stores.backup-folder"):
    """A set of backups. The set outlasts its instance, and is deleted only with its bucket.

    Two databases in one folder would delete, and be restored from, each other's backups.
    """

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def remove(self) -> None:
        """The bucket deletes its objects."""


def back_up(ctx: Context[Any], dumper: Dumper) -> None:
    """Make the CronJob of an instance with `BackupArgs`."""
    args: BackupArgs = ctx.args
    database: StoreTenant = ctx.inputs.database
    bucket: S3Bucket = ctx.inputs.bucket
    place = _place(ctx, database)
    objects = Objects(ctx, place.cluster, args)
    folder = f"{BACKUPS_FOLDER}{args.folder or ctx.id}"
    ctx.claim(
        BackupFolderClaim(
            key=f"{bucket.key}/{folder}",
            label=backups_label(bucket.database, folder),
            holds_data=True,
            is_backup=True,
            parent_key=bucket.key,
        )
    )
    pod_args = _pod_args(ctx, dumper, place, folder)
    pods = new_workload(place, args.name or ctx.id, pod_args)
    inputs = WorkloadUnit.Inputs(connections={"database": database, "bucket": bucket})
    applied = deploy_workload(objects, pods, pod_args, inputs)

    ctx.claim(
        CronBackupClaim(
            **dict(ctx.claims[key_of(place.cluster.id, applied.manifest)]),
            restores=database.key,
            bucket=bucket,
            folder=folder,
            suffix=dumper.suffix,
            load=_AWAIT_SERVER.format(probe=dumper.probe) + dumper.load,
            takes_last=args.last_backup,
            can_run=objects.waits,
        )
    )
    ctx.status("schedule", args.schedule)
    ctx.status("stored in", f"{bucket.database}/{folder}")
    ctx.status("last success", _last_success(pods))
    offer_access(ctx, pods)


def _place(ctx: Context[Any], database: StoreTenant) -> Placement:
    if ctx.inputs.cluster or ctx.inputs.namespace:
        return Placement.ready(ctx)
    if not (near := database.access.place):
        raise StackwireError(
            "its database's server is in no cluster", "Wire a `cluster` or a `namespace` to run in."
        )
    if ctx.args.namespace not in (None, near.name):
        return Placement(near.cluster, ctx.args.namespace)
    return Placement(near.cluster, near.name, near.isolated)


def _pod_args(
    ctx: Context[Any], dumper: Dumper, place: Placement, folder: str
) -> WorkloadUnit.Args:
    args: BackupArgs = ctx.args
    bucket: S3Bucket = ctx.inputs.bucket
    shared = {"mounts": {"/tmp": "tmp"}, "resources": args.resources, "security": LOCKED_DOWN}
    login = {name: {"connection": "database", "value": part} for name, part in dumper.parts.items()}
    dump = {
        "image": args.image or ctx.inputs.database.access.image or dumper.image,
        "command": ["sh", "-ec", _AWAIT_SERVER.format(probe=dumper.probe) + dumper.dump],
        "env": login | dumper.env,
    }
    env = {
        "RCLONE_CONFIG": "/dev/null",
        "RCLONE_S3_PROVIDER": "Other",
        "RCLONE_S3_ENDPOINT": {"connection": "bucket"},
        "RCLONE_S3_REGION": region_of(bucket),
        "RCLONE_S3_ACCESS_KEY_ID": {"connection": "bucket", "value": "user"},
        "RCLONE_S3_SECRET_ACCESS_KEY": {"connection": "bucket", "value": "password"},
        "RCLONE_S3_NO_CHECK_BUCKET": "true",
        "FOLDER": f":s3:{bucket.database}/{folder}",
        "SUFFIX": dumper.suffix,
        "FIRST_TO_DELETE": str(args.retention + 1),
    }
    job = {"schedule": args.schedule, "time_zone": args.time_zone, "concurrency": "Forbid"}
    return WorkloadUnit.Args.model_validate(
        {
            "kind": "CronJob",
            "name": args.name or ctx.id,
            "job": job | {"retries": 2},
            "init_containers": {"dump": dump | shared},
            "container_name": "store",
            "image": args.rclone_image,
            "command": ["sh", "-ec", _STORE],
            "env": env,
            "volumes": {"tmp": {}},
            **shared,
            **restricted(place.cluster, dumper.uid),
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
