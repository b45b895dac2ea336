"""The places that tools are installed from: releases, conda-forge, Debian and Go source."""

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

ProgressCallback = Callable[[str], None]


# The socket timeout for each download attempt. The first is short, so that an unreachable server is
# noticed quickly.
_TIMEOUT_SECONDS = (5, 15, 45)
_TRIES_TO_CONNECT = 2
_CHECKSUMS_FILE = "checksums.json"


_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/cni")


class ProgressNotice(str):
    """A progress message that should stay on screen, such as why a download is retried."""


def progress_event(step: str) -> Notice | Preparing:
    return Notice(step) if isinstance(step, ProgressNotice) else Preparing(step)


class SourceUnavailable(Exception):
    """A source cannot provide the tool on this machine, so the next source should be tried."""


class ToolSource(ABC):
    """A place that a tool can be installed from, such as conda-forge or a GitHub release."""

    origin: str
    """The source's name in messages to the user, such as "conda-forge"."""

    @property
    @abstractmethod
    def folder_name(self) -> str:
        """The name of the tool's folder in the cache. The name must change with the version."""

    @abstractmethod
    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        """Install the tool into `staging`, which the caller then renames to `final`."""

    def program(self, folder: Path, name: str) -> Path:
        return folder / "bin" / name

    def checksums(self, folder: Path) -> dict[str, str]:
        """Return the checksums of the tool installed in `folder`, by archive or platform name."""
        return {}

    def environment(self, folder: Path) -> dict[str, str]:
        """Return the environment variables that the tool installed in `folder` needs to run."""
        return {}


def run_step(
    command: Sequence[str | Path], folder: Path, env: Mapping[str, str] | None = None
) -> str:
    """Run an installation command and return its stdout. Raise `SourceUnavailable` if it fails."""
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
    """Return a short hash of a tool's origin, to give same-named tools separate cache folders."""
    return hashlib.sha256(origin.encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Release(ToolSource):
    """Downloads a tool from its upstream release, and verifies the published checksum."""

    name: str
    version: str
    base_url: str
    archive: str
    """The file name of the release's archive or bare executable.

    The name may contain `{os}`, `{arch}` (such as amd64) and `{node_arch}` (such as x64).
    """
    checksums_file: str
    """The name of the release's checksum file, which has one checksum or a list by file name.

    The name may contain `{archive}`, and the same placeholders as `archive`.
    """

    origin = "the makers' release"

    @property
    def folder_name(self) -> str:
        return f"{self.name}-{self.version}-release"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        arch = architecture()
        placeholders = {"os": sys.platform, "arch": arch, "node_arch": arch.replace("amd", "x")}
        name = self.archive.format(**placeholders)
        sums = f"{self.base_url}/{self.checksums_file.format(archive=name, **placeholders)}"
        unpack_release(f"{self.base_url}/{name}", name, sums, staging, self.name, progress)

    def checksums(self, folder: Path) -> dict[str, str]:
        return published_checksums(folder)


def architecture() -> str:
    return "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"


def unpack_release(
    url: str, name: str, sums_url: str, staging: Path, program: str, progress: ProgressCallback
) -> None:
    """Download a release, verify its checksum, and extract its executables to `staging/bin`."""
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
    """Return the checksums that were published with an installed release, by archive name."""
    file = folder / _CHECKSUMS_FILE
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def download(url: str, target: Path, progress: ProgressCallback) -> None:
    """Download a file, retrying after timeouts, dropped connections and server errors.

    A missing file or an unreachable server raises `SourceUnavailable`, so that the next source is
    tried. If the retries run out, `StackwireError` stops the installation.
    """
    from http.client import HTTPException
    from ssl import SSLError
    from urllib.error import HTTPError, URLError

    for tries, timeout in enumerate(_TIMEOUT_SECONDS, start=1):
        try:
            return _fetch(url, target, timeout, progress)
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
        progress(ProgressNotice(f"Attempt {tries} to download {url} failed: {reason}"))
    raise StackwireError(
        f"{url} could not be downloaded: {reason}", "Check the network, and run again."
    )


@dataclass(frozen=True)
class Conda(ToolSource):
    """Installs a tool from a conda-forge package. The machine does not need conda."""

    package: str
    version: str
    extras: tuple[str, ...] = ()
    """Further packages that the tool needs, and that its own package does not require."""

    origin = "conda-forge"

    @property
    def folder_name(self) -> str:
        return f"{self.package}-{self.version}-conda"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        progress("downloading")
        install_packages([f"{self.package}={self.version}", *self.extras], staging, final)

    def checksums(self, folder: Path) -> dict[str, str]:
        files = (folder / "conda-meta").glob(f"{self.package}-[0-9]*.json")
        packages = [json.loads(file.read_bytes()) for file in files]
        return {f"{package['subdir']}/{package['fn']}": package["sha256"] for package in packages}


def install_packages(specs: Sequence[str], staging: Path, final: Path) -> None:
    """Install conda packages into `staging`, set up to run after it is renamed to `final`."""
    # Use a subprocess, because rattler leaves threads running and the engine forks later.
    script = Path(__file__).with_name("conda_install.py")
    index = tools_folder() / "conda-index"
    run_step([sys.executable, "-P", script, index, staging, final, *specs], staging)


@dataclass(frozen=True)
class Debian(ToolSource):
    """Unpacks Debian packages into the tool cache, without installing them on the system."""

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
        candidates = [folder / subfolder / name for subfolder in _PROGRAM_FOLDERS]
        return next((path for path in candidates if path.exists()), candidates[0])

    def environment(self, folder: Path) -> dict[str, str]:
        libraries = sorted({library.parent for library in folder.glob("**/lib*.so.*")})
        folders = {
            "LD_LIBRARY_PATH": libraries,
            "XTABLES_LIBDIR": list(folder.glob("usr/lib/*/xtables")),
        }
        return {name: os.pathsep.join(map(str, found)) for name, found in folders.items() if found}


@dataclass(frozen=True)
class GoBuild(ToolSource):
    """Builds a tool from Go source, for machines that reach a Go proxy but no release server.

    The build uses a small wrapper module, because `go install` refuses modules with `replace`
    lines.
    """

    name: str
    version: str
    modules: tuple[str, ...]
    """The Go modules to require, as `path@version`. If empty, `package` must have a version."""
    version_variable: str
    find_go: Callable[[ProgressCallback], Path]
    package: str = "."
    main: str = ""
    """The source of a replacement main.go, if the module's own cannot be built."""
    embedded: str = ""
    """The path, within the first module, of a file that the replacement main.go embeds."""
    unoptimised: str = ""
    """A Go package pattern to compile unoptimised: huge generated code that rarely runs."""
    replacements: tuple[str, ...] = ()
    """The `replace` directives from the first module's go.mod that the build needs."""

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
        requirements = "".join(
            f"require {requirement.replace('@', ' ')}\n" for requirement in self.modules
        )
        replacements = "".join(f"replace {line}\n" for line in self.replacements)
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
                progress(f"compiling, which takes minutes the first time ({count} steps done)")
        if build.returncode:
            raise SourceUnavailable(" ".join(last_lines))
        shutil.rmtree(module)


@dataclass(frozen=True)
class SystemCopy(ToolSource):
    """Copies a tool from PATH into the cache, as a fallback when no other source has it."""

    name: str

    origin = "this system"

    @property
    def folder_name(self) -> str:
        return f"{self.name}-system"

    def install(self, staging: Path, final: Path, progress: ProgressCallback) -> None:
        if not (found := shutil.which(self.name)):
            raise SourceUnavailable(f"{self.name} is not on PATH")
        (staging / "bin").mkdir()
        shutil.copy(found, self.program(staging, self.name))


def _fetch(url: str, target: Path, timeout: int, progress: ProgressCallback) -> None:
    from urllib.request import Request, urlopen

    # Some CDNs reject Python's default user agent.
    request = Request(url, headers={"User-Agent": "stackwire"})
    with urlopen(request, timeout=timeout) as response, target.open("wb") as file:
        while chunk := response.read(1 << 20):
            file.write(chunk)
            if target.name == "archive":
                progress(f"downloaded {file.tell() >> 20} MiB")
        if response.length:
            raise ConnectionError("the connection was closed early")


def _parse_checksums(listing: str, name: str) -> dict[str, str]:
    """Parse a checksum file into checksums by file name. A lone checksum belongs to `name`."""
    rows = [line.split() for line in listing.splitlines()]
    named = {PurePosixPath(row[1].lstrip("*")).name: row[0] for row in rows if len(row) == 2}
    return {name: listing.strip()} | named


def _verify(archive: Path, name: str, expected: str) -> None:
    # Pulumi lists SHA-256 sums for the CLI, and has listed SHA-1 sums for providers.
    algorithm = "sha1" if len(expected) == 40 else "sha256"
    with archive.open("rb") as file:
        if hashlib.file_digest(file, algorithm).hexdigest() != expected:
            remedy = (
                "The download was corrupted or altered, so nothing was installed. "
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
            # A zip file that was created on Windows has no executable bits.
            is_program = member.external_attr >> 16 & 0o100 or member.filename.startswith(program)
            if is_program and not member.is_dir():
                _write_program(members.open(member), member.filename, folder)


def _write_program(content: IO[bytes], name: str, folder: Path) -> None:
    """Write an executable from an archive into `folder`, by base name to prevent path traversal."""
    target = folder / PurePosixPath(name).name
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)
    target.chmod(0o755)
