import stackwire
from stackwire.stores.entities import StoreServer, StoreTenant
from stackwire.stores.servers import (
    STORES,
    ExistingStoreUnit,
    ManagedServerArgs,
    ManagedServerInputs,
    ServerArgs,
    ServerInputs,
    ServerUnit,
    Version,
)
from stackwire.stores.tenants import TenantArgs, TenantUnit


class S3Server(StoreServer, type="s3.server"):
    """An S3 server, as its administrator connects to it."""


class S3Bucket(StoreTenant, type="s3.bucket"):
    """A bucket, as its own user connects to it."""


class S3ServerUnit(
    ServerUnit,
    type="s3.server",
    category=STORES,
    program="stackwire_units.stores.s3.server:program",
):
    """One S3 server, SeaweedFS, with a volume and a generated key. Not highly available."""

    fixed_settings = ("dir", "ip", "ip.bind", "s3.port", "s3.ip.bind", "s3.config")

    class Args(ServerArgs):
        version: Version = "4.53"
        """The tag of the official image. A change that the data cannot follow is refused."""

    class Inputs(ServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: S3Server


class ExistingS3ServerUnit(
    ExistingStoreUnit,
    type="s3.existing-server",
    lookup=True,
    category=STORES,
    program="stackwire_units.stores.s3.server:existing",
):
    """AWS's S3, or another server with its API, that something else runs."""

    class Args(ManagedServerArgs):
        user: str
        """The access key, whose secret key is the `password`. To make buckets, it must be allowed
        to make IAM users too.
        """
        tls: bool | None = None
        """Whether it speaks HTTPS. By default it does on port 443, which is the usual one."""
        region: str = "us-east-1"
        """Where buckets are made, and what requests are signed for."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: S3Server


class S3BucketUnit(
    TenantUnit,
    type="s3.bucket",
    category=STORES,
    program="stackwire_units.stores.s3.bucket:program",
):
    """A bucket, with a user of its own who can reach no other. One that holds backups is kept."""

    name_rule = (
        r"[a-z0-9][-a-z0-9.]+[a-z0-9]",
        63,
        "Use 3 to 63 lower-case letters and digits, and inner '-' and '.'.",
    )

    class Args(TenantArgs):
        pass

    class Inputs(stackwire.Inputs):
        server: S3Server

    class Outputs(stackwire.Outputs):
        connection: S3Bucket
