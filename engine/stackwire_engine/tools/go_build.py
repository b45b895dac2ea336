"""Programs built from their Go modules, for machines that reach a module proxy but no release."""

import json
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stackwire_engine.tools.source import Progress, Source, Unavailable, run_step, short_digest


@dataclass(frozen=True)
class GoBuild(Source):
    """`go install` refuses modules with `replace` lines, so this builds from a small module of its
    own.
    """

    name: str
    version: str
    modules: tuple[str, ...]
    """Each as `path@version`. With none, `package` has a version, and Go finds its module."""
    version_variable: str
    find_go: Callable[[Progress], Path]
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

    def install(self, staging: Path, final: Path, progress: Progress) -> None:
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
            raise Unavailable(" ".join(last_lines))
        shutil.rmtree(module)
