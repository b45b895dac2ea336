"""What every place that programs come from has in common."""

import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile

from stackwire import StackwireError
from stackwire_engine.reporting.events import Notice, Preparing
from stackwire_engine.system import tools_folder

# MERGED stackwire_engine.tools.source: What every place that programs come from has in common.


ProgressCallback = Callable[[str], None]


class ProgressNotice(str):
    """A step that the user should still see afterwards, such as why a download is tried again."""


def progress_event(step: str) -> Notice | Preparing:
    return Notice(step) if isinstance(step, ProgressNotice) else Preparing(step)


class SourceUnavailable(Exception):
    """This source cannot provide the program here. The next one is tried."""


class ToolSource(ABC):
    origin: str
    """Where it comes from, in the user's words."""

    @property
    @abstractmethod
    def folder_name(self) -> str:
        """Names the installation in the cache, so it must change with the version."""

    @abstractmethod
    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        """Fill `staging`, which then becomes `final` in one step."""

    def program(self, folder: Path, name: str) -> Path:
        return folder / "bin" / name

    def checksums(self, folder: Path) -> dict[str, str]:
        """Return the sums that vouch for an installation, each by what it is of."""
        return {}

    def environment(self, folder: Path) -> dict[str, str]:
        """Return variables that its programs need."""
        return {}


def run_step(
    command: Sequence[str | Path], folder: Path, env: Mapping[str, str] | None = None
) -> str:
    """Run one step of an installation, and return its output."""
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except OSError as error:
        raise SourceUnavailable(f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        raise SourceUnavailable(" ".join((done.stderr or done.stdout).strip().splitlines()[-3:]))
    return done.stdout


def short_digest(origin: str) -> str:
    """Return a word for a folder's name, so that programs of one name and two makers stay apart."""
    return hashlib.sha256(origin.encode()).hexdigest()[:10]


# MERGED stackwire_engine.tools.release: Programs from their makers' releases.


# For each try, the longest silence. The first is short, since a server that is out of reach must be
# noticed soon.
_TIMEOUT_SECONDS = (5, 15, 45)
_TRIES_TO_CONNECT = 2
_CHECKSUMS_FILE = "checksums.json"


@dataclass(frozen=True)
class Release(ToolSource):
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

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        arch = architecture()
        blanks = {"os": sys.platform, "arch": arch, "node_arch": arch.replace("amd", "x")}
        name = self.archive.format(**blanks)
        sums = f"{self.base_url}/{self.checksums_file.format(archive=name, **blanks)}"
        unpack_release(f"{self.base_url}/{name}", name, sums, staging, self.name, progress)

    def checksums(self, folder: Path) -> dict[str, str]:
        return published_checksums(folder)


def architecture() -> str:
    return "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"


def unpack_release(
    url: str, name: str, sums_url: str, staging: Path, program: str, progress: ProgressCallback
) -> None:
    """Download the archive of that name, check it, and put its programs in `staging/bin`."""
    listing = staging / _CHECKSUMS_FILE
    archive = staging / "archive"
    download(sums_url, listing, progress)
    download(url, archive, progress)
    sums = _parse_checksums(listing.read_text(errors="replace"), name)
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


def published_checksums(folder: Path) -> dict[str, str]:
    """Return the sums of all the archives of an installed release, by their names."""
    file = folder / _CHECKSUMS_FILE
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def download(url: str, target: Path, progress: ProgressCallback) -> None:
    """Download a file.

    A server that lacks the file, or is not there, leaves it to the next source. One that falters
    does not.
    """
    from http.client import HTTPException
    from ssl import SSLError
    from urllib.error import HTTPError, URLError

    for tries, silence in enumerate(_TIMEOUT_SECONDS, start=1):
        try:
            return _fetch(url, target, silence, progress)
        except HTTPError as error:
            reason = str(error)
            if error.code < 500 and error.code != 429:
                raise SourceUnavailable(f"{url}: {reason}") from None
        except URLError as error:
            reason = str(error.reason)
            if not isinstance(error.reason, TimeoutError) or tries == _TRIES_TO_CONNECT:
                raise SourceUnavailable(f"{url}: {reason}") from None
        except (TimeoutError, ConnectionError, SSLError, HTTPException) as error:
            reason = str(error) or type(error).__name__
        progress(ProgressNotice(f"Try {tries} at {url} failed: {reason}"))
    raise StackwireError(
        f"{url} could not be downloaded: {reason}", "Check the network, and run again."
    )


def _fetch(url: str, target: Path, silence: int, progress: ProgressCallback) -> None:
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


def _parse_checksums(listing: str, name: str) -> dict[str, str]:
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


# MERGED stackwire_engine.tools.conda: Programs from conda-forge. No conda is needed.


@dataclass(frozen=True)
class Conda(ToolSource):
    package: str
    version: str

    origin = "conda-forge"

    @property
    def folder_name(self) -> str:
        return f"{self.package}-{self.version}-conda"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        progress("downloading")
        install_packages([f"{self.package}={self.version}"], staging, final)

    def checksums(self, folder: Path) -> dict[str, str]:
        files = (folder / "conda-meta").glob(f"{self.package}-[0-9]*.json")
        packages = [json.loads(file.read_bytes()) for file in files]
        return {f"{each['subdir']}/{each['fn']}": each["sha256"] for each in packages}


def install_packages(specs: Sequence[str], staging: Path, final: Path) -> None:
    """Install these into `staging`, for use once that lies at `final`."""
    # In a process of its own: rattler leaves threads behind, and the engine forks.
    script = Path(__file__).with_name("conda_install.py")
    index = tools_folder() / "conda-index"
    run_step([sys.executable, "-P", script, index, staging, final, *specs], staging)


# MERGED stackwire_engine.tools.debian: The distribution's packages, unpacked into the cache. Nothing is installed on the system.


_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/cni")


@dataclass(frozen=True)
class Debian(ToolSource):
    packages: tuple[str, ...]

    origin = "the distribution's packages"

    @property
    def folder_name(self) -> str:
        return f"{self.packages[0]}-debian"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        if not shutil.which("apt-get"):
            raise SourceUnavailable("this system has no apt-get")
        lists = final.parent / "apt-index"
        downloads = staging / "downloads"
        (lists / "partial").mkdir(parents=True, exist_ok=True)
        downloads.mkdir()
        options = [
            f"Dir::State::Lists={lists}",
            f"Dir::Cache={downloads}",
            "Acquire::http::Timeout=5",
        ]
        apt = ["apt-get", "-qq", *(word for option in options for word in ("-o", option))]
        progress("downloading")
        run_step([*apt, "update"], downloads)
        run_step([*apt, "download", *self.packages], downloads)
        for package in downloads.glob("*.deb"):
            run_step(["dpkg-deb", "--extract", package, staging], downloads)
        shutil.rmtree(downloads)

    def program(self, folder: Path, name: str) -> Path:
        candidates = [folder / each / name for each in _PROGRAM_FOLDERS]
        return next((path for path in candidates if path.exists()), candidates[0])

    def environment(self, folder: Path) -> dict[str, str]:
        libraries = sorted({each.parent for each in folder.glob("**/lib*.so.*")})
        folders = {
            "LD_LIBRARY_PATH": libraries,
            "XTABLES_LIBDIR": list(folder.glob("usr/lib/*/xtables")),
        }
        return {name: os.pathsep.join(map(str, found)) for name, found in folders.items() if found}


# MERGED stackwire_engine.tools.go_build: Programs built from their Go modules, for machines that reach a module proxy but no release.


@dataclass(frozen=True)
class GoBuild(ToolSource):
    """`go install` refuses modules with `replace` lines, so this builds from a small module of its
    own.
    """

    name: str
    version: str
    modules: tuple[str, ...]
    """Each as `path@version`. With none, `package` has a version, and Go finds its module."""
    version_variable: str
    find_go: Callable[[ProgressCallback], Path]
    package: str = "."
    main: str = ""
    """The text of main.go, where the module's own cannot be built."""
    embedded: str = ""
    """A file of the first module that main.go embeds."""
    unoptimised: str = ""
    """Huge generated packages that barely run, and take minutes to optimise."""
    replacements: tuple[str, ...] = ()
    """Those `replace` lines of the first module that it cannot be built without."""

    origin = "a build of its Go module"

    @property
    def folder_name(self) -> str:
        origin = "" if self.modules else f"-{short_digest(self.package)}"
        return f"{self.name}-{self.version}{origin}-go"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        go = self.find_go(progress)
        module = staging / "module"
        env = os.environ | {
            "CGO_ENABLED": "0",
            "GOFLAGS": "-mod=mod",
            "GOGC": "400",
            "GOWORK": "off",
        }
        module.mkdir()
        requirements = "".join(f"require {each.replace('@', ' ')}\n" for each in self.modules)
        replacements = "".join(f"replace {each}\n" for each in self.replacements)
        (module / "go.mod").write_text(f"module build\ngo 1.26\n{requirements}{replacements}")
        progress("downloading modules")
        if not self.modules:
            run_step([go, "get", "--", self.package], module, env)
        if self.main:
            (module / "main.go").write_text(self.main)
            downloaded = json.loads(
                run_step([go, "mod", "download", "-json", self.modules[0]], module, env)
            )
            shutil.copyfile(
                Path(downloaded["Dir"], self.embedded), module / Path(self.embedded).name
            )
        command = [
            *(str(go), "build", "-v", "-trimpath", "-buildvcs=false", "-gcflags=all=-dwarf=false"),
            *([f"-gcflags={self.unoptimised}=-N -l -dwarf=false"] if self.unoptimised else []),
            f"-ldflags=-s -w -X {self.version_variable}=v{self.version}",
            *("-o", str(self.program(staging, self.name)), self.package.partition("@")[0]),
        ]
        last_lines: deque[str] = deque(maxlen=3)
        with subprocess.Popen(
            command, cwd=module, env=env, stderr=subprocess.PIPE, text=True
        ) as build:
            for count, line in enumerate(build.stderr or (), start=1):
                last_lines.append(line.strip())
                progress(f"compiling, which takes minutes, once ({count} steps done)")
        if build.returncode:
            raise SourceUnavailable(" ".join(last_lines))
        shutil.rmtree(module)


# MERGED stackwire_engine.tools.installed: The system's own copy of a program, as the last resort for one that is not taken from PATH by
# MERGED choice.


@dataclass(frozen=True)
class SystemCopy(ToolSource):
    name: str

    origin = "this system"

    @property
    def folder_name(self) -> str:
        return f"{self.name}-system"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        if not (found := shutil.which(self.name)):
            raise SourceUnavailable("it is not on PATH")
        (staging / "bin").mkdir()
        shutil.copy(found, self.program(staging, self.name))
