"""The claim that release 0.2.0 stored for a backup. The instance's next run replaces the claim.

The class is not in `stackwire.migrations`, because the library may not import unit programs.
"""

from stackwire import Backup, BackupReason, StackwireError
from stackwire.migrations.markers import old_backup_kind
from stackwire_units.kit import Live, Manifest
from stackwire_units.stores.backups.claims import CronBackupClaim


class OldBackupClaim(CronBackupClaim, type="stores.backup"):
    """Lists an old CronJob's dumps, and takes a backup before a deletion, but cannot restore."""

    suffix: str
    load: str

    def backups(self, *, of_all_sets: bool = False) -> list[Backup]:
        data = {
            "incarnation": "0" * 12,
            "data_kind": old_backup_kind(self.suffix),
            "data_name": self.restores.rpartition("/")[2],
        }
        return CronBackupClaim.backups(self.model_copy(update=data), of_all_sets=of_all_sets)

    def _job_spec(self, cron_job: Live, reason: BackupReason) -> Manifest:
        spec = super()._job_spec(cron_job, reason)
        if reason != "regular":
            spec["template"]["spec"]["containers"][0]["command"] += ["store", "delete-none"]
        return spec

    def _pod_template(self, *, leaves_data_alone: bool) -> Manifest:
        raise StackwireError(
            f"{self.label} was deployed by release 0.2.0, and cannot restore yet",
            "Run `stackwire run-graph` once, and then restore.",
        )
