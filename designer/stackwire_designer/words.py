"""How both front ends put things into words."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stackwire_engine import DataLoss, FieldChange, ObjectChange, Outcome, Revision, Step

GLYPHS = {"create": "+", "update": "~", "replace": "±", "delete": "-", "none": "=", "deferred": "?"}
COLOURS = {
    "create": "green",
    "update": "yellow",
    "replace": "magenta",
    "delete": "red",
    "deferred": "cyan",
}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REPEATS_NAME = re.compile(
    r'^(apiVersion|kind|metadata\.name(space)?)=|\[(?P<name>[^]]+)\]\.name="(?P=name)"$'
)
_DONE = {"create": "created", "update": "updated", "delete": "deleted", "none": "unchanged"}
_PLANNED = {
    "create": "to create",
    "update": "to update",
    "delete": "to delete",
    "none": "unchanged",
}
_LONGEST_VALUE = 200


def inert(text: str) -> str:
    """Return text from files, programs and clusters, with nothing left in it that a terminal would
    obey.
    """
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def graph_name_for(folder: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:40].strip("-") or "graph"


def verdict(step: Step) -> str:
    if not step.ok:
        return step.result
    if step.left_the_file and step.action == "none":
        return "left the file"
    return (_DONE if step.result == "done" else _PLANNED).get(step.action, step.action)


def tally(outcome: Outcome) -> str:
    counts = Counter(map(verdict, outcome.instances.values()))
    return ", ".join(f"{count} {word}" for word, count in counts.items()) or "no instances"


def a_few(names: Sequence[str], most: int = 4) -> str:
    unlisted = len(names) - most
    return ", ".join(names[:most]) + f" and {unlisted} more" * (unlisted > 0)


def revision_facts(revision: Revision) -> dict[str, str]:
    """Return what a list says of a revision, by heading."""
    return {
        "REVISION": str(revision.number),
        "WHEN (UTC)": revision.started[:16].replace("T", " "),
        "WHO": revision.user,
        "COMMIT": revision.commit[:8] + "+edits" * revision.has_local_edits,
        "COMMAND": revision.command + f" to {revision.back_to}" * bool(revision.back_to),
        "RESULT": revision.result,
        "VARS": " ".join(f"{name}={value}" for name, value in revision.vars.items()),
        "CHANGED": a_few(revision.changed),
    }


def telling_fields(change: ObjectChange) -> list[FieldChange]:
    """Return an object's changed fields, except those that only repeat a new thing's name."""
    return [
        field
        for field in change.fields
        if not (field.before is None and _REPEATS_NAME.search(f"{field.path}={field.after}"))
    ]


def field_change(change: FieldChange) -> str:
    before, after = (text and _shortened(text) for text in (change.before, change.after))
    if before is None:
        return f"{change.path}: {after}"
    return f"{change.path}: {before} → {'(removed)' if after is None else after}"


def status_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(status_value, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _shortened(text: str) -> str:
    return (
        text
        if len(text) <= _LONGEST_VALUE
        else f"{text[:_LONGEST_VALUE]}… ({len(text)} characters)"
    )


def loss_in_words(loss: DataLoss) -> str:
    """Return what happens to the data, and what allows that."""
    fates = {
        "delete": "is deleted",
        "replace": "is replaced",
        "missing": "is missing, and is made anew",
    }
    consent = "allowed" if loss.is_allowed else "needs consent"
    return f"{fates[loss.action]} ({consent if loss.flag else 'protected'})"


def move_flags(plan: Outcome) -> str:
    """Return the flags that would move the plan's data instead of losing it."""
    return " ".join(dict.fromkeys(filter(None, (each.move_flag for each in plan.data_loss))))


def needed_flags(plan: Outcome) -> str:
    """Return the flags that the plan's data loss still needs. Empty if no flags would do."""
    flags = dict.fromkeys(each.flag for each in plan.data_loss if not each.is_allowed)
    return " ".join(flags) if all(flags) else ""
