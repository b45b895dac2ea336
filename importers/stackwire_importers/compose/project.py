"""Reads a Compose project with `docker compose config`, which needs no Docker engine."""

import json
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stackwire import Invalid
from stackwire.document.files import MAX_BYTES, private_files, read_text
from stackwire.kit.manifests import errors_located_in
from stackwire_engine.tools.catalogue import COMPOSE
from stackwire_importers.compose import coolify
from stackwire_importers.compose.placeholders import PLACEHOLDER, placeholder

Service = dict[str, Any]
_TIMEOUT_SECONDS = 60
_MEMORY_KIB = 1 << 20


@dataclass(frozen=True)
class ComposeProject:
    """A project in Compose's canonical form: merged, interpolated, and with absolute paths."""

    file: Path
    """The project's first Compose file."""
    tree: dict[str, Any]
    variables: dict[str, str]
    """The values of the variables that the files use. Some values are placeholders."""
    unset: list[str]
    """The variables that are used somewhere without a value or a default, and so are empty."""
    inline_files: dict[Path, bytes]
    """The files whose content a Coolify template has in place of a bind mount's source."""

    @property
    def services(self) -> dict[str, Service]:
        services: dict[str, Service] = self.tree.get("services") or {}
        return services

    @property
    def folder(self) -> Path:
        return self.file.parent.resolve()

    def is_started(self, service: Service) -> bool:
        """Whether `docker compose up` starts the service, which a profile can prevent."""
        active = self.variables.get("COMPOSE_PROFILES", "").split(",")
        return "profiles" not in service or bool({*active} & {"*", *service["profiles"]})


def read_project(
    files: Sequence[tuple[Path, str]], on_progress: Callable[[str], None]
) -> ComposeProject:
    """Read Compose files, each given with its text. The shell's variables are not used."""
    first = files[0][0]
    with _Compose.started(COMPOSE.ensure(on_progress).path, first) as compose:
        inline_files: dict[Path, bytes] = {}
        for file, text in files:
            standard = coolify.without_extensions(text, compose.folder, inline_files)
            compose.flags.append(f"--file={compose.copy(standard, file)}")
        used = compose.config("--variables")
        required = {name: placeholder(name) for name, usage in used.items() if usage["Required"]}
        dot_env = compose.folder / ".env"
        own_values = [compose.copy_of(dot_env)] if dot_env.is_file() else []
        compose.env_files = [compose.copy(_env_text(required), first), *own_values]
        tree = compose.config("--no-env-resolution")
        routes = coolify.route_declarations(tree)
        generated = coolify.values_for(used)
        defaults = coolify.defaults_in(text for _, text in files) if generated or routes else {}
        compose.env_files.insert(1, compose.copy(_env_text(defaults | generated), first))
        definitions = (tree.get(section, {}).values() for section in ("secrets", "configs"))
        names = {entry.get("environment") for entries in definitions for entry in entries}
        names = {*used, *names, "COMPOSE_PROFILES"} - {None}
        compose.flags.append(f"--file={compose.copy(_last_file(compose, tree, names), first)}")
        tree = compose.config()
    for service, variable in routes:
        tree["services"][service]["environment"][variable] = None
    values = tree.pop("x-variables")
    variables = {name: value for name, (is_set, value) in values.items() if is_set}
    return ComposeProject(first, tree, variables, compose.unset, inline_files)


def _env_text(values: dict[str, str]) -> str:
    return "".join(f"{name}='{value}'\n" for name, value in values.items())


def _last_file(compose: "_Compose", tree: dict[str, Any], names: set[str]) -> str:
    """Return an override file that reports the variables, and names the env files' UTF-8 copies."""
    reports = {name: [f"${{{name}+set}}", f"${{{name}-}}"] for name in names}
    lines = [f"x-variables: {json.dumps(reports)}", "services:"]
    for name, service in (tree.get("services") or {}).items():
        copies = [
            entry | {"path": str(compose.copy_of(Path(entry["path"])))}
            for entry in service.get("env_file", ())
            if entry.get("required", True) or Path(entry["path"]).exists()
        ]
        lines.append(f"  {json.dumps(name)}: {{env_file: !override {json.dumps(copies)}}}")
    return "\n".join(lines)


class _Compose:
    """Runs Compose on private copies of the project's files, because Compose reads only UTF-8."""

    def __init__(self, program: Path, first: Path, cleanup: ExitStack) -> None:
        self.folder = first.parent.resolve()
        self.flags = [f"--project-directory={self.folder}", "--profile=*"]
        if not re.search("[a-z0-9]", self.folder.name.lower()):
            self.flags.append("--project-name=import")  # Compose needs a name from the folder.
        self.env_files: list[Path] = []
        """The files with the variables' values. A later file overrides an earlier file."""
        self.unset: list[str] = []
        """The variables that had no value in the last call of `config`."""
        self._program = program
        self._first = first
        self._cleanup = cleanup
        self._copies = Path(cleanup.enter_context(TemporaryDirectory()))
        self._originals: dict[Path, Path] = {}
        self._numbers = count()

    @classmethod
    @contextmanager
    def started(cls, program: Path, first: Path) -> Iterator["_Compose"]:
        with ExitStack() as cleanup:
            yield cls(program, first, cleanup)

    def copy(self, text: str, original: Path) -> Path:
        name = f"{next(self._numbers)}.copy"
        self._cleanup.enter_context(private_files(self._copies, {name: text}))
        self._originals[self._copies / name] = original
        return self._copies / name

    def copy_of(self, file: Path) -> Path:
        with errors_located_in(file):
            return self.copy(re.sub(r"\r\n?", "\n", read_text(file).text), file)

    def config(self, *flags: str) -> Any:
        # Variables that refer to each other can double a value on every line.
        limited = ["sh", "-c", f'ulimit -d {_MEMORY_KIB}; exec "$0" "$@"', str(self._program)]
        too_large = Invalid(
            f"{self._first}: the variables expand to more than the limit of {MAX_BYTES >> 20} MiB",
            "Make their values shorter, or use them less often.",
        )
        limited += (*self.flags, *(f"--env-file={file}" for file in self.env_files))
        try:
            done = subprocess.run(
                [*limited, "config", "--format=json", "--no-consistency", *flags],
                env={"HOME": str(Path.home()), "PWD": str(self.folder)},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            cause = f"{self._first}: Compose did not read the file in {_TIMEOUT_SECONDS} seconds"
            raise Invalid(cause, "Check the file with `docker compose config`.") from None
        if len(done.stdout) > MAX_BYTES or re.search("out of memory|cannot allocate", done.stderr):
            raise too_large
        if done.returncode:
            raise self._failure(done.stderr)
        self.unset = sorted(set(re.findall(r'(\w+)\\?" variable is not set', done.stderr)))
        return json.loads(done.stdout if "--variables" in flags else done.stdout.replace("$$", "$"))

    def _failure(self, log: str) -> Invalid:
        """Return Compose's error without the text that Compose quotes, which may be a secret."""
        message = next((line for line in log.splitlines() if not line.startswith("time=")), "")
        for copy, original in self._originals.items():
            message = message.replace(str(copy), str(original))
        if found := re.match(r"failed to read (.+?): line (\d+): ", message):
            cause = (
                f"{found[1]}:{found[2]}: this line of the env file is not in the form NAME=VALUE"
            )
            return Invalid(cause, "Correct or remove the line.")
        message = re.sub(r"(?i)(invalid template|unterminated quoted value).*", r"\1", message)
        message = PLACEHOLDER.sub(r"${\1}", message).removeprefix(f"validating {self._first}: ")
        remedy = "Correct the file, and set the variables that the file uses in `.env`."
        return Invalid(f"{self._first}: {message}", remedy)
