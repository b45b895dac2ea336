"""Programs from their makers' releases."""

import hashlib
import json
import platform
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile

from stackwire import StackwireError
from stackwire_engine.tools.source import Progress, Setback, Source, Unavailable

# For each try, the longest silence. The first is short, since a server that is out of reach must be
# noticed soon.
_SILENCE_SECONDS = (5, 15, 45)
_TRIES_TO_CONNECT = 2
_SUMS = "checksums.json"


@dataclass(frozen=True)
class Release(Source):
    name: str
    version: str
    base_url: str
    archive: str
    """An archive, or the bare program. Like the next, it may hold `{os}`, `{arch}` (amd64) and
    `{node_arch}` (x64).
    """
    checksums_file: str
    """A list of sums with their files' names, or the one sum alone. It may hold `{archive}` too."""

    origin = "the makers' release"

    @property
    def folder_name(self) -> str:
        return f"{self.name}-{self.version}-release"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        arch = architecture()
        blanks = {"os": sys.platform, "arch": arch, "node_arch": arch.replace("amd", "x")}
        name = self.archive.format(**blanks)
        sums = f"{self.base_url}/{self.checksums_file.format(archive=name, **blanks)}"
        unpack_release(f"{self.base_url}/{name}", name, sums, staging, self.name, progress)

    def checksums(self, folder: Path) -> dict[str, str]:
        return published_sums(folder)


def architecture() -> str:
    return "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"


def unpack_release(
    url: str, name: str, sums_url: str, staging: Path, program: str, progress: Progress
) -> None:
    """Download the archive of that name, check it, and put its programs in `staging/bin`."""
    listing = staging / _SUMS
    archive = staging / "archive"
    download(sums_url, listing, progress)
    download(url, archive, progress)
    sums = _sums_in(listing.read_text(errors="replace"), name)
    _verify(archive, name, sums[name])
    listing.write_text(json.dumps(sums))
    (staging / "bin").mkdir()
    if name.endswith((".tar.gz", ".tgz")):
        _unpack_programs(archive, staging / "bin")
    elif name.endswith(".zip"):
        _unzip_programs(archive, staging / "bin", program)
    else:
        archive.rename(staging / "bin" / program).chmod(0o755)
    archive.unlink(missing_ok=True)


def published_sums(folder: Path) -> dict[str, str]:
    """Return the sums of all the archives of an installed release, by their names."""
    file = folder / _SUMS
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def download(url: str, target: Path, progress: Progress) -> None:
    """Download a file.

    A server that lacks the file, or is not there, leaves it to the next source. One that falters
    does not.
    """
    from http.client import HTTPException
    from ssl import SSLError
    from urllib.error import HTTPError, URLError

    for tries, silence in enumerate(_SILENCE_SECONDS, start=1):
        try:
            return _fetch(url, target, silence, progress)
        except HTTPError as error:
            reason = str(error)
            if error.code < 500 and error.code != 429:
                raise Unavailable(f"{url}: {reason}") from None
        except URLError as error:
            reason = str(error.reason)
            if not isinstance(error.reason, TimeoutError) or tries == _TRIES_TO_CONNECT:
                raise Unavailable(f"{url}: {reason}") from None
        except (TimeoutError, ConnectionError, SSLError, HTTPException) as error:
            reason = str(error) or type(error).__name__
        progress(Setback(f"Try {tries} at {url} failed: {reason}"))
    raise StackwireError(
        f"{url} could not be downloaded: {reason}", "Check the network, and run again."
    )


def _fetch(url: str, target: Path, silence: int, progress: Progress) -> None:
    from urllib.request import Request, urlopen

    # Some content networks refuse Python's own name.
    request = Request(url, headers={"User-Agent": "stackwire"})
    with urlopen(request, timeout=silence) as response, target.open("wb") as file:
        while chunk := response.read(1 << 20):
            file.write(chunk)
            if target.name == "archive":
                progress(f"downloaded {file.tell() >> 20} MiB")
        if response.length:
            raise ConnectionError("the connection was closed early")


def _sums_in(listing: str, name: str) -> dict[str, str]:
    """Return a listing's sums by their files' names. One that names no file is that archive's."""
    rows = [line.split() for line in listing.splitlines()]
    named = {PurePosixPath(row[1].lstrip("*")).name: row[0] for row in rows if len(row) == 2}
    return {name: listing.strip()} | named


def _verify(archive: Path, name: str, expected: str) -> None:
    # Pulumi lists SHA-256 sums for the CLI, and has listed SHA-1 sums for providers.
    algorithm = "sha1" if len(expected) == 40 else "sha256"
    with archive.open("rb") as file:
        if hashlib.file_digest(file, algorithm).hexdigest() != expected:
            remedy = (
                "Something on the way has changed it, and nothing was installed. "
                "Check your proxy, and run again."
            )
            raise StackwireError(f"{name} does not match its published checksum", remedy)


def _unpack_programs(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        for member in members:
            if member.isfile() and member.mode & 0o100 and (content := members.extractfile(member)):
                _write_program(content, member.name, folder)


def _unzip_programs(archive: Path, folder: Path, program: str) -> None:
    with ZipFile(archive) as members:
        for member in members.infolist():
            # An archive that was packed on Windows says nothing of what is a program.
            is_program = member.external_attr >> 16 & 0o100 or member.filename.startswith(program)
            if is_program and not member.is_dir():
                _write_program(members.open(member), member.filename, folder)


def _write_program(content: IO[bytes], name: str, folder: Path) -> None:
    """Write a member of an archive under its base name, so that none lands outside the folder."""
    target = folder / PurePosixPath(name).name
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)
    target.chmod(0o755)
