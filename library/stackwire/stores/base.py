"""stackwire.stores.base"""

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


class ServerAccess(Model):
    """How Stackwire itself gets at a server, and what it knows of one that it runs."""

    tls: bool | None = None
    """Whether connections are encrypted. None leaves it to the server."""
    region: str = ""
    """Of S3."""
    has_iam: bool = True
    """Of S3: whether each bucket gets a user of its own."""
    place: Namespace | None = None
    """Where it runs, or where it is reached from."""
    relay_image: str | None = None
    """If only the cluster can reach it: the image of a pod to go through."""
    pods: ExposableWorkload | None = None
    """If the graph runs it. Its volume claim has the same name."""
    image: str | None = None
    is_kept: bool = False
    """Whether the server's volume, databases and buckets outlast a destroy."""
    described_by: str = ""
    """For an existing server, the `GRAPH/ENVIRONMENT` in which its `id` is unique."""


class StoreServer(Connection, type="stores.server"):
    """A server, as its administrator connects to it."""

    id: str
    access: ServerAccess = ServerAccess()


class BackupLogin(Model):
    """A user who may read all of one database."""

    user: str
    password: Secret


class StoreTenant(Connection, type="stores.tenant"):
    """A database or a bucket, as its own user connects to it."""

    key: str
    """Of its claim."""
    incarnation: str = ""
    """Changes whenever it is made anew, and so is empty again."""
    first_address: tuple[str, int, str] | None = None
    """The host, the port and the name that this incarnation had at first. A move keeps them."""
    source: DataSource | None = None
    backup_login: BackupLogin | None = None
    """If the tenant's own user may not be able to read everything."""
    access: ServerAccess = ServerAccess()


# MERGED stackwire.stores.servers: What the declarations of all servers share.


STORES_CATEGORY = "Databases and queues"


def _text(what: str, pattern: str, limit: int, remedy: str) -> AfterValidator:
    return AfterValidator(text_rule(what, pattern, limit, remedy))


Version = Annotated[
    str, _text("the version", r"[0-9]+(\.[0-9]+)*([-_][-\w.]*)?", 128, "Write a tag, like 18.1.")
]
"""The tag of an image, which begins with its version."""
_SettingName = Annotated[
    str, _text("the setting", r"[A-Za-z][-\w.]*", 200, "Spell it as the server's own docs do.")
]
_SettingValue = Annotated[str, _text("the value", r"[^\0\r\n]*", 4096, "Write it on one line.")]


def memory_resources(request: str, limit: str) -> Resources:
    """Return resources with this much memory."""
    return Resources(requests=Amounts(cpu="50m", memory=request), limits=Amounts(memory=limit))


class ServerArgs(PlacedArgs):
    """The args of a server in the cluster. A unit gives `version` its default."""

    version: Version
    """The tag of the official image. A change that the data cannot follow is refused."""
    image: Image | None = None
    """Another image with the same programs, such as a mirror's. Keep `version` in step with it."""
    size: Bytes = "10Gi"
    """Of its volume."""
    storage_class: DnsName | None = None
    """By default, the cluster's default class."""
    keep: bool = False
    """Leave the server's volume, databases and buckets in place when they are destroyed. The
    graph's next run takes them back.
    """
    password: Secret | None = None
    """The administrator's. By default, one is generated."""
    settings: dict[_SettingName, _SettingValue] = {}
    """The server's own, as its docs spell them. A change restarts it."""
    resources: Resources = memory_resources("256Mi", "1Gi")
    """Requests and limits."""
    scheduling: Scheduling = Scheduling()
    """Where its pod runs."""
    patience: Duration = 60
    """How long its pod may be stuck before the run fails."""


class ServerInputs(PlacedInputs):
    """The inputs of a server in the cluster."""

    pull_secrets: list[SecretObject] = []
    """For private registries."""


class ServerUnit(PlacedUnit, type="stores.server", tools=["kubectl"], shows=["version", "size"]):
    """The base of units that run a server in the cluster."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Those that the unit's wires, volume and probes depend on."""
    oldest: ClassVar[str] = "0"
    """The first version that the unit can run."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        yield from object_name_faults("StatefulSet", instance_id, args.name)
        if not _is_at_least(args.version, cls.oldest):
            remedy = f"Choose {cls.oldest} or later, or run it otherwise as an existing server."
            yield Invalid("the unit cannot run so old a version", remedy, ("version",))
        for name in args.settings:
            if name.lower().replace("-", "_") in cls.fixed_settings:
                yield Invalid("the unit sets this itself", "Remove it.", ("settings", name))


def _is_at_least(version: str, oldest: str) -> bool:
    """A tag with fewer numbers stands for the newest of its series."""
    own = [int(each) for each in re.split(r"[-_]", version)[0].split(".")]
    return own >= [int(each) for each in oldest.split(".")][: len(own)]


class ExistingServerArgs(stackwire.Args):
    """The args of a server that something else runs."""

    host: Host | None = None
    """Its name or address, unless a `service` is wired."""
    port: PortNumber | None = None
    """By default the usual one, or the wired service's only one."""
    password: Secret
    """That user's."""
    tls: bool | None = None
    """Whether to encrypt connections. By default, those that leave the cluster and loopback."""
    ranges: list[IpRange] = []
    """The addresses that the host name stands for, for network policies without Cilium."""


class ExistingServerInputs(stackwire.Inputs):
    """The inputs of a server that something else runs."""

    service: Service | None = None
    """The way to a server in the cluster, such as an operator's."""
    after: list[Entity] = []
    """Anything that must be deployed first."""


class ManagedServerArgs(ExistingServerArgs):
    """The args of an existing server on which Stackwire makes databases or buckets."""

    through_cluster: bool | None = None
    """Whether Stackwire reaches it through a short-lived pod, and not from where the command runs.
    By default it does if a cluster or a namespace is wired, unless the host is this machine.
    """
    relay_image: Image = "busybox:stable"
    """Of that pod. It needs `nc` and `sleep`."""


class DatabaseServerArgs(ManagedServerArgs):
    """The args of an existing PostgreSQL or MySQL server."""

    ca: Path | None = None
    """A PEM file with the authority that has signed its certificate. By default, a public one."""
    verify_certificate: bool = True
    """Without this, TLS hides the password only from those who cannot pose as the server."""


class ManagedServerInputs(ExistingServerInputs):
    """The inputs of an existing server on which Stackwire makes databases or buckets."""

    cluster: Cluster | None = None
    """Wire this or a namespace, if only the cluster can reach the server."""
    namespace: Namespace | None = None
    """Where the server is reached from."""


class ExistingStoreUnit(Unit, type="stores.existing-server", shows=["host"]):
    """The base of units that describe a server which something else runs."""

    is_aws_by_default: ClassVar[bool] = False
    """With neither a `host` nor a `service`, the server is AWS's, in the `region`."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        if getattr(args, "ca", None) and (args.tls is False or not args.verify_certificate):
            yield Invalid("no certificate is verified with these args", "Remove `ca`.", ("ca",))
        is_aws = cls.is_aws_by_default and not (args.host or inputs.service)
        if bool(args.host) == bool(inputs.service) and not is_aws:
            yield Invalid("it needs either a `host` or a wired `service`", "Give exactly one.")
        if args.ranges and inputs.service:
            yield Invalid("a wired service needs no ranges", "Remove them.", ("ranges",))
        if getattr(args, "through_cluster", None) and not (inputs.cluster or inputs.namespace):
            remedy = "Wire a `cluster` or a `namespace`."
            yield Invalid("there is no cluster to go through", remedy, ("through_cluster",))


# MERGED stackwire.stores.tenants: What the declarations of databases and buckets share.


class TenantArgs(stackwire.Args):
    """The args of a database or a bucket."""

    name: str | None = None
    """Its name, and its user's. By default, the instance's id. To keep the data under a new name,
    run with `--move-data`.
    """
    keep: bool = False
    """Leave it on its server when it is destroyed. The graph's next run takes it back."""


class DatabaseArgs(TenantArgs):
    """The args of a database."""

    password: Secret | None = None
    """Its user's. By default, one is generated."""


class TenantUnit(Unit, type="stores.tenant", tools=["kubectl"], shows=["name"]):
    """The base of units that make a database or a bucket, with a user of its own."""

    name_rule: ClassVar[tuple[str, int, str]]
    """A pattern for its name, the most bytes that it may have, and the same in words."""

    @classmethod
    def check(cls, instance_id: str, args: Any, inputs: Any) -> Iterator[Invalid]:
        pattern, limit, remedy = cls.name_rule
        name = instance_id if args.name is None else args.name
        if len(name.encode()) > limit or not re.fullmatch(pattern, name):
            advice = remedy if args.name else f"Set `name` in its args. {remedy}"
            at = () if args.name is None else ("name",)
            yield Invalid(f"the server would not take the name {name!r}", advice, at)
