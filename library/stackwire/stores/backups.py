"""What the declarations of backups share."""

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

# MERGED stackwire.stores.backups: What the declarations of backups share.


class BackupArgs(PlacedArgs):
    """The args of every unit that takes backups."""

    schedule: Schedule = "0 3 * * *"
    """When backups are taken."""
    time_zone: str | None = None
    """Of the schedule, like `Europe/Paris`. By default, the cluster's."""
    retention: Annotated[Count, Field(gt=0)] = 7
    """How many backups of the present data are kept."""
    last_backup: bool = True
    """Take a backup before this instance or its data is deleted or replaced. If that fails,
    nothing is deleted."""
    folder: DnsName | None = None
    """The backups lie in `stackwire-backups/FOLDER@GRAPH.ENVIRONMENT`. By default, the instance's
    id.
    """
    image: Image | None = None
    """With the database's own tools, of the server's major version. By default the server's image,
    or for an existing server the newest that Stackwire knows.
    """
    rclone_image: Image = "rclone/rclone:1.73.3"
    """With rclone, which copies to the bucket and back."""
    resources: Resources = memory_resources("64Mi", "512Mi")
    """Requests and limits."""


class BackupInputs(PlacedInputs):
    """The inputs of every unit that takes backups, beside the data itself."""

    cluster: Cluster | None = None
    """Where the backup's pod runs. By default, where the data is, or is reached from."""
    bucket: S3Bucket
    """Where the backups are stored."""


class BackupUnit(Unit, type="stores.backup", tools=["kubectl"], shows=["schedule"]):
    """The base of units that take backups."""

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
):
    """Copies a bucket's objects to another bucket on a schedule, for `stackwire restore`."""

    class Args(BackupArgs):
        image: Image | None = None
        """With a shell. By default, `rclone_image`."""

    class Inputs(BackupInputs):
        source: S3Bucket
        """The bucket that is backed up."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        if inputs.source == inputs.bucket:
            yield Invalid("a bucket cannot hold its own backups", "Wire another `bucket`.")


class VolumeBackupUnit(
    BackupUnit,
    type="k8s.volume-backup",
    category="Configuration and storage",
    program="stackwire_units.stores.backups.volume:program",
):
    """Backs a volume up to a bucket on a schedule, with restic: incrementally, and encrypted."""

    class Args(BackupArgs):
        stop_writers: bool = False
        """Stop the Deployments and StatefulSets that mount the volume while a backup is taken."""
        password: Secret | None = None
        """Opens the backups, in addition to the key that is derived from the secrets file."""
        user: Count = 0
        """The user id of the backup's pod. Only root reads every file and restores its owner."""
        image: Image = "restic/restic:0.18.1"
        """With restic and a shell."""
        kubectl_image: Image = "alpine/kubectl:1.34.1"
        """With kubectl and a shell, to start the backup's pod on the node that has the volume."""
        resources: Resources = memory_resources("128Mi", "1Gi")
        """Requests and limits."""

    class Inputs(BackupInputs):
        volume: Volume
