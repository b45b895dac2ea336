"""The user's own editor, with the screen handed over to it."""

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
            # The screen comes back only if nothing is raised in here.
            failure = _run(chosen, file)
    except SuspendNotSupported:
        failure = "this terminal cannot be handed over"
    if failure:
        raise StackwireError(f"{chosen}: {failure}", "Set EDITOR to a program that waits.")


def edit_in_external_editor(app: App[Any], text: str, suffix: str) -> str:
    """Return the text as the user's editor leaves it."""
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
    return f"it ended with status {status}" if status else ""
