"""stackwire.k8s.storage"""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

import stackwire
from stackwire import OWN_INSTANCE, Invalid, Late, Remark, Secret
from stackwire.k8s.args.locations import Foresee, location_fields
from stackwire.k8s.args.pod import Storage
from stackwire.k8s.entities import ConfigMap, SecretObject, Volume
from stackwire.kit import DataKey, InlineSecretArgs, PlacedArgs, PlacedInputs, PlacedUnit

# MERGED stackwire.k8s.args.config_files: The files and folders that a config map's `files` name.


_MAX_BYTES = 1 << 20


def files_by_key(
    files: Mapping[str, Path], folder: Path, taken: Collection[str]
) -> dict[str, Path]:
    """Return the file of each key. A folder gives each of its files under the file's own name.

    Raises `Invalid` unless the files fit into a config map that has the `taken` keys already.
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
            raise Invalid(cause, "Paths start from the graph's folder.", at) from None
        if repeated := members.keys() & {*found, *taken}:
            raise Invalid(f"the key '{min(repeated)}' has two values", "Remove one of them.", at)
        if size > _MAX_BYTES:
            cause = f"with {written}, the files are larger than a config map may be, 1 MiB"
            raise Invalid(cause, "Put them in an image or a volume.", at)
        found |= members
    return found


def foreseen_keys(fields: Mapping[str, Any]) -> list[str] | None:
    """Return the keys of a config map or a secret with these foreseen fields, if they are known."""
    keys: list[str] | None = fields.get("keys")
    files = fields.get("files", {})
    if keys is None or not isinstance(files, dict):
        return None
    try:
        in_files = files_by_key(files, fields["folder"], ())
    except Invalid:
        return None  # The config map reports that itself.
    return [*(key for key in keys if key not in files), *in_files]


def _files_in_folder(folder: Path, at: tuple[str, ...]) -> dict[str, Path]:
    files = {path.name: path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    if not files:
        raise Invalid(f"the folder {folder} has no files", "Add some, or remove this entry.", at)
    for name, path in files.items():
        if path.is_dir():
            cause = f"{path} is a folder within a folder, and a config map's keys have no paths"
            raise Invalid(cause, "Move it out, and give it a config map of its own.", at)
        try:
            TypeAdapter(DataKey).validate_python(name)
        except ValidationError:
            remedy = "Rename it, with only letters, digits, '-', '_' and '.'."
            raise Invalid(f"the name of {path} cannot be a key", remedy, at) from None
    return files


class ConfigMapUnit(
    PlacedUnit,
    type="k8s.config-map",
    category="Configuration and storage",
    program="stackwire_units.k8s.storage:config_map",
    shows=["data", "files"],
):
    """Settings and files for containers. It is edited in place, and the workloads wired to it
    roll.
    """

    class Args(InlineSecretArgs, PlacedArgs):
        data: dict[DataKey, Late[str]] = {}
        """Texts, by key."""
        files: dict[DataKey, Path] = {}
        """The content of files, by key. They may be binary. A folder gives each of its files
        under the file's own name, except hidden files.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        config: ConfigMap

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        for key in args.data.keys() & args.files.keys():
            yield Invalid("this key is in `data` too", "Remove one of the two.", ("files", key))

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
        except Invalid as fault:
            yield Remark(fault)


class SecretUnit(
    PlacedUnit,
    type="k8s.secret",
    category="Configuration and storage",
    program="stackwire_units.k8s.storage:secret",
    shows=["data", "generated"],
):
    """Secret values for containers, given or generated. It is edited in place, and the workloads
    wired to it roll.
    """

    class Args(PlacedArgs):
        data: dict[DataKey, Late[Secret]] = {}
        """By key: `{password: {secret: db-password}}`."""
        base64: dict[DataKey, Late[Secret]] = {}
        """The same for binary values, which are stored in base64."""
        generated: dict[DataKey, Annotated[int, Field(ge=8, le=1024)]] = {}
        """Letters and digits that are made once, with their length: `{password: 32}`. A value that
        the Secret has already, as when it is adopted, is kept until `stackwire rotate`.
        """
        type: str | None = None
        """Such as `kubernetes.io/dockerconfigjson`. By default Opaque."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        secret: SecretObject

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        keys = [*args.data, *args.base64, *args.generated]
        for key in {key for key in keys if keys.count(key) > 1}:
            yield Invalid(f"the key '{key}' has two values", "Remove one of them.")

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"keys": [*args.data, *args.base64, *args.generated]}


class VolumeUnit(
    PlacedUnit,
    type="k8s.volume",
    category="Configuration and storage",
    program="stackwire_units.k8s.storage:volume",
    shows=["size"],
):
    """A persistent volume claim. Nothing waits for it to bind: many bind only once a pod mounts
    them.
    """

    class Args(Storage, PlacedArgs):
        keep: bool = False
        """Leave the volume in place when it is destroyed. The graph's next run takes it back."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        volume: Volume

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return location_fields(args, inputs) | {"access_modes": args.access_modes}
