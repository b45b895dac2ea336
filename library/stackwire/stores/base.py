"""The entities and base classes that all data store units share.

A server either runs in the cluster (`ServerUnit`) or exists outside the graph
(`ExistingStoreUnit`). A tenant is a database or a bucket on a server, with its own user.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

import stackwire
from stackwire import DataSource, Duration, Entity, Invalid, Model, Secret, Unit
from stackwire.k8s import (
    Amounts,
    Cluster,
    Connection,
    ExposableWorkload,
    Namespace,
    Resources,
    Scheduling,
    SecretObject,
    Service,
)
from stackwire.kit import (
    Bytes,
    DnsName,
    Image,
    IpRange,
    PlacedArgs,
    PlacedInputs,
    PlacedUnit,
    object_name_faults,
    text_rule,
)
from stackwire.net import PortNumber
from stackwire.net.endpoints import Host

STORES_CATEGORY = "Databases and queues"


class ServerAccess(Model):
    """How Stackwire connects to a database or S3 server, and where the server runs."""

    tls: bool | None = None
    """Whether connections use TLS. None means that the server decides."""
    region: str = ""
    """The region of an S3 server."""
    has_iam: bool = True
    """Whether an S3 server has an IAM API, so that each bucket gets its own user."""
    place: Namespace | None = None
    """The namespace in which the server runs, or from which Stackwire reaches the server."""
    relay_image: str | None = None
    """The image of a relay pod to connect through, if only the cluster can reach the server."""
    pods: ExposableWorkload | None = None
    """The server's workload, if the graph runs the server. Its PVC has the same name."""
    image: str | None = None
    is_kept: bool = False
    """Whether the server's volume, databases and buckets are kept when they are destroyed."""
    described_by: str = ""
    """For an existing server, the `GRAPH/ENVIRONMENT` that declares it. The server's `id` is unique
    only there.
    """


class StoreServer(Connection, type="stores.server"):
    """The administrator's connection to a database, cache, queue or S3 server."""

    id: str
    access: ServerAccess = ServerAccess()


class BackupLogin(Model):
    """The credentials of a user who may read all of one database, for backups."""

    user: str
    password: Secret


class StoreTenant(Connection, type="stores.tenant"):
    """The connection to a database or a bucket, with the credentials of its dedicated user."""

    key: str
    """The key of the claim on the database or bucket."""
    incarnation: str = ""
    """A random id that changes whenever the database or bucket is recreated empty."""
    first_address: tuple[str, int, str] | None = None
    """The host, port and name that the database or bucket was created with. They stay the same when
    `--move-data` moves the data.
    """
    source: DataSource | None = None
    backup_login: BackupLogin | None = None
    """Separate credentials for backups, where the regular user may not be able to read
    everything.
    """
    access: ServerAccess = ServerAccess()


def _text(what: str, pattern: str, limit: int, remedy: str) -> AfterValidator:
    return AfterValidator(text_rule(what, pattern, limit, remedy))


Version = Annotated[
    str,
    _text("the version", r"[0-9]+(\.[0-9]+)*([-_][-\w.]*)?", 128, "Use an image tag like 18.1."),
]
"""An image tag that begins with a version number, like `18.1`."""
_SettingName = Annotated[
    str,
    _text(
        "the setting",
        r"[A-Za-z][-\w.]*",
        200,
        "Use the setting's name from the server's documentation.",
    ),
]
_SettingValue = Annotated[
    str, _text("the value", r"[^\0\r\n]*", 4096, "Write the value on one line.")
]


def memory_resources(request: str, limit: str) -> Resources:
    """Return container resources with this memory request and limit, and a small CPU request."""
    return Resources(requests=Amounts(cpu="50m", memory=request), limits=Amounts(memory=limit))


class ServerArgs(PlacedArgs):
    """The args of a data server that runs in the cluster. Subclasses give `version` a default."""

    version: Version
    """The tag of the official image. A version that cannot read the existing data is refused."""
    image: Image | None = None
    """An image to use instead of the official one, such as a mirrored copy. It must contain the
    same programs, and `version` must match it.
    """
    size: Bytes = "10Gi"
    """The size of the server's volume."""
    storage_class: DnsName | None = None
    """The storage class of the server's volume. By default, the cluster's default class."""
    keep: bool = False
    """Keep the server's volume, databases and buckets when their instances are destroyed. The
    graph's next run adopts them again.
    """
    password: Secret | None = None
    """The administrator's password. By default, a password is generated."""
    settings: dict[_SettingName, _SettingValue] = {}
    """The server's configuration settings, named as in its documentation. Changing a setting
    restarts the server.
    """
    resources: Resources = memory_resources("256Mi", "1Gi")
    """The CPU and memory requests and limits of the server's pod."""
    scheduling: Scheduling = Scheduling()
    """Constraints on which nodes the server's pod runs on."""
    patience: Duration = 60
    """How long the server's pod may be stuck before the run fails."""


class ServerInputs(PlacedInputs):
    """The inputs of a data server that runs in the cluster."""

    pull_secrets: list[SecretObject] = []
    """The Secrets for pulling the image from a private registry."""


class ServerUnit(PlacedUnit, type="stores.server", tools=["kubectl"], shows=["version", "size"]):
    """The base class of units that run a data server in the cluster."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """The server settings that users may not override, because the unit's connection, volume and
    probes depend on them.
    """
    oldest: ClassVar[str] = "0"
    """The oldest server version that the unit can run."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from object_name_faults("StatefulSet", instance_id, args.name)
        if not _is_at_least(args.version, cls.oldest):
            remedy = (
                f"Choose {cls.oldest} or later, or run the server yourself and declare it as an "
                "existing server."
            )
            yield Invalid(
                f"version {args.version} is too old for {cls.unit_type}", remedy, ("version",)
            )
        for name in args.settings:
            if name.lower().replace("-", "_") in cls.fixed_settings:
                cause = f"the setting `{name}` is managed by {cls.unit_type} and cannot be changed"
                yield Invalid(cause, "Remove it from `settings`.", ("settings", name))


def _is_at_least(version: str, oldest: str) -> bool:
    """Compare two versions. A short tag like `8.0` counts as the newest release of its series."""
    numbers = [int(part) for part in re.split(r"[-_]", version)[0].split(".")]
    return numbers >= [int(part) for part in oldest.split(".")][: len(numbers)]


class ExistingServerArgs(stackwire.Args):
    """The args of a data server that runs outside the graph."""

    host: Host | None = None
    """The server's host name or IP address. Leave it unset if a `service` is wired."""
    port: PortNumber | None = None
    """The server's port. By default, the wired Service's only port, or else the standard port."""
    password: Secret
    """The password of `user`."""
    tls: bool | None = None
    """Whether to use TLS. By default, TLS is used unless the server is in the cluster or on
    loopback.
    """
    ranges: list[IpRange] = []
    """The IP ranges that `host` resolves to. Network policies need them in clusters without
    Cilium.
    """


class ExistingServerInputs(stackwire.Inputs):
    """The inputs of a data server that runs outside the graph."""

    service: Service | None = None
    """The Service of a server in the cluster, such as one that an operator runs."""
    after: list[Entity] = []
    """Any outputs of other instances that must be deployed before this instance."""


class ManagedServerArgs(ExistingServerArgs):
    """The args of an existing server on which Stackwire creates databases or buckets."""

    through_cluster: bool | None = None
    """Whether Stackwire connects through a temporary relay pod instead of directly. By default, it
    does if a cluster or a namespace is wired and the host is not a loopback address.
    """
    relay_image: Image = "busybox:stable"
    """The image of the relay pod for `through_cluster`. It needs `nc` and `sleep`."""


class DatabaseServerArgs(ManagedServerArgs):
    """The args of an existing PostgreSQL or MySQL server."""

    ca: Path | None = None
    """A PEM file with the CA that signed the server's certificate. By default, the public CAs are
    trusted.
    """
    verify_certificate: bool = True
    """Whether to verify the server's TLS certificate. Without verification, anyone who can
    impersonate the server can read the password.
    """


class ManagedServerInputs(ExistingServerInputs):
    """The inputs of an existing server on which Stackwire creates databases or buckets."""

    cluster: Cluster | None = None
    """The cluster to connect through, if only the cluster can reach the server. You can wire a
    `namespace` instead.
    """
    namespace: Namespace | None = None
    """The namespace from which Stackwire connects to the server."""


class ExistingStoreUnit(Unit, type="stores.existing-server", shows=["host"]):
    """The base class of lookups that describe a data server which runs outside the graph."""

    is_aws_by_default: ClassVar[bool] = False
    """Whether the server defaults to AWS S3 in `region` when it has no `host` and no `service`."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        if getattr(args, "ca", None) and (args.tls is False or not args.verify_certificate):
            cause = "`ca` has no effect when `tls` or `verify_certificate` is false"
            yield Invalid(cause, "Remove `ca`.", ("ca",))
        is_aws = cls.is_aws_by_default and not (args.host or inputs.service)
        if bool(args.host) == bool(inputs.service) and not is_aws:
            yield Invalid(
                "an existing server needs either a `host` or a wired `service`, but not both",
                "Set `host` or wire `service`.",
            )
        if args.ranges and inputs.service:
            yield Invalid(
                "`ranges` has no effect with a wired `service`", "Remove `ranges`.", ("ranges",)
            )
        if getattr(args, "through_cluster", None) and not (inputs.cluster or inputs.namespace):
            remedy = "Wire a `cluster` or a `namespace`."
            yield Invalid(
                "`through_cluster` is set, but no cluster is wired", remedy, ("through_cluster",)
            )


class TenantArgs(stackwire.Args):
    """The args of a database or a bucket."""

    name: str | None = None
    """The name of the database or bucket, and of its user. By default, the instance's id. To rename
    it and keep the data, run with `--move-data`.
    """
    keep: bool = False
    """Keep the database or bucket on its server when the instance is destroyed. The graph's next
    run adopts it again.
    """


class DatabaseArgs(TenantArgs):
    """The args of a database."""

    password: Secret | None = None
    """The password of the database's user. By default, a password is generated."""


class TenantUnit(Unit, type="stores.tenant", tools=["kubectl"], shows=["name"]):
    """The base class of units that create a database or a bucket with a dedicated user."""

    name_rule: ClassVar[tuple[str, int, str]]
    """The rule for valid names: a regular expression, the maximum length in bytes, and the remedy
    to show for an invalid name.
    """

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        pattern, limit, remedy = cls.name_rule
        name = instance_id if args.name is None else args.name
        if len(name.encode()) > limit or not re.fullmatch(pattern, name):
            advice = remedy if args.name else f"Set `name` in the instance's args. {remedy}"
            at = () if args.name is None else ("name",)
            yield Invalid(f"{name!r} is not a valid name for a {cls.unit_type}", advice, at)
