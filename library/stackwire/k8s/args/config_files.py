"""The files and folders that a config map's `files` name."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stackwire import Invalid
from stackwire.kit import DataKey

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
            members = _files_in(path, at) if path.is_dir() else {entry: path}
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


def _files_in(folder: Path, at: tuple[str, ...]) -> dict[str, Path]:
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
