"""Stacks that no program runs, and that each hold one note. So every backend can store them."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import ValidationError

from stackwire import StackwireError
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.record import Stored

FORMAT = 1
_TYPE = "stackwire:index:Note"


class Note(Stored):
    """The one thing that such a stack holds."""

    format: int = FORMAT


N = TypeVar("N", bound=Note)


def read_note(backend: Backend, stack: str, kind: type[N]) -> N:
    resources = backend.read(stack).resources
    try:
        text = resources[0]["inputs"]["record"] if resources else "{}"
        if Note.model_validate_json(text).format > FORMAT:
            cause = "the state is newer than this Stackwire reads"
            raise StackwireError(cause, "Upgrade Stackwire.")
        return kind.model_validate_json(text)
    except (ValidationError, KeyError, TypeError):
        remedy = "Remove it with `pulumi stack rm --force`. The next run writes it anew."
        raise StackwireError(f"the stack {stack} is damaged", remedy) from None


def write_note(backend: Backend, stack: str, note: Note, notify: Callable[[str], None]) -> None:
    """Put the note into a stack that exists."""
    resource = {
        "urn": f"urn:pulumi:{stack}::{backend.cli.project}::{_TYPE}::note",
        "custom": False,
        "type": _TYPE,
        "inputs": {"record": note.model_dump_json()},
    }
    manifest = {"time": "0001-01-01T00:00:00Z", "magic": "", "version": ""}
    backend.rewrite(stack, Checkpoint({"manifest": manifest, "resources": [resource]}), notify)
