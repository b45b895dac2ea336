"""Programs from conda-forge. No conda is needed."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stackwire_engine.system.locations import tools_folder
from stackwire_engine.tools.source import Progress, Source, run_step


@dataclass(frozen=True)
class Conda(Source):
    package: str
    version: str

    origin = "conda-forge"

    @property
    def folder_name(self) -> str:
        return f"{self.package}-{self.version}-conda"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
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
