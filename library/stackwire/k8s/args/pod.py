"""Workload args for DNS, scheduling, scaling, rollouts, jobs and volumes."""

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

_Positive = Annotated[Count, Field(gt=0)]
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


def _check_percentage(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,4}%", text):
        raise Invalid(
            f"{text!r} is not a number of pods", "Write a count like 1, or a percentage like 25%."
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
    """The pod's DNS policy. By default, the pod uses the cluster's DNS server."""
    nameservers: list[IpAddress] = []
    """Additional DNS servers."""
    searches: list[str] = []
    """Additional DNS search domains."""
    options: dict[str, str] = {}
    """Resolver options, such as `{ndots: 2}`. Use an empty string for an option that has no value.
    """
    hosts: dict[IpAddress, list[str]] = {}
    """Entries for /etc/hosts: the host names of each IP address."""


class Toleration(Model):
    key: LabelKey | None = None
    """The key of the taint to tolerate. By default, any key."""
    value: str | None = None
    """The value of the taint to tolerate. By default, any value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The effect of the taint to tolerate. By default, any effect."""
    duration: Duration | None = None
    """How long a pod may stay on a node that has a NoExecute taint. By default, indefinitely."""
    omit_operator: bool = False
    """Omit `operator: Equal`, the Kubernetes default, from the manifest. Use this to match a
    running workload, so that its pods do not restart.
    """


class Scheduling(Model):
    node_selector: Labels = {}
    """Labels that a node must have to run the pods."""
    tolerations: list[Toleration] = []
    """The node taints that the pods tolerate."""
    spread: list[LabelKey] = []
    """Node labels to spread the pods across where possible, such as `topology.kubernetes.io/zone`.
    """
    spread_constraints: list[dict[str, Any]] = []
    """Topology spread constraints in Kubernetes' own format, for what `spread` cannot express."""
    affinity: dict[str, Any] = {}
    """The pod's `affinity`, in Kubernetes' own format."""
    keep_empty_affinity: bool = False
    """Write `affinity: {}` in the manifest, as some Helm charts do. Use this to match a running
    workload, so that its pods do not restart.
    """
    priority_class: DnsName | None = None
    """The name of the pods' PriorityClass."""
    runtime_class: DnsName | None = None
    """The name of the pods' RuntimeClass."""
    scheduler: DnsName | None = None
    """The name of the scheduler to use instead of the default scheduler. In Kubernetes,
    `schedulerName`.
    """
    node: DnsName | None = None
    """The name of the node that the pods must run on. In Kubernetes, `nodeName`."""
    os: Literal["linux", "windows"] | None = None
    """The operating system that the pods need."""


class Autoscale(Model):
    min: _Positive = 1
    """The minimum number of pods. In Kubernetes, `minReplicas`."""
    max: _Positive
    """The maximum number of pods. In Kubernetes, `maxReplicas`."""
    cpu: _Positive | None = None
    """The target CPU usage, as a percentage of the request. It is 80 if no other target is set."""
    memory: _Positive | None = None
    """The target memory usage, as a percentage of the request."""
    metrics: list[dict[str, Any]] = []
    """Additional HorizontalPodAutoscaler metrics, in Kubernetes' own format."""
    behavior: dict[str, Any] = {}
    """The HorizontalPodAutoscaler's `behavior`, which limits how fast it scales."""
    name: DnsName | None = None
    """The name of the HorizontalPodAutoscaler. By default, the workload's name."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise Invalid(
                f"the autoscaler's `min` ({self.min}) is above its `max` ({self.max})",
                "Lower `min` or raise `max`.",
            )
        return self


class DisruptionBudget(Model):
    min_available: CountOrPercent | None = None
    """How many pods must stay available while nodes are drained."""
    max_unavailable: CountOrPercent | None = None
    """How many pods may be unavailable while nodes are drained. Use this instead of
    `min_available`.
    """
    name: DnsName | None = None
    """The name of the PodDisruptionBudget. By default, the workload's name."""

    @model_validator(mode="after")
    def _one_of_two(self) -> Self:
        if (self.min_available is None) == (self.max_unavailable is None):
            raise Invalid(
                "a disruption budget needs exactly one of `min_available` and `max_unavailable`",
                "Set one of them.",
            )
        return self


class Rollout(Model):
    strategy: Literal["RollingUpdate", "Recreate", "OnDelete"] | None = None
    """How pods are replaced. Recreate is for Deployments, and OnDelete for StatefulSets and
    DaemonSets. By default RollingUpdate, or Recreate for a Deployment that mounts a ReadWriteOnce
    volume.
    """
    max_surge: CountOrPercent | None = None
    """How many extra pods may run during a rolling update."""
    max_unavailable: CountOrPercent | None = None
    """How many pods may be unavailable during a rolling update."""
    partition: Count | None = None
    """For a StatefulSet, update only the pods with this ordinal or a higher one."""
    min_ready: Duration | None = None
    """How long a new pod must be ready before it counts as available."""
    deadline: Duration | None = None
    """How long a Deployment's rollout may make no progress before Kubernetes reports it as failed.
    In Kubernetes, `progressDeadlineSeconds`.
    """
    history: Count | None = None
    """How many earlier revisions of the workload Kubernetes keeps. In Kubernetes,
    `revisionHistoryLimit`.
    """


class HeadlessService(Model):
    name: DnsLabel | None = None
    """The name of the StatefulSet's headless Service. By default, `NAME-pods`."""
    ports: list[PortName] = []
    """The names of the container ports to list in the headless Service."""
    existing: bool = False
    """Use an existing headless Service instead of creating one."""


class JobSettings(Model):
    schedule: Schedule | None = None
    """The cron schedule of a CronJob, such as `0 3 * * *`."""
    time_zone: str | None = None
    """The time zone of the schedule, such as `Europe/Paris`."""
    concurrency: Literal["Allow", "Forbid", "Replace"] | None = None
    """What a CronJob does if its previous Job is still running. In Kubernetes, `concurrencyPolicy`.
    """
    suspend: bool | None = None
    """Suspend the Job or CronJob, so that it starts no pods."""
    retries: Count | None = None
    """How many times a failed pod is retried. By default 0 for a Job, and 6 for a CronJob. In
    Kubernetes, `backoffLimit`.
    """
    restart: Literal["Never", "OnFailure"] = "Never"
    """The restart policy. `OnFailure` retries in the same pod, and `Never` in a new pod. In
    Kubernetes, `restartPolicy`.
    """
    completions: Count | None = None
    """How many pods must succeed for the Job to complete."""
    parallelism: Count | None = None
    """How many of the Job's pods run at the same time."""
    deadline: Duration | None = None
    """How long the Job may run before it fails. In Kubernetes, `activeDeadlineSeconds`."""
    ttl: Duration | None = None
    """How long Kubernetes keeps a finished Job. Stackwire does not rerun a Job that was deleted
    this way.
    """
    indexed: bool = False
    """Give each of the Job's pods an index, from 0 to `completions` - 1."""
    failure_policy: dict[str, Any] = {}
    """The Job's `podFailurePolicy`, which decides which pod failures count as retries."""
    starting_deadline: Duration | None = None
    """How long after its scheduled time a CronJob may still start a Job."""
    keep_succeeded: Count | None = None
    """How many successful Jobs a CronJob keeps. Kubernetes' default is 3. In Kubernetes,
    `successfulJobsHistoryLimit`.
    """
    keep_failed: Count | None = None
    """How many failed Jobs a CronJob keeps. Kubernetes' default is 1. In Kubernetes,
    `failedJobsHistoryLimit`.
    """
    labels: Labels = {}
    """Labels for the Jobs that a CronJob creates."""
    annotations: Annotations = {}
    """Annotations for the Jobs that a CronJob creates."""
    label_pods: bool = True
    """Whether the Job's pods get the workload's selector labels. If false, they get only
    `pod_labels`, so Stackwire cannot find their logs and its network policies cannot select them.
    """


def _octal(mode: Any) -> str:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", str(mode)):
        raise Invalid(f"{mode!r} is not a file mode", "Write the mode in octal, like 0440.")
    return f"0{str(mode)[-3:]}"


def _check_class_or_empty(name: str) -> str:
    return name and _check_class(name)


FileMode = Annotated[str, BeforeValidator(_octal)]


class Storage(Model):
    size: Bytes
    """The size of the volume, such as `10Gi`."""
    storage_class: Annotated[str, AfterValidator(_check_class_or_empty)] | None = None
    """The StorageClass. By default, the cluster's default class. An empty string means no class."""
    access_modes: list[AccessMode] = ["ReadWriteOnce"]
    """The access modes, which decide how many nodes or pods may mount the volume at once."""
    labels: Labels = {}
    """Labels for the PersistentVolumeClaim."""
    annotations: Annotations = {}
    """Annotations for the PersistentVolumeClaim."""
    volume_name: DnsName | None = None
    """The name of the PersistentVolume to bind to."""
    volume_selector: dict[str, Any] = {}
    """A Kubernetes label selector for the PersistentVolumes that the volume may bind to."""
    data_source: dict[str, str] = {}
    """The snapshot or PersistentVolumeClaim to copy the initial data from, as a Kubernetes
    `dataSource`.
    """


class Files(Model):
    """Files that Kubernetes writes into a volume, from a ConfigMap, a Secret or pod fields."""

    config: str | None = None
    """The name of a wired ConfigMap or Secret whose keys become files."""
    items: dict[str, DataKey] = {}
    """The keys of `config` to include, by the file path that each gets. By default, all keys."""
    optional: bool | None = None
    """Start the pod even if `config`, or a key in `items`, does not exist."""
    fields: dict[str, str] = {}
    """Pod fields to write as files, by file path: `{labels: metadata.labels}`."""

    @model_validator(mode="after")
    def _require_config(self) -> Self:
        if (self.items or self.optional) and not self.config:
            raise Invalid(
                "`items` and `optional` apply only together with `config`",
                "Set `config`, or remove them.",
            )
        return self


class Projection(Files):
    """One source of a projected volume."""

    token: str | None = None
    """The file path for a token of the pod's service account."""
    audience: str | None = None
    """The audience of the service account token. By default, the API server."""
    lifetime: Annotated[Duration, Field(ge=600)] | None = None
    """How long the service account token is valid. By default, 1h."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.config, self.fields, self.token))) != 1:
            raise Invalid(
                "a projected source needs exactly one of `config`, `fields` and `token`",
                "Set one of them.",
            )
        if (self.audience or self.lifetime) and not self.token:
            raise Invalid(
                "`audience` and `lifetime` apply only together with `token`", "Remove them."
            )
        return self


class PodVolume(Files):
    """A volume of a pod. By default it is an emptyDir: an empty folder that lasts as long as the
    pod.
    """

    memory: bool = False
    """Keep the emptyDir in memory."""
    size: Bytes | None = None
    """The size limit of the emptyDir."""
    host_path: MountPath | None = None
    """A path on the node to mount instead of an emptyDir."""
    host_path_type: HostPathType | None = None
    """The kind of file or folder that must exist at `host_path`."""
    projected: list[Projection] = []
    """Several sources whose files are combined in one folder."""
    mode: FileMode | None = None
    """The mode of the files from `config`, `fields` or `projected`, such as `0440`."""
    ephemeral: Storage | None = None
    """A PersistentVolumeClaim that is created and deleted with the pod."""
    other: dict[str, Any] = {}
    """Any other volume source, in Kubernetes' own format: `{csi: {driver: …}}`, `{nfs: …}`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.host_path and (self.memory or self.size):
            raise Invalid(
                "`memory` and `size` do not apply to a `host_path` volume", "Remove them."
            )
        files = (self.config, self.fields, self.projected)
        others = (self.memory or self.size, self.host_path, self.ephemeral, self.other)
        if sum(map(bool, (*files, *others))) > 1:
            raise Invalid(
                "the volume has more than one source",
                "Split it into several volumes, or combine files with `projected`.",
            )
        if (self.mode and not any(files)) or (self.host_path_type and not self.host_path):
            cause = (
                "`mode` applies only together with `config`, `fields` or `projected`, and "
                "`host_path_type` only with `host_path`"
            )
            raise Invalid(cause, "Remove the field that does not apply.")
        return self


class ClaimRetention(Model):
    when_deleted: Literal["Retain", "Delete"] = "Retain"
    """Whether the PersistentVolumeClaims and their data are kept when the StatefulSet is deleted.
    """
    when_scaled: Literal["Retain", "Delete"] = "Retain"
    """Whether a pod's PersistentVolumeClaims are kept when scaling down removes the pod."""
