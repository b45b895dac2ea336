"""Finds an external program on PATH or in the tool cache, or else installs it in the cache."""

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
    """A tool's executable on this machine, its origin, and the variables it needs to run."""

    path: Path
    origin: str
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    """An external program that Stackwire needs, with the sources to install it from, in order."""

    name: str
    version_args: tuple[str, ...]
    accepted: tuple[str, str] | None
    """The versions accepted from PATH, as (minimum, exclusive maximum). None never uses PATH."""
    sources: tuple[ToolSource, ...]
    remedy: str = ""
    """The advice shown if installation fails. If empty, generic advice is shown."""

    def find(self) -> Executable | None:
        if self.accepted and (on_path := shutil.which(self.name)):
            program = Executable(Path(on_path).absolute(), "PATH")
            lowest, limit = map(_numbers, self.accepted)
            if lowest <= _numbers(self.version_of(program)) < limit:
                return program
        return next(filter(None, map(self._cached, self.sources)), None)

    def ensure(self, progress: ProgressCallback) -> Executable:
        return self.find() or self._install_from_any_source(progress, self.find)

    def ensure_preferring_release(self, progress: ProgressCallback) -> Executable:
        """Find or install the tool. If it was built from source, retry its official release."""
        found = self.find()
        if found and found.origin != GoBuild.origin:
            return found
        return self._install_from_any_source(progress, lambda: None)

    def _install_from_any_source(
        self, progress: ProgressCallback, find_again: Callable[[], Executable | None]
    ) -> Executable:
        failures = []
        waiting = f"Waiting for another Stackwire process before installing {self.name}"
        # Tools with the same type of source share a package index, so they also share a lock.
        with file_lock(
            tools_folder() / f"{type(self.sources[0]).__name__}.lock", lambda: progress(waiting)
        ):
            if program := find_again():
                return program
            for source in self.sources:
                try:
                    return self._cached(source) or self._install(source, progress)
                except SourceUnavailable as error:
                    notice = f"{self.name} is not available from {source.origin}: {error}"
                    progress(ProgressNotice(notice))
                    failures.append(f"\n  {source.origin}: {error}")
        raise StackwireError(
            f"{self.name} could not be installed:{''.join(failures)}",
            self.remedy or self._default_remedy(),
        )

    def checksums(self, program: Executable) -> dict[str, str]:
        """Return the checksums of a tool that Stackwire installed. Empty for one found on PATH."""
        for source in self.sources:
            if source.origin == program.origin:
                return source.checksums(tools_folder() / source.folder_name)
        return {}

    def _default_remedy(self) -> str:
        if not self.accepted:
            return "If the failure was a network problem, run again."
        lowest, limit = self.accepted
        return (
            f"Put {self.name} on PATH (version {lowest} or later, below {limit}). "
            "If the failure was a network problem, run again."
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
                raise SourceUnavailable(f"the download has no executable named {self.name}")
            shutil.rmtree(final, ignore_errors=True)
            staging.rename(final)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return Executable(
            source.program(final, self.name), source.origin, source.environment(final)
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
