"""Builds an image with Docker, Podman or buildah, and hands the image to its destination."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from stackwire import Context, Invalid, StackwireError
from stackwire.image import BuildUnit
from stackwire_units.image.stores import ImageStore

_BUILDER_VARIABLE = "STACKWIRE_BUILDER"
_LINES_QUOTED = 15
_SHORTEST_MASKED_LINE = 4
# BuildKit starts each line with its step's number. buildah announces a step, and then runs it.
_BUILDKIT_LINE = re.compile(r"#(?P<step>\d+) (?P<text>.*)")
_STEP_TITLE = re.compile(r"(\[\d+/\d+\] )?STEP \d+|\[[^]]*\d+/\d+\] ")


@dataclass(frozen=True)
class Build:
    """What to build. `folder` has the Dockerfile, is private, and is deleted afterwards."""

    context: Path
    name: str
    platform: str | None
    """None for the machine's own. With a platform, buildah looks for newer base images."""
    build_args: Mapping[str, str]
    is_fresh: bool
    """Whether to pull the base images again, and to reuse no layer."""
    folder: Path


def builder_for(ctx: Context[Any], build: Build, store: ImageStore) -> "Builder":
    """Return the builder that STACKWIRE_BUILDER names, else a running engine, else buildah."""
    name = os.environ.get(_BUILDER_VARIABLE) or next(filter(_is_running, ("docker", "podman")), "")
    if name in ("docker", "podman") and shutil.which(name):
        return _Engine(ctx, build, store, name)
    if name not in ("", "buildah"):
        raise Invalid(
            f"{_BUILDER_VARIABLE} is {name!r}, which is not an installed builder",
            "Set it to docker, podman or buildah.",
        )
    if sys.platform != "linux":
        raise StackwireError(
            "building an image on this system needs Docker or Podman, and neither is running",
            "Start Docker Desktop, or run `podman machine start`.",
        )
    return _Buildah(ctx, build, store, "buildah")


@dataclass(frozen=True)
class Builder(ABC):
    ctx: Context[Any]
    job: Build
    store: ImageStore
    program: str

    def build(self) -> None:
        job = self.job
        args: BuildUnit.Args = self.ctx.args
        dockerfile = job.folder / "Dockerfile"
        # The context has no ignored files, so the builder must not apply `.dockerignore` again.
        ignore_file = job.folder / "Dockerfile.dockerignore"
        ignore_file.write_text("# Nothing is ignored.\n")
        # buildah would leave a copy of a secret on disk if the secret came from a variable.
        files = {name: job.folder / f"secret-{index}" for index, name in enumerate(args.secrets)}
        for name, file in files.items():
            file.write_text(args.secrets[name].reveal(), encoding="utf-8", newline="")
        flags = [
            *(f"--file={dockerfile}", f"--tag={job.name}"),
            *([f"--platform={job.platform}"] if job.platform else []),
            *([f"--target={args.target}"] if args.target else []),
            *(["--pull", "--no-cache"] if job.is_fresh else []),
            *(f"--build-arg={name}={value}" for name, value in job.build_args.items()),
            *(f"--secret=id={name},src={file}" for name, file in files.items()),
            *self._build_flags(ignore_file),
        ]
        self._run("the build", ["build", *flags, job.context])

    @abstractmethod
    def publish(self) -> str:
        """Put the built image into the store, and return the digest of its manifest."""

    @abstractmethod
    def _build_flags(self, ignore_file: Path) -> list[str]: ...

    @abstractmethod
    def _launcher(self) -> tuple[list[str | Path], dict[str, str]]:
        """Return the start of each of the builder's commands, and their variables."""

    def _run(
        self,
        activity: str,
        words: Sequence[str | Path],
        cwd: str | None = None,
    ) -> None:
        prefix, variables = self._launcher()
        secrets = (secret.reveal() for secret in self.ctx.args.secrets.values())
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        output = _Output({line for line in lines if len(line) >= _SHORTEST_MASKED_LINE})
        with subprocess.Popen(
            [*prefix, *words],
            cwd=cwd,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            reader = Thread(target=output.read, args=[process], daemon=True)
            reader.start()
            try:
                while reader.is_alive():
                    self.ctx.progress(output.title or f"starting {activity} with {self.program}")
                    reader.join(0.2)
            except BaseException:
                process.terminate()  # Unlike a kill, this lets the builder clean up.
                raise
        if process.returncode:
            raise StackwireError(output.failure(activity))


class _Engine(Builder):
    """Docker or Podman. The engine may run in a virtual machine, so images leave as archives."""

    def publish(self) -> str:
        with TemporaryDirectory(dir=self.store.work_folder) as folder:
            archive = Path(folder, "image.tar")
            self._run("the export", ["save", f"--output={archive}", self.job.name])
            return self.store.add_archive(archive)

    def _build_flags(self, ignore_file: Path) -> list[str]:
        is_docker = self.program == "docker"
        return ["--progress=plain", "--load"] if is_docker else [f"--ignorefile={ignore_file}"]

    def _launcher(self) -> tuple[list[str | Path], dict[str, str]]:
        return [self.program], {"DOCKER_BUILDKIT": "1"}


class _Buildah(Builder):
    """Stackwire's own buildah, with settings and layers that are separate from the user's."""

    def publish(self) -> str:
        digest = self.job.folder / "digest"
        with TemporaryDirectory(dir=self.store.work_folder) as folder:
            *flags, destination = self.store.buildah_destination(Path(folder))
            flags += [f"--digestfile={digest}", f"--signature-policy={self.job.folder}/policy.json"]
            self._run("the push", ["push", *flags, self.job.name, destination], cwd=folder)
        return self.store.pushed(digest.read_text())

    def _build_flags(self, ignore_file: Path) -> list[str]:
        # By default, buildah as root asks for limits that a container may not grant.
        limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
        return [
            *("--isolation=chroot", "--layers", "--format=docker"),
            *(f"--ulimit={name}={resource.getrlimit(limits[name])[1]}" for name in limits),
            *(f"--ignorefile={ignore_file}", f"--signature-policy={self.job.folder}/policy.json"),
        ]

    def _launcher(self) -> tuple[list[str | Path], dict[str, str]]:
        buildah = self.ctx.find_tool("buildah")
        folder = self.job.folder
        helpers = [
            str(buildah.parents[1] / name) for name in ("bin", "lib/podman", "libexec/podman")
        ]
        files = {
            "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
            "containers.conf": f"[engine]\nhelper_binaries_dir = {json.dumps(helpers)}\n",
            "storage.conf": '[storage]\ndriver = "overlay"\n',
            "registries.conf": _registries(self.store.docker_hub_mirror),
            "auth.json": _with_docker_logins(self.store.login),
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        variables = {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
            "REGISTRY_AUTH_FILE": str(folder / "auth.json"),
            "TMPDIR": str(self.store.work_folder),
        }
        layers = self.store.work_folder
        # In its own mount namespace, a killed buildah leaves nothing mounted.
        private = [] if os.geteuid() else ["unshare", "--mount"]
        return [*private, buildah, f"--root={layers}/root", f"--runroot={layers}/run"], variables


@dataclass
class _Output:
    """A builder's output, which goes to the instance's log, with the last lines of each step."""

    secret_lines: Collection[str] = ()
    """The lines of the build secrets. The engine's masking does not see a secret that is split."""
    title: str = ""
    _step: str = ""
    _failed_step: str = ""
    _titles: dict[str, str] = field(default_factory=dict)
    _lines: dict[str, deque[str]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_LINES_QUOTED))
    )

    def read(self, process: "subprocess.Popen[str]") -> None:
        for raw_line in process.stdout or ():
            line = reduce(
                lambda text, secret: text.replace(secret, "[secret]"), self.secret_lines, raw_line
            )
            with suppress(OSError):
                print(line, end="")
            self.add(line.rstrip())

    def add(self, line: str) -> None:
        if numbered := _BUILDKIT_LINE.fullmatch(line):
            self._step = numbered["step"]
            line = numbered["text"]
            if line.startswith("ERROR"):
                self._failed_step = self._failed_step or self._step
        elif self._failed_step:
            return  # BuildKit's summary repeats the failed step.
        if _STEP_TITLE.match(line):
            self._step = self._step if numbered else line
            self.title = self._titles[self._step] = line
        elif line:
            self._lines[self._step].append(line)

    def failure(self, activity: str) -> str:
        step = self._failed_step or self._step
        where = f" at {self._titles[step]}" if step in self._titles else ""
        return "\n  ".join([f"{activity} failed{where}", *self._lines[step]])


def _is_running(engine: str) -> bool:
    command = [engine, "version"]
    return (
        bool(shutil.which(engine)) and not subprocess.run(command, capture_output=True).returncode
    )


def _with_docker_logins(login: str) -> str:
    """Add the user's `docker login` to a registry's login, because buildah reads only one file."""
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        docker = json.loads(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise Invalid(f"{file} cannot be read: {error}", "Correct or remove the file.") from None
    own = json.loads(login).get("auths", {})
    helpers = {
        host: name for host, name in docker.get("credHelpers", {}).items() if host not in own
    }
    return json.dumps({"auths": docker.get("auths", {}) | own, "credHelpers": helpers})


def _registries(docker_hub_mirror: str | None) -> str:
    """Return a registries.conf that resolves names as Docker does."""
    locations = {host: host for host in ("localhost", "127.0.0.1")}
    if docker_hub_mirror:
        locations["docker.io/library"] = f"{docker_hub_mirror}/library"
    return 'unqualified-search-registries = ["docker.io"]\n' + "".join(
        f'[[registry]]\nprefix = "{prefix}"\nlocation = "{location}"\ninsecure = true\n'
        for prefix, location in locations.items()
    )
