"""Runs shell scripts on this machine or in a pod. A script goes by stdin, and may hold secrets."""

import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

from stackwire import Secret, StackwireError

CHECKED_FUNCTION = """trap 'exit 1' USR1
checked() { "$@" || kill -USR1 $$; }
"""
"""Defines `checked`, whose failure in a pipeline fails the script. Not every sh has `pipefail`."""
# `read` takes one line and no more, so the rest of stdin is the script's.
_INTERPRETER = ["sh", "-ec", 'IFS= read -r script; eval "$(printf %b "$script")"']
# kubectl exits with 0 if its connection is cut, so a script says itself that it has succeeded.
_SUCCESS = "the script has succeeded"
_REPORT_SUCCESS = f"""trap '[ $? != 0 ] || printf "\\n{_SUCCESS}\\n" >&2' EXIT\n"""
_LINES_QUOTED = 8


@dataclass(frozen=True)
class Shell:
    """A place to run `sh` scripts. In a pipeline, put `checked` before all but the last part."""

    progress: Callable[[str], None]
    prefix: Sequence[str] = ()
    """The command that leads to the pod. Empty for this machine."""
    preamble: str = ""
    """Runs before each script."""

    @property
    def is_local(self) -> bool:
        return not self.prefix

    def run(self, activity: str, script: str) -> str:
        """Run a script, and return its output. `activity` is shown, like `loading the dump`."""
        with _Process(self, script) as process:
            _wait(activity, self.progress, process)
            return process.output()

    def pipe(self, activity: str, script: str, reader: "Shell", reading_script: str) -> None:
        """Run a script, and stream its output to a script in another place."""
        with (
            _Process(reader, reading_script, keeps_stdin=True) as reading,
            _Process(self, script, reading.stdin) as writing,
        ):
            reading.stdin.close()
            _wait(activity, self.progress, writing, reading)


def export_statements(variables: Mapping[str, object]) -> str:
    """Return the lines that give these variables to the rest of a script."""
    texts = {
        name: value.reveal() if isinstance(value, Secret) else str(value)
        for name, value in variables.items()
    }
    return "".join(f"export {name}={shlex.quote(text)}\n" for name, text in texts.items())


class _Process(ExitStack):
    def __init__(
        self,
        shell: Shell,
        script: str,
        stdout: IO[bytes] | None = None,
        *,
        keeps_stdin: bool = False,
    ) -> None:
        super().__init__()
        self._output = self.enter_context(TemporaryFile())  # noqa: SIM115
        self._errors = self.enter_context(TemporaryFile())  # noqa: SIM115
        self.process = self.enter_context(
            subprocess.Popen(
                [*shell.prefix, *_INTERPRETER],
                stdin=subprocess.PIPE,
                stdout=stdout or self._output,
                stderr=self._errors,
            )
        )
        self.callback(self.process.kill)
        assert self.process.stdin
        self.stdin = self.process.stdin
        line = (
            (_REPORT_SUCCESS + CHECKED_FUNCTION + shell.preamble + script)
            .replace("\\", "\\\\")
            .replace("\n", "\\n")
        )
        self.stdin.write(f"{line}\n".encode())
        self.stdin.flush()
        if not keeps_stdin:
            self.stdin.close()

    def errors(self) -> list[str]:
        lines = _text_of(self._errors).splitlines()
        ignored = ("command terminated with", _SUCCESS)
        return [line for line in lines if line and not line.startswith(ignored)]

    def has_failed(self) -> bool:
        status = self.process.poll()
        return status is not None and (status != 0 or _SUCCESS not in _text_of(self._errors))

    def output(self) -> str:
        return _text_of(self._output)


def _wait(activity: str, progress: Callable[[str], None], *scripts: _Process) -> None:
    """Wait until all scripts have succeeded, or raise once a script has failed."""
    while running := [each.process for each in scripts if each.process.poll() is None]:
        if any(each.has_failed() for each in scripts):
            break
        progress(activity)
        with suppress(subprocess.TimeoutExpired):
            running[-1].wait(0.5)
    if any(each.has_failed() for each in scripts):
        said = [line for each in scripts for line in each.errors()[-_LINES_QUOTED:]]
        raise StackwireError(
            "\n  ".join([f"{activity} failed:", *(said or ["the connection broke"])])
        )


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip()
