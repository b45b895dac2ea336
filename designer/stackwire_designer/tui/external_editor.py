"""Suspends the designer to edit a file in the user's `$VISUAL` or `$EDITOR`."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from stackwire import StackwireError
from stackwire.document.files import read_text


def open_in_editor(app: App[Any], file: Path) -> None:
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        with app.suspend():
            # Textual restores the screen only if this block does not raise.
            failure = _run(chosen, file)
    except SuspendNotSupported:
        failure = "this terminal does not support suspending the designer"
    if failure:
        raise StackwireError(
            f"the editor `{chosen}` failed: {failure}",
            "Set EDITOR to a command that runs until you close the file.",
        )


def edit_in_external_editor(app: App[Any], text: str, suffix: str) -> str:
    """Open the text in the user's editor, through a temporary file, and return the result."""
    with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
        file = Path(folder, f"value{suffix}")
        file.write_text(text, encoding="utf-8")
        open_in_editor(app, file)
        return read_text(file).text


def _run(command: str, file: Path) -> str:
    try:
        status = subprocess.call([*shlex.split(command), file])
    except (OSError, ValueError) as error:
        return str(getattr(error, "strerror", error))
    return f"it exited with status {status}" if status else ""
