"""Reads text files in any Unicode encoding, and writes files atomically or privately."""

import json
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stackwire.contract.errors import Invalid

MAX_BYTES = 16 * 1024 * 1024


class TextError(Invalid):
    """An error at one line of a text file. Line 0 means the file as a whole."""

    def __init__(self, line: int, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.line = line


class TextFile(NamedTuple):
    text: str
    encoding: str = "utf-8"

    def encoded(self) -> bytes:
        return self.text.encode(self.encoding)


def read_text(path: Path) -> TextFile:
    return _decoded(read_bytes(path))


def decode_text(file: BinaryIO) -> TextFile:
    return _decoded(_within_the_limit(file))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _within_the_limit(file)
    except OSError as error:
        raise TextError(
            0, f"cannot be read: {error.strerror}", "Check the path and its permissions."
        ) from None


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield every file below a folder, following symbolic links and skipping `.stackwire`."""
    if (real := folder.resolve()) in _above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.is_file():
            yield entry
        elif entry.is_dir() and entry.name != ".stackwire":
            yield from files_under(entry, _above | {real})


def write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Write a file atomically, through a temporary file and a rename.

    An existing file keeps its permissions, and a symbolic link stays a link.
    """
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, stat.S_IMODE(target.stat().st_mode) if target.exists() else mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(temporary).replace(target)
    finally:
        Path(temporary).unlink(missing_ok=True)


@contextmanager
def private_files(folder: Path, contents: Mapping[str, str]) -> Iterator[None]:
    """Create temporary files that only this user can read, and delete them on exit.

    On Linux the files are links to memory, so their content is gone even if the process is killed.
    """
    with ExitStack() as cleanup:
        for name, content in contents.items():
            path = folder / name
            if hasattr(os, "memfd_create"):
                descriptor = os.memfd_create(name)
                os.fchmod(descriptor, 0o600)
                path.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
            else:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            cleanup.callback(path.unlink, missing_ok=True)
            file = cleanup.enter_context(os.fdopen(descriptor, "w", encoding="utf-8"))
            file.write(content)
            file.flush()
        yield


def _within_the_limit(file: BinaryIO) -> bytes:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TextError(
            0,
            f"is larger than the limit of {MAX_BYTES >> 20} MiB",
            "Split the file into smaller ones.",
        )
    return data


def _decoded(data: bytes) -> TextFile:
    encoding = json.detect_encoding(data)  # YAML and JSON share these rules.
    try:
        return TextFile(data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"the byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}"
        raise TextError(line, cause, "Save the file as UTF-8.") from None
