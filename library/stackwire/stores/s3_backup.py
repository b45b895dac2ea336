from collections.abc import Iterator
from typing import Any

from stackwire import Invalid
from stackwire.kit import Image
from stackwire.stores.backups import BackupArgs, BackupInputs, BackupUnit
from stackwire.stores.s3 import S3Bucket
from stackwire.stores.servers import STORES


class S3BackupUnit(
    BackupUnit,
    type="s3.backup",
    category=STORES,
    program="stackwire_units.stores.s3.backup:program",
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
