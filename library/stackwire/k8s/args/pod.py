"""How a workload's pods are placed, stored, scaled and replaced."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stackwire import Duration, Invalid, Model
from stackwire.k8s.args.strings import MountPath, PortName
from stackwire.kit import (
    Annotations,
    Bytes,
    Count,
    DataKey,
    DnsLabel,
    DnsName,
    IpAddress,
    LabelKey,
    Labels,
    text_rule,
)

# MERGED stackwire.k8s.args.pods: How a workload's pods are placed, stored, scaled and replaced.


_Positive = Annotated[Count, Field(gt=0)]


def _check_percentage(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,4}%", text):
        raise Invalid(
            f"{text!r} is not a number of pods", "Write a count like 1, or a share like 25%."
        )
    return text


def _check_schedule(text: str) -> str:
    is_macro = re.fullmatch(
        r"@(yearly|annually|monthly|weekly|daily|midnight|hourly|every \w+)", text
    )
    if not is_macro and not re.fullmatch(r"([-\w*?/,]+ +){4}[-\w*?/,]+", text.strip()):
        raise Invalid(
            f"{text!r} is not a cron schedule", "Write five fields, like '0 3 * * *', or @daily."
        )
    return text


Schedule = Annotated[str, AfterValidator(_check_schedule)]
CountOrPercent = Count | Annotated[str, AfterValidator(_check_percentage)]


class DnsSettings(Model):
    policy: Literal["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"] | None = None
    """By default, the cluster's resolver."""
    nameservers: list[IpAddress] = []
    """Further resolvers."""
    searches: list[str] = []
    """Further domains to search."""
    options: dict[str, str] = {}
    """Like `{ndots: 2}`. One that takes no value has an empty text."""
    hosts: dict[IpAddress, list[str]] = {}
    """For /etc/hosts: the names of each address."""


class Toleration(Model):
    key: LabelKey | None = None
    """The taint's key. By default, any."""
    value: str | None = None
    """Its value. By default, any."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """By default, any."""
    duration: Duration | None = None
    """How long it stays on a node with a NoExecute taint. By default, for good."""
    omit_operator: bool = False
    """Leave `Equal` unsaid, which means the same, to match pods that run already."""


class Scheduling(Model):
    node_selector: Labels = {}
    """Labels that its nodes must have."""
    tolerations: list[Toleration] = []
    """Taints that it accepts."""
    spread: list[LabelKey] = []
    """Node labels to spread its pods over where possible, like `topology.kubernetes.io/zone`."""
    spread_constraints: list[dict[str, Any]] = []
    """The same in full, as Kubernetes takes them."""
    affinity: dict[str, Any] = {}
    """As Kubernetes takes it."""
    keep_empty_affinity: bool = False
    """Write it as `{}`, to match pods that run already. Some charts have it so."""
    priority_class: DnsName | None = None
    """The name of a PriorityClass."""
    runtime_class: DnsName | None = None
    """The name of a RuntimeClass."""
    scheduler: DnsName | None = None
    """Another scheduler's name."""
    node: DnsName | None = None
    """The one node to run on."""
    os: Literal["linux", "windows"] | None = None
    """The operating system that it needs."""


class Autoscale(Model):
    min: _Positive = 1
    """The fewest pods."""
    max: _Positive
    """The most pods."""
    cpu: _Positive | None = None
    """The target use of CPU, in percent of the request. 80 if no target is set."""
    memory: _Positive | None = None
    """The target use of memory, in percent of the request."""
    metrics: list[dict[str, Any]] = []
    """Further targets, as Kubernetes takes them."""
    behavior: dict[str, Any] = {}
    """How quickly it scales, as Kubernetes takes it."""
    name: DnsName | None = None
    """The autoscaler's. By default, the workload's."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise Invalid(f"min, {self.min}, is above max, {self.max}", "Swap them.")
        return self


class DisruptionBudget(Model):
    min_available: CountOrPercent | None = None
    """How many pods must stay up while nodes are drained."""
    max_unavailable: CountOrPercent | None = None
    """Or how many may be down."""
    name: DnsName | None = None
    """The budget's. By default, the workload's."""

    @model_validator(mode="after")
    def _one_of_two(self) -> Self:
        if (self.min_available is None) == (self.max_unavailable is None):
            raise Invalid(
                "a budget has one of `min_available` and `max_unavailable`", "Give exactly one."
            )
        return self


class Rollout(Model):
    strategy: Literal["RollingUpdate", "Recreate", "OnDelete"] | None = None
    """Recreate is for Deployments, OnDelete for StatefulSets and DaemonSets. By default
    RollingUpdate, or Recreate for a Deployment that mounts a ReadWriteOnce volume.
    """
    max_surge: CountOrPercent | None = None
    """How many extra pods there may be."""
    max_unavailable: CountOrPercent | None = None
    """How many pods may be missing."""
    partition: Count | None = None
    """Of a StatefulSet, update only the pods from this number on."""
    min_ready: Duration | None = None
    """How long a pod must be ready to count."""
    deadline: Duration | None = None
    """When a Deployment reports that it makes no progress."""
    history: Count | None = None
    """How many earlier revisions to keep."""


class HeadlessService(Model):
    name: DnsLabel | None = None
    """By default `NAME-pods`."""
    ports: list[PortName] = []
    """Container ports to list in it."""
    existing: bool = False
    """Something else makes it."""


class JobSettings(Model):
    schedule: Schedule | None = None
    """When a CronJob runs, like `0 3 * * *`."""
    time_zone: str | None = None
    """Of the schedule, like `Europe/Paris`."""
    concurrency: Literal["Allow", "Forbid", "Replace"] | None = None
    """What a CronJob does if the last run is still going."""
    suspend: bool | None = None
    """Start nothing for now."""
    retries: Count | None = None
    """How often a failed pod is tried again. By default 0 for a Job, and 6 for a CronJob."""
    restart: Literal["Never", "OnFailure"] = "Never"
    """Whether a retry reuses the pod."""
    completions: Count | None = None
    """How many pods must succeed."""
    parallelism: Count | None = None
    """How many run at once."""
    deadline: Duration | None = None
    """When it fails for taking too long."""
    ttl: Duration | None = None
    """How long a finished Job is kept. That it is gone does not make it run again."""
    indexed: bool = False
    """Give each pod a number, from 0 to below `completions`."""
    failure_policy: dict[str, Any] = {}
    """Which failures count, as Kubernetes takes it."""
    starting_deadline: Duration | None = None
    """How late a CronJob may still start."""
    keep_succeeded: Count | None = None
    """How many of a CronJob's Jobs that succeeded are kept. Kubernetes' default is 3."""
    keep_failed: Count | None = None
    """How many that failed are kept. Kubernetes' default is 1."""
    labels: Labels = {}
    """For a CronJob's Jobs."""
    annotations: Annotations = {}
    """For a CronJob's Jobs."""
    label_pods: bool = True
    """If not, its pods get only `pod_labels`, and neither logs nor network policy find them."""


# MERGED stackwire.k8s.args.volumes: What a pod can mount.


AccessMode = Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"]
HostPathType = Literal[
    "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice"
]


_check_class = text_rule(
    "the name",
    r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?",
    253,
    "Use lower-case letters, digits, '-' and '.'.",
)


def _octal(mode: Any) -> str:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", str(mode)):
        raise Invalid(f"{mode!r} is not a file's mode", "Write it in octal, like 0440.")
    return f"0{str(mode)[-3:]}"


def _check_class_or_empty(name: str) -> str:
    return name and _check_class(name)


FileMode = Annotated[str, BeforeValidator(_octal)]


class Storage(Model):
    size: Bytes
    """Like `10Gi`."""
    storage_class: Annotated[str, AfterValidator(_check_class_or_empty)] | None = None
    """By default, the cluster's default class. An empty text is no class."""
    access_modes: list[AccessMode] = ["ReadWriteOnce"]
    """Who may mount it at once."""
    labels: Labels = {}
    """For the volume claim."""
    annotations: Annotations = {}
    """For the volume claim."""
    volume_name: DnsName | None = None
    """A PersistentVolume to bind to."""
    volume_selector: dict[str, Any] = {}
    """Which PersistentVolumes it may bind to, as Kubernetes takes it."""
    data_source: dict[str, str] = {}
    """A snapshot or a claim to start from, as Kubernetes takes it."""


class Files(Model):
    """Files that Kubernetes writes: of a config map or a secret, or of the pod's fields."""

    config: str | None = None
    """A wired config map or secret."""
    items: dict[str, DataKey] = {}
    """Only these of its keys, by the path that each gets."""
    optional: bool | None = None
    """Start even if it, or one of those keys, does not exist."""
    fields: dict[str, str] = {}
    """By path, a field of the pod: `{labels: metadata.labels}`."""

    @model_validator(mode="after")
    def _has_its_config(self) -> Self:
        if (self.items or self.optional) and not self.config:
            raise Invalid("`items` and `optional` go with `config`", "Add that, or remove them.")
        return self


class Projection(Files):
    """One part of a projected volume."""

    token: str | None = None
    """The path of a token of the pod's account."""
    audience: str | None = None
    """Whom that token is for. By default, the API server."""
    lifetime: Annotated[Duration, Field(ge=600)] | None = None
    """How long it is valid. By default 1h."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.config, self.fields, self.token))) != 1:
            raise Invalid("a part is one of `config`, `fields` and `token`", "Give exactly one.")
        if (self.audience or self.lifetime) and not self.token:
            raise Invalid("`audience` and `lifetime` go with `token`", "Remove them.")
        return self


class PodVolume(Files):
    """An empty folder that lasts as long as the pod, unless it is said to be something else."""

    memory: bool = False
    """Keep it in memory."""
    size: Bytes | None = None
    """The most that it may hold."""
    host_path: MountPath | None = None
    """A path on the node instead."""
    host_path_type: HostPathType | None = None
    """What must be at that path."""
    projected: list[Projection] = []
    """Files from several sources in one folder."""
    mode: FileMode | None = None
    """Of the files from `config`, `fields` or `projected`, like `0440`."""
    ephemeral: Storage | None = None
    """A volume claim that comes and goes with the pod."""
    other: dict[str, Any] = {}
    """Any other source, as Kubernetes takes it: `{csi: {driver: …}}`, `{nfs: …}`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.host_path and (self.memory or self.size):
            raise Invalid("a path on the node has no `memory` or `size`", "Remove them.")
        files = (self.config, self.fields, self.projected)
        others = (self.memory or self.size, self.host_path, self.ephemeral, self.other)
        if sum(map(bool, (*files, *others))) > 1:
            raise Invalid("a volume is of one kind", "Make it two, or use `projected`.")
        if (self.mode and not any(files)) or (self.host_path_type and not self.host_path):
            cause = "`mode` goes with files, and `host_path_type` with `host_path`"
            raise Invalid(cause, "Remove it.")
        return self


class ClaimRetention(Model):
    when_deleted: Literal["Retain", "Delete"] = "Retain"
    """What becomes of the claims, and their data, when the StatefulSet goes."""
    when_scaled: Literal["Retain", "Delete"] = "Retain"
    """What becomes of a pod's claims when it is scaled away."""
