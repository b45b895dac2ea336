"""What `init` and the designer need to write a graph for a folder with a Dockerfile."""

import re
from pathlib import Path

from stackwire.document.files import write_atomically

DEFAULT_PORT = 8080
_DOCKERIGNORE = b".git\n.stackwire\ngraph.yaml*\ngraph.*.yaml\ngraph.*.json\n"


def exposed_port(dockerfile: Path) -> int | None:
    """Return the first TCP port of the last stage that exposes a port by number."""
    text = re.sub(r"\\[ \t]*\n", " ", dockerfile.read_text(errors="replace"))
    for stage in reversed(re.split(r"(?im)^\s*FROM\s", text)):
        for word in " ".join(re.findall(r"(?im)^\s*EXPOSE\s+(.*)", stage)).split():
            number = word.lower().removesuffix("/tcp")
            if number.isdecimal() and 0 < int(number) < 1 << 16:
                return int(number)
    return None


def add_ignore_file(folder: Path) -> str:
    """Write a `.dockerignore` if the folder has none. Return a message for the user, or ''."""
    if (file := folder / ".dockerignore").exists():
        advice = f"Add `graph.*` to {file}, so that an edit of the graph causes no build."
        return "" if b"graph" in file.read_bytes() else advice
    write_atomically(file, _DOCKERIGNORE)
    return f"Wrote {file}, which keeps git's files and the graph out of the image."
