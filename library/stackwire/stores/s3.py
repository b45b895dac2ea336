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
    """An S3 server, as its administrator connects to it."""


class S3Bucket(StoreTenant, type="s3.bucket"):
    """A bucket, as its own user connects to it."""


class S3ServerUnit(
    ServerUnit,
    type="s3.server",
    category=STORES_CATEGORY,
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
    category=STORES_CATEGORY,
    program="stackwire_units.stores.s3.server:existing",
):
    """AWS's S3, or another server with its API, that something else runs."""

    is_aws_by_default = True

    class Args(ManagedServerArgs):
        host: Host | None = None
        """Its name or address, unless a `service` is wired. By default, AWS's in the `region`."""
        user: str
        """The access key, whose secret key is the `password`. To make buckets, it must be allowed
        to make IAM users too.
        """
        tls: bool | None = None
        """Whether to use HTTPS. By default, on port 443 and outside the cluster and loopback."""
        iam: bool = True
        """Whether it has AWS's IAM API. If not, as with MinIO and R2, every bucket's workloads get
        the server's own key.
        """
        region: str = "us-east-1"
        """Where buckets are made, and what requests are signed for."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: S3Server


class S3BucketUnit(
    TenantUnit,
    type="s3.bucket",
    category=STORES_CATEGORY,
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
