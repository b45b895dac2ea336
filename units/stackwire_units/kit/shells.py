"""Runs shell scripts on this machine or in a pod.

Scripts are sent on stdin, so they may contain secrets.
"""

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
"""Shell code that defines `checked`, which fails the script if a command in a pipeline fails.

Not every sh has `pipefail`.
"""
# `read` consumes exactly one line, so the script can use the rest of stdin.
_INTERPRETER = ["sh", "-ec", 'IFS= read -r script; eval "$(printf %b "$script")"']
# kubectl exits with 0 if its connection drops, so each script reports its own success.
_SUCCESS = "the script has succeeded"
_REPORT_SUCCESS = f"""trap '[ $? != 0 ] || printf "\\n{_SUCCESS}\\n" >&2' EXIT\n"""
_LINES_QUOTED = 8


@dataclass(frozen=True)
class Shell:
    """Runs `sh` scripts on this machine or in a pod.

    In a script's pipelines, put `checked` before every command but the last, so that a failure is
    noticed.
    """

    progress: Callable[[str], None]
    prefix: Sequence[str] = ()
    """The command prefix that runs a command in the pod. Empty to run scripts on this machine."""
    preamble: str = ""
    """Shell code that runs before each script."""

    @property
    def is_local(self) -> bool:
        return not self.prefix

    def run(self, activity: str, script: str) -> str:
        """Run a script, and return its output.

        `activity` is progress text, like `loading the dump`.
        """
        with _Process(self, script) as process:
            _wait(activity, self.progress, process)
            return process.output()

    def pipe(self, activity: str, script: str, reader: "Shell", reading_script: str) -> None:
        """Run a script, and pipe its output into `reading_script` in the shell `reader`."""
        with (
            _Process(reader, reading_script, keeps_stdin=True) as reading,
            _Process(self, script, reading.stdin) as writing,
        ):
            reading.stdin.close()
            _wait(activity, self.progress, writing, reading)


def export_statements(variables: Mapping[str, object]) -> str:
    """Return shell `export` statements for these variables, with the values quoted."""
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
    while running := [script.process for script in scripts if script.process.poll() is None]:
        if any(script.has_failed() for script in scripts):
            break
        progress(activity)
        with suppress(subprocess.TimeoutExpired):
            running[-1].wait(0.5)
    if any(script.has_failed() for script in scripts):
        error_lines = [line for script in scripts for line in script.errors()[-_LINES_QUOTED:]]
        raise StackwireError(
            "\n  ".join([f"{activity} failed:", *(error_lines or ["the connection broke"])])
        )


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip()
