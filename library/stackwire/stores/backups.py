"""The base classes of all backup units, and the backup units for buckets and volumes."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from stackwire import Invalid, Secret, Unit
from stackwire.k8s import Cluster, Resources, Volume
from stackwire.k8s.args.pod import Schedule
from stackwire.k8s.workload_checks import schedule_errors, time_zone_errors
from stackwire.kit import (
    Count,
    DnsName,
    Image,
    PlacedArgs,
    PlacedInputs,
    object_name_faults,
    placement_faults,
)
from stackwire.stores.base import STORES_CATEGORY, memory_resources
from stackwire.stores.s3 import S3Bucket


class BackupArgs(PlacedArgs):
    """The args of every unit that takes backups."""

    schedule: Schedule = "0 3 * * *"
    """When backups are taken, as a cron schedule."""
    time_zone: str | None = None
    """The time zone of the schedule, like `Europe/Paris`. By default, the cluster's time zone."""
    retention: Annotated[Count, Field(gt=0)] = 7
    """How many backups to keep. Backups from before the data was recreated are not counted or
    pruned.
    """
    last_backup: bool = True
    """Take a final backup before this instance or its data is deleted or replaced. If the backup
    fails, nothing is deleted.
    """
    folder: DnsName | None = None
    """The folder name for the backups, which are stored in the bucket under
    `stackwire-backups/FOLDER@GRAPH.ENVIRONMENT`. By default, the instance's id.
    """
    image: Image | None = None
    """An image with the database's dump tools, of the same major version as the server. By default,
    the server's image; for an existing server, the newest version that Stackwire knows.
    """
    rclone_image: Image = "rclone/rclone:1.73.3"
    """An image with rclone, which copies backups to and from the bucket."""
    resources: Resources = memory_resources("64Mi", "512Mi")
    """The CPU and memory requests and limits of the backup pod."""


class BackupInputs(PlacedInputs):
    """The inputs that every backup unit has, in addition to the data to back up."""

    cluster: Cluster | None = None
    """The cluster in which the backup pod runs. By default, the cluster that hosts the data or
    through which the data is reached.
    """
    bucket: S3Bucket
    """The bucket in which the backups are stored."""


class BackupUnit(Unit, type="stores.backup", tools=["kubectl"], shows=["schedule"]):
    """The base class of units that take backups."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        yield from object_name_faults("CronJob", instance_id, args.name)
        if inputs.cluster or inputs.namespace:
            yield from placement_faults(args, inputs)
        yield from schedule_errors(args.schedule, ("schedule",))
        yield from time_zone_errors(args.time_zone, ("time_zone",))


class S3BackupUnit(
    BackupUnit,
    type="s3.backup",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.backups.s3:program",
    role="supporting",
    icon=("↺", "violet"),
):
    """Copies a bucket's objects to another bucket on a schedule, for `stackwire restore`."""

    class Args(BackupArgs):
        image: Image | None = None
        """An image with a shell, for the backup pod. By default, `rclone_image`."""

    class Inputs(BackupInputs):
        source: S3Bucket
        """The bucket that is backed up."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if inputs.source == inputs.bucket:
            yield Invalid(
                "a bucket cannot hold its own backups",
                "Wire different buckets to `source` and `bucket`.",
            )


class VolumeBackupUnit(
    BackupUnit,
    type="k8s.volume-backup",
    category="Configuration and storage",
    program="stackwire_units.stores.backups.volume:program",
    role="supporting",
    icon=("↺", "violet"),
):
    """Takes incremental, encrypted backups of a volume to a bucket on a schedule, with restic."""

    class Args(BackupArgs):
        stop_writers: bool = False
        """Stop the Deployments and StatefulSets that mount the volume while a backup is taken."""
        password: Secret | None = None
        """An extra password that decrypts the backups, in addition to the key that Stackwire
        derives from the secrets file.
        """
        user: Count = 0
        """The user id of the backup pod. Only root can read every file and restore file
        ownership.
        """
        image: Image = "restic/restic:0.18.1"
        """An image with restic and a shell, for the backup pod."""
        kubectl_image: Image = "alpine/kubectl:1.34.1"
        """An image with kubectl and a shell, which starts the backup pod on the volume's node."""
        resources: Resources = memory_resources("128Mi", "1Gi")
        """The CPU and memory requests and limits of the backup pod."""

    class Inputs(BackupInputs):
        volume: Volume
