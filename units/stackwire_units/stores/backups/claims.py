"""Whether a CronJob's backups succeed, and on time."""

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

# MERGED stackwire_units.stores.kit.backups.health: Whether a CronJob's backups succeed, and on time.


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


def backup_health(kind: str, name: str, live: Live | None, pods: list[Live]) -> Health:
    """Judge a backup's CronJob. `pods` are its pods, newest first."""
    general = health_of(kind, name, live, pods)
    if not live or general.condition == "gone" or general.summary == "stuck":
        return general
    succeeded = live.get("status", {}).get("lastSuccessfulTime", "")
    if failure := _last_failure(pods, succeeded):
        return Health("unwell", "failed", f"the last backup failed: {failure}")
    deadline = _deadline(live, succeeded or live["metadata"]["creationTimestamp"])
    if general.condition == "well" and deadline and datetime.now(UTC) > deadline:
        last = f"the last succeeded at {succeeded}" if succeeded else "none has succeeded yet"
        return Health("unwell", "overdue", f"a backup is overdue: {last}")
    return general


def _last_failure(pods: list[Live], succeeded: str) -> str:
    """Return what the newest pod that has ended has said, if that pod has failed."""
    for pod in pods:
        status = pod.get("status", {})
        if status.get("phase") == "Succeeded" or pod["metadata"]["creationTimestamp"] < succeeded:
            break
        if status.get("phase") == "Failed":
            states = (each["state"] for each in status.get("containerStatuses", ()))
            ended = next((each["terminated"] for each in states if "terminated" in each), status)
            lines = ended.get("message", "").strip().splitlines()[-_QUOTED_LINES:]
            return "; ".join(lines) or str(ended.get("reason", "its pod has failed"))
    return ""


def _deadline(live: Live, since: str) -> datetime | None:
    """Return when the next backup is overdue. None for a schedule like `@every 2h`."""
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


# MERGED stackwire_units.stores.kit.backups.listing: Reads the records of the backups in a bucket.


_RECORD = re.compile(r"((\d{8}T\d{6}Z)-(\w*)(\.before-restore)?)\.json")
_OLD_DUMP = re.compile(r"(\d{8}T\d{6}Z)(\.before-restore)?\.(.+)")


class _BackupRecord(BaseModel):
    kind: str
    source: DataSource
    server_version: str
    size: int
    checksum: str


@dataclass(frozen=True)
class _BackupListing:
    """The backups of one kind of data in a bucket, as one backup instance sees them."""

    s3: Any
    bucket: str
    folder: str
    """Of the instance's own set. A backup in another set has that set's folder in its name."""
    data_kind: str
    data_name: str
    source: DataSource | None
    incarnation: str

    def backups(self, *, of_all_sets: bool) -> list[Backup]:
        old_folder = self.folder.partition("@")[0]
        folders = {self.folder, old_folder, *(self._all_folders() if of_all_sets else ())}
        objects = [each for folder in folders for each in self._listed(f"{folder}/", "Contents")]
        restored = {
            each["Key"].removeprefix(f"{self.folder}/").removesuffix(".restored"): each[
                "LastModified"
            ]
            for each in objects
            if each["Key"].endswith(".restored")
        }
        with ThreadPoolExecutor(8) as pool:
            found = list(filter(None, pool.map(self._read, objects)))
        for index, backup in enumerate(found):
            if backup.incarnation in restored and restored[backup.incarnation] <= backup.taken:
                found[index] = replace(backup, is_after_restore=True)
        return sorted(found, key=lambda backup: (backup.taken, backup.name), reverse=True)

    def _all_folders(self) -> list[str]:
        return [each["Prefix"][:-1] for each in self._listed(BACKUPS_FOLDER, "CommonPrefixes")]

    def _listed(self, prefix: str, part: str) -> Iterator[Any]:
        listing = self.s3.get_paginator("list_objects_v2")
        for page in listing.paginate(Bucket=self.bucket, Prefix=prefix, Delimiter="/"):
            yield from page.get(part, ())

    def _read(self, stored: Any) -> Backup | None:
        folder, _, file = stored["Key"].rpartition("/")
        if name := _RECORD.fullmatch(file):
            backup = self._recorded(stored["Key"], name)
        elif (name := _OLD_DUMP.fullmatch(file)) and name[3] == old_backup_suffix(self.data_kind):
            backup = self._unrecorded(stored, name)
        else:
            return None
        if not backup or folder in (self.folder, self.folder.partition("@")[0]):
            return backup
        return replace(backup, name=f"{folder.removeprefix(BACKUPS_FOLDER)}/{backup.name}")

    def _recorded(self, key: str, name: re.Match[str]) -> Backup | None:
        text = self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()
        try:
            record = _BackupRecord.model_validate_json(text)
        except ValidationError:
            # With no checksum, a restore finds this backup damaged. The others stay usable.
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

    def _unrecorded(self, stored: Any, name: re.Match[str]) -> Backup:
        """Describe a dump of release 0.2.0, whose header alone tells its database."""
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
    """Return where in the bucket a backup's folder is, or the file of a dump without a record."""
    if "/" in backup.name:
        return BACKUPS_FOLDER + backup.name
    return f"{own_folder if backup.source else own_folder.partition('@')[0]}/{backup.name}"


def _parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


# MERGED stackwire_units.stores.kit.backups.claims: The claims of a backup instance: its CronJob, and its set of backups.


Progress = Callable[[str], None]

_STUCK_POD_SECONDS = 60


class BackupSetClaim(Claim, type="stores.backup-folder"):
    """A set of backups. The set outlasts its instance, and is deleted only with its bucket."""

    def ownership(self, owner: str) -> Ownership:
        return Ownership.ABSENT

    def observe(self) -> ObjectStatus:
        return ObjectStatus(may_be_absent=True)

    def remove(self) -> None:
        """The bucket deletes its objects."""


class CronBackupClaim(ObjectClaim, BackupClaim, type="stores.backups"):
    """The CronJob that takes backups. A restore runs in a pod like the CronJob's.

    Where the data is no database with a `loader` of its own, a subclass overrides `loader`.
    """

    bucket: S3Bucket
    folder: str
    template: str = ""
    """The CronJob whose pod dumps the data."""
    data_kind: str = ""
    data_name: str = ""
    source: DataSource | None = None
    incarnation: str = ""
    takes_last: bool
    can_run: bool
    """False in a cluster that only stores objects."""
    cleans_up_in_pod: ClassVar[bool] = False
    """The loader's `clean_up` runs scripts."""

    @property
    def helper_purpose(self) -> str:
        """What the name of a restore's pod starts with."""
        return f"restore-{self.name}"[:50].rstrip("-.")

    def loader(self, data: Claim, shell: Shell) -> AbstractContextManager[Loader]:
        """Return what loads a dump into the data. `shell` leads to the backup's pod."""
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
            raise StackwireError(f"no backup could be taken: {error.cause}", error.remedy) from None

    def check(self, backup: Backup, data: Claim, progress: Progress) -> None:
        with (
            self._shell(progress, backup, leaves_data_alone=True) as shell,
            self.loader(data, shell) as loader,
        ):
            hashing = 'rclone hashsum sha256 --download "$BACKUP/dump"'
            if backup.source and shell.run("checking the backup", hashing)[:64] != backup.checksum:
                raise StackwireError(
                    f"the backup {backup.name} is damaged: its dump does not match its record",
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
            # A database needs no pod for this, and so recovers even if no pod can start.
            shell = (
                stack.enter_context(self._shell(progress))
                if self.cleans_up_in_pod
                else Shell(progress)
            )
            stack.enter_context(self.loader(data, shell)).clean_up()

    def pause(self, progress: Progress) -> bool:
        """A backup whose pod cannot start must not hold up a restore."""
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
            remedy = "Fix that, or name this instance in `--allow-data-loss` to go on without."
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
        ways = "`run-graph --refresh` makes it anew, and `stackwire forget` does without it"
        raise StackwireError(f"CronJob {self.namespace}/{name} is gone; {ways}")

    def _job_spec(self, cron_job: Live, reason: BackupReason) -> Manifest:
        spec: Manifest = cron_job["spec"]["jobTemplate"]["spec"]
        for variable in spec["template"]["spec"]["containers"][0]["env"]:
            if variable["name"] == "REASON":
                variable["value"] = reason
        return spec | {"backoffLimit": 0}

    def _run_job(self, reason: BackupReason, progress: Progress) -> str:
        """Run the CronJob now, and return its log. The CronJob counts the Job among its runs."""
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
            api.path("v1", "Pod", self.namespace, it["metadata"]["name"])
            for it in pods_of_job(api, done)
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
                "Fix that, or name the instance in `--allow-data-loss` to restore with no undo."
            )
            raise StackwireError(error.cause, remedy) from None


def _dump_command(backup: Backup) -> str:
    """Return the command that prints the backup's dump."""
    return 'rclone cat "$BACKUP/dump"' if backup.source else 'rclone cat "$BACKUP"'


def _stored_name(log: str) -> str:
    return "".join(re.findall(r"^stored (\d\S+)$", log, re.MULTILINE)[-1:])
