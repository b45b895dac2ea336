"""Finds the files that args name and that are empty, as a failed `>` leaves them.

Deploying such a file would delete objects, reset values or blank a secret. The graph still loads,
so that `status`, `rollback` and `destroy` work.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from stackwire.contract.errors import Invalid
from stackwire.contract.secret import Secret
from stackwire.document.files import read_text
from stackwire.graph.spot import Location

LIKELY_CAUSE = "The command that writes it may have failed."


class EmptyFile(Invalid):
    """A file or a folder that lacks the content which a command should have put there."""


@dataclass(frozen=True)
class NotEmpty:
    """Annotates a field of args whose paths must not lead to empty files."""

    refuse_if_empty: Callable[[Path], object]
    """Raises `EmptyFile`."""


def read_secret_file(path: Path) -> str:
    text = read_text(path).text
    if not text.strip():
        remedy = f"{LIKELY_CAUSE} Write the secret into the file, or remove the reference to it."
        raise EmptyFile(f"the secret file {path} is empty", remedy)
    return text


_SECRET_FILE = NotEmpty(read_secret_file)


def empty_files(args: BaseModel, folder: Path) -> Iterator[Invalid]:
    """Yield a fault for each empty file, at the arg that names the file."""
    for at, written, rule in _named_files(args, (), None):
        # A missing or malformed file is left to the run, since CI may write it after `check`.
        with suppress(Invalid, OSError, RuntimeError):
            path = folder / written.expanduser()
            try:
                # Reading a pipe would consume it.
                if path.is_file() or path.is_dir():
                    rule.refuse_if_empty(path)
            except EmptyFile as fault:
                yield Invalid(fault.cause, fault.remedy, at)


def _named_files(
    value: object, at: Location, rule: NotEmpty | None
) -> Iterator[tuple[Location, Path, NotEmpty]]:
    if isinstance(value, Secret) and value.source and value.source.kind == "file":
        yield at, Path(value.source.name), _SECRET_FILE
    elif isinstance(value, Path) and rule:
        yield at, value, rule
    elif isinstance(value, BaseModel):
        fields = type(value).model_fields
        for name, item in value:
            field = fields.get(name)
            rules = (each for each in field.metadata if isinstance(each, NotEmpty)) if field else ()
            key = (field and field.alias) or name
            yield from _named_files(item, (*at, key), next(iter(rules), None))
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _named_files(item, (*at, step), rule)
