"""What the declarations of backups share."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from stackwire import Invalid, Unit
from stackwire.k8s import Cluster, Resources
from stackwire.k8s.args.pods import Schedule
from stackwire.k8s.args.workload_review import schedule_faults, zone_faults
from stackwire.kit import (
    Count,
    DnsName,
    Image,
    PlacedArgs,
    PlacedInputs,
    object_name_faults,
    placement_faults,
)
from stackwire.stores.s3 import S3Bucket
from stackwire.stores.servers import sized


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
    resources: Resources = sized("64Mi", "512Mi")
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
        yield from schedule_faults(args.schedule, ("schedule",))
        yield from zone_faults(args.time_zone, ("time_zone",))
