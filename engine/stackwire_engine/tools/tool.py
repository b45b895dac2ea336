"""Finds one program on PATH or in the cache, and otherwise installs it there."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from stackwire import StackwireError
from stackwire_engine.system import file_lock, tools_folder
from stackwire_engine.tools.sources import (
    GoBuild,
    ProgressCallback,
    ProgressNotice,
    SourceUnavailable,
    ToolSource,
)


@dataclass(frozen=True)
class Executable:
    """A tool as it was found on this machine."""

    path: Path
    origin: str
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    name: str
    version_args: tuple[str, ...]
    accepted: tuple[str, str] | None
    """A program on PATH is used if its version is at least the first of these, and below the
    second.
    """
    sources: tuple[ToolSource, ...]
    remedy: str = ""
    """What to do where no source has it, if not to put it on PATH."""

    def find(self) -> Executable | None:
        if self.accepted and (on_path := shutil.which(self.name)):
            program = Executable(Path(on_path).absolute(), "PATH")
            lowest, beyond = map(_numbers, self.accepted)
            if lowest <= _numbers(self.version_of(program)) < beyond:
                return program
        return next(filter(None, map(self._cached, self.sources)), None)

    def ensure(self, progress: ProgressCallback) -> Executable:
        return self.find() or self._get(progress, self.find)

    def ensure_preferring_release(self, progress: ProgressCallback) -> Executable:
        """Like `ensure`, but a program that was built for want of its release is given another
        chance of that.
        """
        found = self.find()
        if found and found.origin != GoBuild.origin:
            return found
        return self._get(progress, lambda: None)

    def _get(
        self, progress: ProgressCallback, find_again: Callable[[], Executable | None]
    ) -> Executable:
        failures = []
        waiting = f"Waiting for another Stackwire, to install {self.name}"
        # Tools from one kind of source share its package index, and so they share a lock.
        with file_lock(
            tools_folder() / f"{type(self.sources[0]).__name__}.lock", lambda: progress(waiting)
        ):
            if program := find_again():
                return program
            for source in self.sources:
                try:
                    return self._cached(source) or self._install(source, progress)
                except SourceUnavailable as error:
                    progress(
                        ProgressNotice(
                            f"{self.name} is not to be had from {source.origin}: {error}"
                        )
                    )
                    failures.append(f"\n  {source.origin}: {error}")
        raise StackwireError(
            f"{self.name} could not be installed:{''.join(failures)}",
            self.remedy or self._by_hand(),
        )

    def checksums(self, program: Executable) -> dict[str, str]:
        """Return the sums that vouch for a program in the cache. Any other has none."""
        for source in self.sources:
            if source.origin == program.origin:
                return source.checksums(tools_folder() / source.folder_name)
        return {}

    def _by_hand(self) -> str:
        if not self.accepted:
            return "If a source is only out of reach, run again."
        lowest, beyond = self.accepted
        return (
            f"Put it on PATH (version {lowest} or later, below {beyond}). "
            "If a source is only out of reach, run again."
        )

    def version_of(self, program: Executable) -> str:
        try:
            done = subprocess.run(
                [program.path, *self.version_args],
                env=os.environ | program.env | {"PULUMI_SKIP_UPDATE_CHECK": "true"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=20,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        match = re.search(rb"\d+\.\d+\.\d+", done.stdout + done.stderr)
        return match[0].decode() if match else ""

    def _cached(self, source: ToolSource) -> Executable | None:
        folder = tools_folder() / source.folder_name
        path = source.program(folder, self.name)
        return (
            Executable(path, source.origin, source.environment(folder)) if path.exists() else None
        )

    def _install(self, source: ToolSource, progress: ProgressCallback) -> Executable:
        def report(step: str) -> None:
            progress(
                step
                if isinstance(step, ProgressNotice)
                else f"Getting {self.name} from {source.origin}: {step}"
            )

        final = tools_folder() / source.folder_name
        staging = final.with_name(f".{final.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            source.install(staging, final, report)
            if not source.program(staging, self.name).exists():
                raise SourceUnavailable(f"it holds no program named {self.name}")
            shutil.rmtree(final, ignore_errors=True)
            staging.rename(final)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return Executable(
            source.program(final, self.name), source.origin, source.environment(final)
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
