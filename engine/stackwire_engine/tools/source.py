"""What every place that programs come from has in common."""

import hashlib
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from stackwire_engine.reporting.events import Notice, Preparing

Progress = Callable[[str], None]


class Setback(str):
    """A step that the user should still see afterwards, such as why a download is tried again."""


def event_for(step: str) -> Notice | Preparing:
    return Notice(step) if isinstance(step, Setback) else Preparing(step)


class Unavailable(Exception):
    """This source cannot provide the program here. The next one is tried."""


class Source(ABC):
    origin: str
    """Where it comes from, in the user's words."""

    @property
    @abstractmethod
    def folder_name(self) -> str:
        """Names the installation in the cache, so it must change with the version."""

    @abstractmethod
    def install(self, staging: Path, final: Path, progress: Progress) -> None:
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
        raise Unavailable(f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        raise Unavailable(" ".join((done.stderr or done.stdout).strip().splitlines()[-3:]))
    return done.stdout


def short_digest(origin: str) -> str:
    """Return a word for a folder's name, so that programs of one name and two makers stay apart."""
    return hashlib.sha256(origin.encode()).hexdigest()[:10]
