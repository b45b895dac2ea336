"""Programs from their makers' release archives."""

import hashlib
import platform
import shutil
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stackwire_engine.tools.source import Progress, Source, Unavailable

# An unreachable server must fail over in seconds. This bounds each silence, not the whole download.
_SILENCE_SECONDS = 5


@dataclass(frozen=True)
class Release(Source):
    name: str
    version: str
    base_url: str
    archive: str
    """The archive's name, with `{os}` and `{arch}` (amd64) or `{node_arch}` (x64) to fill in."""
    checksums: str

    origin = "the makers' release"

    @property
    def folder_name(self) -> str:
        return f"{self.name}-{self.version}-release"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        arch = "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"
        name = self.archive.format(os=sys.platform, arch=arch, node_arch=arch.replace("amd", "x"))
        listing = b"".join(_download(f"{self.base_url}/{self.checksums}")).decode(errors="replace")
        archive = staging / "archive"
        with archive.open("wb") as file:
            for chunk in _download(f"{self.base_url}/{name}"):
                file.write(chunk)
                progress(f"downloaded {file.tell() >> 20} MiB")
        _verify(archive, name, listing)
        _unpack_programs(archive, staging / "bin")
        archive.unlink()


def _download(url: str) -> Iterator[bytes]:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=_SILENCE_SECONDS) as response:
            yield from iter(lambda: response.read(1 << 20), b"")
    except (OSError, HTTPException) as error:
        raise Unavailable(f"{url}: {getattr(error, 'reason', error)}") from None


def _verify(archive: Path, name: str, listing: str) -> None:
    rows = [line.split() for line in listing.splitlines()]
    expected = next((row[0] for row in rows if len(row) == 2 and row[1].lstrip("*") == name), "")
    # Pulumi lists SHA-256 sums for the CLI, and has listed SHA-1 sums for providers.
    algorithm = "sha1" if len(expected) == 40 else "sha256"
    with archive.open("rb") as file:
        if hashlib.file_digest(file, algorithm).hexdigest() != expected:
            raise Unavailable(f"{name} does not match its published checksum")


def _unpack_programs(archive: Path, folder: Path) -> None:
    """Only executable files, by their base names, so no member can land outside the folder."""
    folder.mkdir()
    with tarfile.open(archive) as members:
        for member in members:
            if member.isfile() and member.mode & 0o100 and (content := members.extractfile(member)):
                target = folder / PurePosixPath(member.name).name
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755)
