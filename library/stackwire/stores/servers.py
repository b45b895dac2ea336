"""What the declarations of all servers share."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

import stackwire
from stackwire import Duration, Entity, Invalid, Secret, Unit
from stackwire.k8s import Amounts, Cluster, Namespace, Resources, Scheduling, SecretObject, Service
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

STORES = "Databases and queues"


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


def sized(request: str, limit: str) -> Resources:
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
    resources: Resources = sized("256Mi", "1Gi")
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
