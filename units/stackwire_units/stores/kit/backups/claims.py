"""The claims of a backup instance: its CronJob, and its set of backups."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, ClassVar

from stackwire import (
    Backup,
    BackupClaim,
    BackupReason,
    Claim,
    DataSource,
    Lookout,
    ObjectStatus,
    Ownership,
    RunFlags,
    StackwireError,
)
from stackwire.stores import S3Bucket
from stackwire_units.kit import (
    Live,
    Manifest,
    Shell,
    Watch,
    completed,
    exported,
    manifest,
    merged,
    watch_object,
)
from stackwire_units.kit.k8s.claim import ObjectClaim
from stackwire_units.kit.k8s.helper_pods import (
    helper_pod,
    job_name,
    pods_of_job,
    reference_to,
    remove_helper_pods,
)
from stackwire_units.stores.kit.backups.health import backup_verdict
from stackwire_units.stores.kit.backups.listing import BackupListing, path_of
from stackwire_units.stores.kit.backups.scripts import NOTE_RESTORE, TAKE_BACKUP, WITH_RCLONE
from stackwire_units.stores.kit.loading import DatabaseLoader, Loader
from stackwire_units.stores.kit.tenancy import TenantClaim
from stackwire_units.stores.s3.client import clients_for

Progress = Callable[[str], None]

_SECONDS_OF_PATIENCE = 60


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
            listing = BackupListing(clients.s3, bucket, self.folder, *data)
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
            loader.check(_dump_of(backup))
            if isinstance(data, TenantClaim) and isinstance(loader, DatabaseLoader):
                data.require_room(max(loader.size(), backup.size))

    def restore(self, backup: Backup, data: Claim, progress: Progress, *, can_undo: bool) -> str:
        with self._shell(progress, backup) as shell, self.loader(data, shell) as loader:
            loader.clean_up()
            loader.stop_writes()
            undo = self._back_up_before_restore(shell) if can_undo else ""
            loader.load(_dump_of(backup))
            loader.switch()
            loader.clean_up()
            shell.run(
                "cleaning up", exported({"INCARNATION": self._current_incarnation()}) + NOTE_RESTORE
            )
        return undo

    def verify(self, backup: Backup, data: Claim, progress: Progress) -> str:
        with (
            self._shell(progress, backup, leaves_data_alone=True) as shell,
            self.loader(data, shell) as loader,
        ):
            return loader.verify(_dump_of(backup))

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
        watch_object(lookout, self.kubeconfig, *identity, verdict=backup_verdict)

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
        name = job_name(self.name)
        job = manifest(
            "batch/v1", "Job", self.namespace, name, spec=self._job_spec(cron_job, reason)
        )
        owner = {"ownerReferences": [reference_to("batch/v1", "CronJob", cron_job)]}
        api.create(api.path("batch/v1", "Job", self.namespace), merged(job, {"metadata": owner}))
        path = api.path("batch/v1", "Job", self.namespace, name)
        try:
            done = completed(
                Watch(api, path, lambda _: progress("taking a backup")), _SECONDS_OF_PATIENCE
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
            path = f"backups:{self.bucket.database}/{path_of(backup, self.folder)}"
            preamble += exported({"BACKUP": path, "BACKUP_SIZE": backup.size})
        remove_helper_pods(self._api, namespace, purpose, progress)
        template = self._pod_template(leaves_data_alone=leaves_data_alone)
        with helper_pod(self.kubeconfig, namespace, purpose, template, progress) as pod:
            yield Shell(progress, pod.command_prefix("backup"), preamble)

    def _back_up_before_restore(self, shell: Shell) -> str:
        variables = exported(
            {"REASON": "before-restore", "INCARNATION": self._current_incarnation()}
        )
        try:
            return _stored_name(shell.run("taking a backup first", variables + TAKE_BACKUP))
        except StackwireError as error:
            remedy = (
                "Fix that, or name the instance in `--allow-data-loss` to restore with no undo."
            )
            raise StackwireError(error.cause, remedy) from None


def _dump_of(backup: Backup) -> str:
    """Return the command that prints the backup's dump."""
    return 'rclone cat "$BACKUP/dump"' if backup.source else 'rclone cat "$BACKUP"'


def _stored_name(log: str) -> str:
    return "".join(re.findall(r"^stored (\d\S+)$", log, re.MULTILINE)[-1:])
