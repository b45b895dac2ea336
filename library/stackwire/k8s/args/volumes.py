"""What a pod can mount."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stackwire import Duration, Invalid, Model
from stackwire.k8s.args.texts import MountPath
from stackwire.kit import Annotations, Bytes, DataKey, DnsName, Labels, text_rule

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


def _class_or_none(name: str) -> str:
    return name and _check_class(name)


FileMode = Annotated[str, BeforeValidator(_octal)]


class Storage(Model):
    size: Bytes
    """Like `10Gi`."""
    storage_class: Annotated[str, AfterValidator(_class_or_none)] | None = None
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
