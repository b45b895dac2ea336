"""The distribution's packages, unpacked into the cache. Nothing is installed on the system."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from stackwire_engine.tools.source import Progress, Source, Unavailable, run_step

_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/cni")


@dataclass(frozen=True)
class Debian(Source):
    packages: tuple[str, ...]

    origin = "the distribution's packages"

    @property
    def folder_name(self) -> str:
        return f"{self.packages[0]}-debian"

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
        if not shutil.which("apt-get"):
            raise Unavailable("this system has no apt-get")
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
