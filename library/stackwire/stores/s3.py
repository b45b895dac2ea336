"""The S3 units: servers and buckets."""

import stackwire
from stackwire.net.endpoints import Host
from stackwire.stores.base import (
    STORES_CATEGORY,
    ExistingStoreUnit,
    ManagedServerArgs,
    ManagedServerInputs,
    ServerArgs,
    ServerInputs,
    ServerUnit,
    StoreServer,
    StoreTenant,
    TenantArgs,
    TenantUnit,
    Version,
)


class S3Server(StoreServer, type="s3.server"):
    """The administrator's connection to an S3 server."""


class S3Bucket(StoreTenant, type="s3.bucket"):
    """The connection to an S3 bucket, with the credentials of its dedicated user."""


class S3ServerUnit(
    ServerUnit,
    type="s3.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.s3.server:program",
    role="store",
    icon=("∪", "violet"),
):
    """A single S3 server (SeaweedFS), with a volume and a generated key. Not highly available."""

    fixed_settings = ("dir", "ip", "ip.bind", "s3.port", "s3.ip.bind", "s3.config")

    class Args(ServerArgs):
        version: Version = "4.53"
        """The tag of the official image. A version that cannot read the existing data is
        refused.
        """

    class Inputs(ServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: S3Server


class ExistingS3ServerUnit(
    ExistingStoreUnit,
    type="s3.existing-server",
    lookup=True,
    category=STORES_CATEGORY,
    program="stackwire_units.stores.s3.server:existing",
    role="store",
    icon=("∪", "violet"),
):
    """AWS S3, or another S3-compatible server that runs outside the graph."""

    is_aws_by_default = True

    class Args(ManagedServerArgs):
        host: Host | None = None
        """The server's host name or IP address. Leave it unset if a `service` is wired. By default,
        the AWS S3 endpoint of `region`.
        """
        user: str
        """The access key id. `password` is its secret key. To create buckets, the key must also be
        allowed to create IAM users.
        """
        tls: bool | None = None
        """Whether to use HTTPS. By default, HTTPS is used on port 443, and for any server that is
        neither in the cluster nor on loopback.
        """
        iam: bool = True
        """Whether the server has AWS's IAM API. If false, as for MinIO and R2, the workloads of
        every bucket get the server's own access key.
        """
        region: str = "us-east-1"
        """The region in which buckets are created, and for which requests are signed."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: S3Server


class S3BucketUnit(
    TenantUnit,
    type="s3.bucket",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.s3.bucket:program",
    role="store",
    icon=("∪", "violet"),
):
    """An S3 bucket, with a dedicated user who cannot access other buckets.

    Deleting a bucket that holds backups needs `--allow-data-loss` with the name of the bucket or of
    the backup instance. A pattern is not enough.
    """

    name_rule = (
        r"[a-z0-9][-a-z0-9.]+[a-z0-9]",
        63,
        "Use 3 to 63 lower-case letters, digits, '-' and '.'. Start and end with a letter or "
        "digit.",
    )

    class Args(TenantArgs):
        pass

    class Inputs(stackwire.Inputs):
        server: S3Server

    class Outputs(stackwire.Outputs):
        connection: S3Bucket
