"""Reads text as people really save it, and writes files whole or not at all."""

import codecs
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stackwire._errors import Invalid

MAX_BYTES = 16 * 1024 * 1024

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class BadText(Invalid):
    def __init__(self, line: int, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.line = line


class TextFile(NamedTuple):
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encoded(self) -> bytes:
        return self.mark + self.text.encode(self.encoding)


def read_text(path: Path) -> TextFile:
    try:
        with path.open("rb") as file:
            return decode_text(file)
    except OSError as error:
        raise BadText(
            0, f"cannot be read: {error.strerror}", "Check the path and its permissions."
        ) from None


def decode_text(file: BinaryIO) -> TextFile:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadText(
            0, f"is larger than the limit of {MAX_BYTES >> 20} MiB", "Split it into smaller files."
        )
    mark = next((mark for mark in _MARKED_ENCODINGS if data.startswith(mark)), b"")
    encoding = _MARKED_ENCODINGS.get(mark) or _unmarked_encoding(data)
    body = data[len(mark) :]
    try:
        return TextFile(body.decode(encoding), encoding, mark)
    except UnicodeDecodeError as error:
        line = body.count(b"\n", 0, error.start) + 1
        cause = f"the byte 0x{body[error.start]:02x} is not valid {encoding.upper()}"
        raise BadText(line, cause, "Save the file as UTF-8.") from None


def _unmarked_encoding(data: bytes) -> str:
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file that a program reading the folder would find, symbolic links included. Stackwire's own are not."""
    if (real := folder.resolve()) in _above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.is_file():
            yield entry
        elif entry.is_dir() and entry.name != ".stackwire":
            yield from files_under(entry, _above | {real})


def write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Replace the file in one step. An existing one keeps its permissions, and a link stays a link."""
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
