"""How a workload's pods are placed, stored, scaled and replaced."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from stackwire import Duration, Invalid, Model
from stackwire.k8s.args.container import RunAs
from stackwire.k8s.args.texts import MountPath, PortName
from stackwire.kit import Bytes, Count, DnsLabel, DnsName, LabelKey, Labels

AccessMode = Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"]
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
Share = Count | Annotated[str, AfterValidator(_check_percentage)]


class Storage(Model):
    size: Bytes
    """Like `10Gi`."""
    storage_class: DnsName | None = None
    """By default, the cluster's default class."""
    access_modes: list[AccessMode] = ["ReadWriteOnce"]
    """Who may mount it at once."""


class PodVolume(Model):
    """An empty folder that lasts as long as the pod, unless `host_path` is set."""

    memory: bool = False
    """Keep it in memory."""
    size: Bytes | None = None
    """The most that it may hold."""
    host_path: MountPath | None = None
    """A path on the node instead."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.host_path and (self.memory or self.size):
            raise Invalid("a path on the node has no `memory` or `size`", "Remove them.")
        return self


class PodSecurity(RunAs):
    fs_group: Count | None = None
    """The group that owns its volumes."""
    default_fs_group: Count | None = None
    """The same, except on OpenShift, which chooses that group itself and refuses another."""
    seccomp: Literal["RuntimeDefault", "Unconfined"] | None = None
    """The filter on system calls."""


class Toleration(Model):
    key: LabelKey | None = None
    """The taint's key. By default, any."""
    value: str | None = None
    """Its value. By default, any."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """By default, any."""


class Scheduling(Model):
    node_selector: Labels = {}
    """Labels that its nodes must have."""
    tolerations: list[Toleration] = []
    """Taints that it accepts."""
    spread: list[LabelKey] = []
    """Node labels to spread its pods over where possible, like `topology.kubernetes.io/zone`."""
    affinity: dict[str, Any] = {}
    """As Kubernetes takes it."""
    priority_class: DnsName | None = None
    """The name of a PriorityClass."""


class Autoscale(Model):
    min: _Positive = 1
    """The fewest pods."""
    max: _Positive
    """The most pods."""
    cpu: _Positive | None = None
    """The target use of CPU, in percent of the request. 80 if no target is set."""
    memory: _Positive | None = None
    """The target use of memory, in percent of the request."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise Invalid(f"min, {self.min}, is above max, {self.max}", "Swap them.")
        return self


class DisruptionBudget(Model):
    min_available: Share | None = None
    """How many pods must stay up while nodes are drained."""
    max_unavailable: Share | None = None
    """Or how many may be down."""

    @model_validator(mode="after")
    def _one_of_two(self) -> Self:
        if (self.min_available is None) == (self.max_unavailable is None):
            raise Invalid(
                "a budget has one of `min_available` and `max_unavailable`", "Give exactly one."
            )
        return self


class Rollout(Model):
    strategy: Literal["RollingUpdate", "Recreate", "OnDelete"] | None = None
    """Recreate is for Deployments, OnDelete for StatefulSets and DaemonSets."""
    max_surge: Share | None = None
    """How many extra pods there may be."""
    max_unavailable: Share | None = None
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
    """How often a failed pod is tried again. Kubernetes' default is 6."""
    restart: Literal["Never", "OnFailure"] = "Never"
    """Whether a retry reuses the pod."""
    completions: Count | None = None
    """How many pods must succeed."""
    parallelism: Count | None = None
    """How many run at once."""
    deadline: Duration | None = None
    """When it fails for taking too long."""
