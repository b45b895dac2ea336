"""Units for ConfigMaps, Secrets and persistent volumes."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

import stackwire
from stackwire import OWN_INSTANCE, Invalid, Late, Model, Remark, Secret
from stackwire.k8s.args.locations import Foresee, location_fields
from stackwire.k8s.args.pod import Storage
from stackwire.k8s.entities import ConfigMap, SecretObject, Volume
from stackwire.kit import DataKey, InlineSecretArgs, PlacedArgs, PlacedInputs, PlacedUnit

_MAX_BYTES = 1 << 20
_Length = Annotated[int, Field(ge=8, le=1024)]


class GeneratedValue(Model):
    """A random value that a Secret generates."""

    length: _Length = 32
    """The number of characters. For `base64`, the number of bytes that are encoded."""
    format: Literal["alphanumeric", "hex", "base64"] = "alphanumeric"
    """The characters that the value consists of."""


class ConfigMapUnit(
    PlacedUnit,
    type="k8s.config-map",
    category="Configuration and storage",
    program="stackwire_units.k8s.storage:config_map",
    shows=["data", "files"],
    role="supporting",
    icon=("¶", "grey"),
):
    """A ConfigMap with settings and files for containers.

    A change updates the ConfigMap in place, and restarts the pods of the workloads wired to it.
    """

    class Args(InlineSecretArgs, PlacedArgs):
        data: dict[DataKey, Late[str]] = {}
        """The ConfigMap's string values, by key."""
        files: dict[DataKey, Path] = {}
        """Files whose content becomes the value of a key. They may be binary. A folder adds each of
        its files, except hidden files, with the file name as the key.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        config: ConfigMap

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        for key in args.data.keys() & args.files.keys():
            yield Invalid(
                f"the key '{key}' is in both `data` and `files`",
                "Remove one of the two entries.",
                ("files", key),
            )

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {
            "keys": [*args.data, *args.files],
            "files": args.files,
        }

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        try:
            files_by_key(args.files, (foresee(OWN_INSTANCE) or {})["folder"], args.data)
        except Invalid as error:
            yield Remark(error)


class SecretUnit(
    PlacedUnit,
    type="k8s.secret",
    category="Configuration and storage",
    program="stackwire_units.k8s.storage:secret",
    shows=["data", "generated"],
    role="supporting",
    icon=("*", "grey"),
):
    """A Secret with given or generated values for containers.

    A change updates the Secret in place, and restarts the pods of the workloads wired to it.
    """

    class Args(PlacedArgs):
        data: dict[DataKey, Late[Secret]] = {}
        """The Secret's values, by key: `{password: {secret: db-password}}`."""
        base64: dict[DataKey, Late[Secret]] = {}
        """Binary values, by key. Each refers to a secret that is stored base64-encoded."""
        generated: dict[DataKey, _Length | GeneratedValue] = {}
        """Keys that get a random value. A number is the length of an alphanumeric value:
        `{password: 32}`. A value is generated once. If the Secret already has a value, for example
        because it was adopted, that value is kept until `stackwire rotate`.
        """
        type: str | None = None
        """The Secret's type, such as `kubernetes.io/dockerconfigjson`. By default, Opaque."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        secret: SecretObject

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        keys = [*args.data, *args.base64, *args.generated]
        for key in {key for key in keys if keys.count(key) > 1}:
            yield Invalid(
                f"the key '{key}' has two values in the Secret",
                "Keep the key in only one of `data`, `base64` and `generated`.",
            )

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"keys": [*args.data, *args.base64, *args.generated]}


class VolumeUnit(
    PlacedUnit,
    type="k8s.volume",
    category="Configuration and storage",
    program="stackwire_units.k8s.storage:volume",
    shows=["size"],
    role="supporting",
    icon=("▤", "violet"),
):
    """A PersistentVolumeClaim.

    Stackwire does not wait for it to bind, because many volumes bind only when a pod mounts them.
    """

    class Args(Storage, PlacedArgs):
        keep: bool = False
        """Keep the volume in the cluster when the instance is destroyed. The graph's next run
        adopts it again.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        volume: Volume

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"access_modes": args.access_modes}


def files_by_key(
    files: Mapping[str, Path], folder: Path, taken: Collection[str]
) -> dict[str, Path]:
    """Resolve a ConfigMap's `files` arg to one file path for each key.

    A folder adds each of its files, with the file name as the key. Raises `Invalid` if a file
    cannot be read, a key is repeated or in `taken`, or the files exceed 1 MiB.
    """
    found: dict[str, Path] = {}
    size = 0
    for entry, written in files.items():
        at = ("files", entry)
        try:
            path = folder / written.expanduser()
            members = _files_in_folder(path, at) if path.is_dir() else {entry: path}
            size += sum(file.stat().st_size for file in members.values())
        except (OSError, RuntimeError) as error:
            cause = f"{written} cannot be read: {getattr(error, 'strerror', error)}"
            raise Invalid(
                cause, "Check the path. Relative paths start at the graph's folder.", at
            ) from None
        if repeated := members.keys() & {*found, *taken}:
            raise Invalid(
                f"the key '{min(repeated)}' has two values in the ConfigMap",
                "Remove one of them.",
                at,
            )
        if size > _MAX_BYTES:
            cause = f"{written} brings the ConfigMap's files above Kubernetes' limit of 1 MiB"
            raise Invalid(cause, "Put large files in an image or a volume.", at)
        found |= members
    return found


def foreseen_keys(fields: Mapping[str, Any]) -> list[str] | None:
    """Return the keys of a ConfigMap or Secret, given its `foresee` fields, or None if they are
    unknown.
    """
    keys: list[str] | None = fields.get("keys")
    files = fields.get("files", {})
    if keys is None or not isinstance(files, dict):
        return None
    try:
        in_files = files_by_key(files, fields["folder"], ())
    except Invalid:
        return None  # The ConfigMap's own instance reports the error.
    return [*(key for key in keys if key not in files), *in_files]


def _files_in_folder(folder: Path, at: tuple[str, ...]) -> dict[str, Path]:
    files = {path.name: path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    if not files:
        raise Invalid(
            f"the folder {folder} has no files",
            "Add files to the folder, or remove it from `files`.",
            at,
        )
    for name, path in files.items():
        if path.is_dir():
            cause = f"{path} is a nested folder, and a ConfigMap's keys cannot contain paths"
            raise Invalid(cause, "Move the nested folder out, and give it its own ConfigMap.", at)
        try:
            TypeAdapter(DataKey).validate_python(name)
        except ValidationError:
            remedy = "Rename the file, using only letters, digits, '-', '_' and '.'."
            raise Invalid(
                f"the file name of {path} is not a valid ConfigMap key", remedy, at
            ) from None
    return files
