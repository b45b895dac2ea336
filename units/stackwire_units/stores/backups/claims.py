"""The claims of a backup instance, which list, take, check and restore its backups.

A backup set is the folder in a bucket that holds one instance's backups. Each backup has a dump and
a JSON record. An incarnation is a random id that changes when the data is recreated empty.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, ValidationError

from stackwire import (
    Backup,
    BackupClaim,
    BackupReason,
    Claim,
    DataSource,
    Health,
    Lookout,
    ObjectStatus,
    Ownership,
    RunFlags,
    StackwireError,
)
from stackwire.migrations.markers import dumped_database, is_old_incarnation, old_backup_suffix
from stackwire.stores import S3Bucket
from stackwire_units.kit import (
    Live,
    Manifest,
    Shell,
    Watch,
    completed,
    export_statements,
    manifest,
    merged,
    watch_object,
)
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.health import health_of
from stackwire_units.kit.k8s.pod_access import (
    helper_job_name,
    helper_pod,
    owner_reference,
    pods_of_job,
    remove_helper_pods,
)
from stackwire_units.stores.backups.scripts import RECORD_RESTORE, TAKE_BACKUP, WITH_RCLONE
from stackwire_units.stores.s3.client import BACKUPS_FOLDER, clients_for
from stackwire_units.stores.tenants import DatabaseLoader, Loader, TenantClaim

_GRACE = timedelta(hours=1)
_TIME_TO_START = timedelta(minutes=1)
_QUOTED_LINES = 3
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_RECORD = re.compile(r"((\d{8}T\d{6}Z)-(\w*)(\.before-restore)?)\.json")
_OLD_DUMP = re.compile(r"(\d{8}T\d{6}Z)(\.before-restore)?\.(.+)")
Progress = Callable[[str], None]

_STUCK_POD_SECONDS = 60


class BackupSetClaim(Claim, type="stores.backup-folder"):
    """The claim on a folder of backups, which outlives its instance and is deleted with its
    bucket.
    """

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def remove(self) -> None:
        """Do nothing: the backups are deleted only with their bucket."""


class CronBackupClaim(ObjectClaim, BackupClaim, type="stores.backups"):
    """The claim on the CronJob that takes backups. Restores run in a pod from the same template.

    For data that is not a database with its own `loader`, a subclass must override `loader`.
    """

    bucket: S3Bucket
    folder: str
    template: str = ""
    """The name of the CronJob whose pod template dumps the data."""
    data_kind: str = ""
    data_name: str = ""
    source: DataSource | None = None
    incarnation: str = ""
    takes_last: bool
    can_run: bool
    """Whether the cluster runs pods. It is false for a cluster that only stores objects."""
    cleans_up_in_pod: ClassVar[bool] = False
    """Whether the loader's `clean_up` runs scripts, and so needs a helper pod."""

    @property
    def helper_purpose(self) -> str:
        """The name prefix of the helper pods that restore or check a backup."""
        return f"restore-{self.name}"[:50].rstrip("-.")

    def loader(self, data: Claim, shell: Shell) -> AbstractContextManager[Loader]:
        """Return the loader that restores a dump into `data`. `shell` runs in the backup pod."""
        assert isinstance(data, TenantClaim)
        return data.loader(shell)

    def backups(self, *, of_all_sets: bool = False) -> list[Backup]:
        bucket = self.bucket.database
        data = self.data_kind, self.data_name, self.source, self._current_incarnation()
        with clients_for(self.bucket, f"Bucket {bucket}") as clients:
            listing = _BackupListing(clients.s3, bucket, self.folder, *data)
            return listing.backups(of_all_sets=of_all_sets)

    def take(self, reason: BackupReason, progress: Progress) -> str:
        if reason == "before-loss" and not (self.can_run and self.takes_last):
            return ""
        try:
            return _stored_name(self._run_job(reason, progress))
        except StackwireError as error:
            raise StackwireError(f"could not take a backup: {error.cause}", error.remedy) from None

    def check(self, backup: Backup, data: Claim, progress: Progress) -> None:
        with (
            self._shell(progress, backup, leaves_data_alone=True) as shell,
            self.loader(data, shell) as loader,
        ):
            hashing = 'rclone hashsum sha256 --download "$BACKUP/dump"'
            if backup.source and shell.run("checking the backup", hashing)[:64] != backup.checksum:
                raise StackwireError(
                    f"the backup {backup.name} is damaged: its dump does not match the recorded "
                    "checksum",
                    "Choose another backup with `--backup`. The data is unchanged.",
                )
            loader.check(_dump_command(backup))
            if isinstance(data, TenantClaim) and isinstance(loader, DatabaseLoader):
                data.require_room(max(loader.size(), backup.size))

    def restore(self, backup: Backup, data: Claim, progress: Progress, *, can_undo: bool) -> str:
        with self._shell(progress, backup) as shell, self.loader(data, shell) as loader:
            loader.clean_up()
            loader.stop_writes()
            undo = self._back_up_before_restore(shell) if can_undo else ""
            loader.load(_dump_command(backup))
            loader.switch()
            loader.clean_up()
            shell.run(
                "cleaning up",
                export_statements({"INCARNATION": self._current_incarnation()}) + RECORD_RESTORE,
            )
        return undo

    def verify(self, backup: Backup, data: Claim, progress: Progress) -> str:
        with (
            self._shell(progress, backup, leaves_data_alone=True) as shell,
            self.loader(data, shell) as loader,
        ):
            return loader.verify(_dump_command(backup))

    def clean_up(self, data: Claim, progress: Progress) -> None:
        remove_helper_pods(self._api, str(self.namespace), self.helper_purpose, progress)
        with ExitStack() as stack:
            # A database is cleaned up without a pod, so it recovers even if no pod can start.
            shell = (
                stack.enter_context(self._shell(progress))
                if self.cleans_up_in_pod
                else Shell(progress)
            )
            stack.enter_context(self.loader(data, shell)).clean_up()

    def pause(self, progress: Progress) -> bool:
        """Suspend the CronJob, after deleting any Job without a running pod: it would block a
        restore.
        """
        for reference in (self.look() or {}).get("status", {}).get("active", ()):
            path = self._api.path("batch/v1", "Job", self.namespace, reference["name"])
            pods = pods_of_job(self._api, job) if (job := self._api.get(path)) else []
            if not any(pod["status"]["phase"] == "Running" for pod in pods):
                self._api.delete(path)
        return super().pause(progress)

    def before_delete(self, flags: RunFlags, progress: Progress) -> str:
        try:
            name = self.can_run and self.take(
                "regular" if flags.recreate else "before-loss", progress
            )
        except StackwireError as error:
            if flags.allow_data_loss:
                return f"{self.name}: {error.cause}"
            remedy = (
                "Fix the backup, or name this instance in `--allow-data-loss` to continue "
                "without a final backup."
            )
            raise StackwireError(error.cause, remedy) from None
        return f"The newest backup of {self.name} is {name}." if name else ""

    def watch_health(self, lookout: Lookout[Any]) -> None:
        identity = self.api_version, self.kind, self.namespace, self.name
        watch_object(lookout, self.kubeconfig, *identity, verdict=backup_health)

    def _current_incarnation(self) -> str:
        return self.incarnation

    def _cron_job(self, name: str) -> Live:
        if live := self._api.get(self._api.path("batch/v1", "CronJob", self.namespace, name)):
            return live
        advice = (
            "recreate it with `run-graph --refresh`, or drop the instance with `stackwire forget`"
        )
        raise StackwireError(f"the backup CronJob {self.namespace}/{name} is gone; {advice}")

    def _job_spec(self, cron_job: Live, reason: BackupReason) -> Manifest:
        spec: Manifest = cron_job["spec"]["jobTemplate"]["spec"]
        for variable in spec["template"]["spec"]["containers"][0]["env"]:
            if variable["name"] == "REASON":
                variable["value"] = reason
        return spec | {"backoffLimit": 0}

    def _run_job(self, reason: BackupReason, progress: Progress) -> str:
        """Run a Job from the CronJob now and return its log. The CronJob owns the Job."""
        api = self._api
        cron_job = self._cron_job(self.name)
        name = helper_job_name(self.name)
        job = manifest(
            "batch/v1", "Job", self.namespace, name, spec=self._job_spec(cron_job, reason)
        )
        owner = {"ownerReferences": [owner_reference("batch/v1", "CronJob", cron_job)]}
        api.create(api.path("batch/v1", "Job", self.namespace), merged(job, {"metadata": owner}))
        path = api.path("batch/v1", "Job", self.namespace, name)
        try:
            done = completed(
                Watch(api, path, lambda _: progress("taking a backup")), _STUCK_POD_SECONDS
            )
        except StackwireError:
            api.delete(path)
            raise
        pods = (
            api.path("v1", "Pod", self.namespace, pod["metadata"]["name"])
            for pod in pods_of_job(api, done)
        )
        return "".join(api.text(f"{pod}/log") for pod in pods)

    def _pod_template(self, *, leaves_data_alone: bool) -> Manifest:
        return dict(self._cron_job(self.template)["spec"]["jobTemplate"]["spec"]["template"])

    @contextmanager
    def _shell(
        self, progress: Progress, backup: Backup | None = None, *, leaves_data_alone: bool = False
    ) -> Iterator[Shell]:
        namespace = str(self.namespace)
        purpose = self.helper_purpose
        preamble = f"cd /tmp\n{WITH_RCLONE}"
        if backup:
            path = f"backups:{self.bucket.database}/{_path_of(backup, self.folder)}"
            preamble += export_statements({"BACKUP": path, "BACKUP_SIZE": backup.size})
        remove_helper_pods(self._api, namespace, purpose, progress)
        template = self._pod_template(leaves_data_alone=leaves_data_alone)
        with helper_pod(self.kubeconfig, namespace, purpose, template, progress) as pod:
            yield Shell(progress, pod.command_prefix("backup"), preamble)

    def _back_up_before_restore(self, shell: Shell) -> str:
        variables = export_statements(
            {"REASON": "before-restore", "INCARNATION": self._current_incarnation()}
        )
        try:
            return _stored_name(shell.run("taking a backup first", variables + TAKE_BACKUP))
        except StackwireError as error:
            remedy = (
                "Fix the backup, or name the instance in `--allow-data-loss` to restore without "
                "backing up the current data first."
            )
            raise StackwireError(error.cause, remedy) from None


def backup_health(kind: str, name: str, live: Live | None, pods: list[Live]) -> Health:
    """Return the health of a backup CronJob: failed, overdue or fine. `pods` are newest first."""
    general = health_of(kind, name, live, pods)
    if not live or general.condition == "gone" or general.summary == "stuck":
        return general
    succeeded = live.get("status", {}).get("lastSuccessfulTime", "")
    if failure := _last_failure(pods, succeeded):
        return Health("unwell", "failed", f"the last backup failed: {failure}")
    deadline = _deadline(live, succeeded or live["metadata"]["creationTimestamp"])
    if general.condition == "well" and deadline and datetime.now(UTC) > deadline:
        last = (
            f"the last backup succeeded at {succeeded}" if succeeded else "none has succeeded yet"
        )
        return Health("unwell", "overdue", f"a backup is overdue: {last}")
    return general


class _BackupRecord(BaseModel):
    kind: str
    source: DataSource
    server_version: str
    size: int
    checksum: str


@dataclass(frozen=True)
class _BackupListing:
    """Lists the backups of one kind of data in a bucket, for one backup instance."""

    s3: Any
    bucket: str
    folder: str
    """The instance's own backup folder. Backups from other folders are named `FOLDER/NAME`."""
    data_kind: str
    data_name: str
    source: DataSource | None
    incarnation: str

    def backups(self, *, of_all_sets: bool) -> list[Backup]:
        old_folder = self.folder.partition("@")[0]
        folders = {self.folder, old_folder, *(self._all_folders() if of_all_sets else ())}
        objects = [item for folder in folders for item in self._list(f"{folder}/", "Contents")]
        prefix = f"{self.folder}/"
        restored = {
            item["Key"].removeprefix(prefix).removesuffix(".restored"): item["LastModified"]
            for item in objects
            if item["Key"].endswith(".restored")
        }
        with ThreadPoolExecutor(8) as pool:
            found = list(filter(None, pool.map(self._read, objects)))
        for index, backup in enumerate(found):
            if backup.incarnation in restored and restored[backup.incarnation] <= backup.taken:
                found[index] = replace(backup, is_after_restore=True)
        return sorted(found, key=lambda backup: (backup.taken, backup.name), reverse=True)

    def _all_folders(self) -> list[str]:
        return [item["Prefix"][:-1] for item in self._list(BACKUPS_FOLDER, "CommonPrefixes")]

    def _list(self, prefix: str, part: str) -> Iterator[Any]:
        listing = self.s3.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=self.bucket, Prefix=prefix, Delimiter="/"):
            yield from page.get(part, ())

    def _read(self, stored: Any) -> Backup | None:
        folder, _, file = stored["Key"].rpartition("/")
        if name := _RECORD.fullmatch(file):
            backup = self._from_record(stored["Key"], name)
        elif (name := _OLD_DUMP.fullmatch(file)) and name[3] == old_backup_suffix(self.data_kind):
            backup = self._from_old_dump(stored, name)
        else:
            return None
        if not backup or folder in (self.folder, self.folder.partition("@")[0]):
            return backup
        return replace(backup, name=f"{folder.removeprefix(BACKUPS_FOLDER)}/{backup.name}")

    def _from_record(self, key: str, name: re.Match[str]) -> Backup | None:
        text = self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        try:
            record = _BackupRecord.model_validate_json(text)
        except ValidationError:
            # List the backup with an empty checksum, so that only its own restore fails.
            is_own = key.startswith(f"{self.folder}/")
            if not (is_own and self.source):
                return None
            record = _BackupRecord(
                kind=self.data_kind, source=self.source, server_version="", size=0, checksum=""
            )
        if record.kind != self.data_kind:
            return None
        return Backup(
            name=name[1],
            taken=_parse_time(name[2]),
            size=record.size,
            is_before_restore=bool(name[4]),
            source=record.source,
            server_version=record.server_version,
            checksum=record.checksum,
            is_own=record.source == self.source,
            is_current=name[3] == self.incarnation,
            incarnation=name[3],
        )

    def _from_old_dump(self, stored: Any, name: re.Match[str]) -> Backup:
        """Describe a dump from release 0.2.0, which has no record. Its header names its
        database.
        """
        start = {"Bucket": self.bucket, "Key": stored["Key"], "Range": "bytes=0-4095"}
        head = self.s3.get_object(**start)["Body"].read() if stored["Size"] else b""
        is_own = dumped_database(head) == self.data_name
        is_current = is_old_incarnation(self.incarnation)
        return Backup(
            name=name[0],
            taken=_parse_time(name[1]),
            size=stored["Size"],
            is_before_restore=bool(name[2]),
            is_own=is_own,
            is_current=is_current,
            incarnation=self.incarnation if is_current else "",
        )


def _path_of(backup: Backup, own_folder: str) -> str:
    """Return a backup's path in the bucket: a folder, or a single file for a 0.2.0 dump."""
    if "/" in backup.name:
        return BACKUPS_FOLDER + backup.name
    return f"{own_folder if backup.source else own_folder.partition('@')[0]}/{backup.name}"


def _parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _last_failure(pods: list[Live], succeeded: str) -> str:
    """Return the error output of the most recent finished pod, or "" if that pod succeeded."""
    for pod in pods:
        status = pod.get("status", {})
        if status.get("phase") == "Succeeded" or pod["metadata"]["creationTimestamp"] < succeeded:
            break
        if status.get("phase") == "Failed":
            states = (container["state"] for container in status.get("containerStatuses", ()))
            ended = next((state["terminated"] for state in states if "terminated" in state), status)
            lines = ended.get("message", "").strip().splitlines()[-_QUOTED_LINES:]
            return "; ".join(lines) or str(ended.get("reason", "its pod failed"))
    return ""


def _deadline(live: Live, since: str) -> datetime | None:
    """Return when the next backup counts as overdue, or None for a schedule like `@every 2h`."""
    spec = live["spec"]
    schedule = _MACROS.get(spec["schedule"], spec["schedule"]).replace("?", "*")
    start = datetime.fromisoformat(since).astimezone(ZoneInfo(spec.get("timeZone", "UTC")))
    try:
        times = CronSim(schedule, start)
        due = next(times)
        following = next(times)
    except (CronSimError, StopIteration):
        return None
    is_running = bool(live.get("status", {}).get("active"))
    return (following if is_running else min(due + _GRACE, following)) + _TIME_TO_START


def _dump_command(backup: Backup) -> str:
    """Return the shell command that writes the backup's dump to stdout."""
    return 'rclone cat "$BACKUP/dump"' if backup.source else 'rclone cat "$BACKUP"'


def _stored_name(log: str) -> str:
    return "".join(re.findall(r"^stored (\d\S+)$", log, re.MULTILINE)[-1:])
