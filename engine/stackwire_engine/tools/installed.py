"""The system's own copy of a program, as the last resort for one that is not taken from PATH by
choice.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

from stackwire_engine.tools.source import Progress, Source, Unavailable


@dataclass(frozen=True)
class Installed(Source):
    name: str

    origin = "this system"

    @property
    def folder_name(self) -> str:
        return f"{self.name}-system"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        if not (found := shutil.which(self.name)):
            raise Unavailable("it is not on PATH")
        (staging / "bin").mkdir()
        shutil.copy(found, self.program(staging, self.name))
