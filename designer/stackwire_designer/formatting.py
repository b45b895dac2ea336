"""Formats plans, run results and revisions as text, for the CLI and the designer."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from click import style

from stackwire_designer.yaml_diff import shortened, yaml_diff
from stackwire_engine import DataLoss, FieldChange, ObjectChange, Outcome, Revision, Step
from stackwire_engine.reporting.events import describe_revision

_ACTION_GLYPHS = {
    "create": "+",
    "update": "~",
    "replace": "±",
    "delete": "-",
    "none": "=",
    "deferred": "?",
}
_ACTION_COLOURS = {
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
_SIGN_COLOURS = {"+": "green", "-": "red"}


def escape_controls(text: str) -> str:
    """Escape control characters, so that untrusted text is safe to print in a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def graph_name_for(folder: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:40].strip("-") or "graph"


def step_label(step: Step) -> str:
    if not step.ok:
        return step.result
    if step.left_the_file and step.action == "none":
        return "left the file"
    return (_DONE if step.result == "done" else _PLANNED).get(step.action, step.action)


def counted(number: int, noun: str) -> str:
    """Return the number with the noun, such as `1 wire` or `2 wires`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def count_summary(outcome: Outcome) -> str:
    counts = Counter(map(step_label, outcome.instances.values()))
    return ", ".join(f"{count} {word}" for word, count in counts.items()) or "no instances"


def abbreviated_list(names: Sequence[str], most: int = 4) -> str:
    unlisted = len(names) - most
    return ", ".join(names[:most]) + f" and {unlisted} more" * (unlisted > 0)


def revision_columns(revision: Revision) -> dict[str, str]:
    """Return a revision's cells in the history table, keyed by column heading."""
    return {
        "REVISION": str(revision.number),
        "WHEN (UTC)": revision.started[:16].replace("T", " "),
        "WHO": revision.user,
        "COMMIT": revision.commit[:8] + "+edits" * revision.has_local_edits,
        "COMMAND": revision.command + f" to {revision.back_to}" * bool(revision.back_to),
        "RESULT": revision.result,
        "VARS": " ".join(f"{name}={value}" for name, value in revision.vars.items()),
        "CHANGED": abbreviated_list(revision.changed),
    }


def significant_fields(change: ObjectChange) -> list[FieldChange]:
    """Return an object's changed fields, minus new fields that only repeat its kind or name."""
    return [
        field
        for field in change.fields
        if not (field.before is None and _REPEATS_NAME.search(f"{field.path}={field.after}"))
    ]


def format_field_change(change: FieldChange) -> str:
    before, after = (text and shortened(text) for text in (change.before, change.after))
    if before is None:
        return f"{change.path}: {after}"
    return f"{change.path}: {before} → {'(removed)' if after is None else after}"


def format_status_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(format_status_value, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def describe_data_loss(loss: DataLoss) -> str:
    """Say how a plan loses an object's data, and whether that loss is allowed."""
    consequences = {
        "delete": "is deleted",
        "replace": "is replaced",
        "missing": "is missing, and is recreated empty",
    }
    consent = "allowed" if loss.is_allowed else "needs consent"
    return f"{consequences[loss.action]} ({consent if loss.flag else 'protected'})"


def move_flags(plan: Outcome) -> str:
    """Return the command-line flags that would move the data which the plan would lose."""
    return " ".join(dict.fromkeys(filter(None, (loss.move_flag for loss in plan.data_loss))))


def data_loss_flags(plan: Outcome) -> str:
    """Return the command-line flags still needed to allow the plan's data loss.

    The result is empty if some of the data is protected, because no flag overrides that.
    """
    flags = dict.fromkeys(loss.flag for loss in plan.data_loss if not loss.is_allowed)
    return " ".join(flags) if all(flags) else ""


def plan_report(plan: Outcome, *, verbose: bool = False) -> str:
    """Format a plan: totals, data loss, and changes. `verbose` adds the fields of new objects."""
    return "\n".join(_plan_lines(plan, verbose))


def outcome_report(outcome: Outcome) -> str:
    """Format a run's result, followed by the automatic rollback's if there was one."""
    parts = filter(None, [outcome, outcome.rollback])
    return "\n\n".join("\n".join(_result_lines(part)) for part in parts)


def urls_of(outcome: Outcome) -> dict[str, list[str]]:
    steps = (step for step in outcome.instances.values() if step.result == "done")
    return {step.instance: step.status["urls"] for step in steps if step.status.get("urls")}


def comparison_report(changes: Iterable[ObjectChange]) -> str:
    """Format the differences between two revisions for the terminal."""
    lines = [
        line.removeprefix("    ") for change in changes for line in _change_lines(change, True)
    ]
    return "\n".join(lines) or "The revisions do not differ."


def drift_report(outcome: Outcome) -> str:
    lines: list[str] = []
    for step in outcome.instances.values():
        if not step.ok:
            lines += _step_lines(step, 0)
        elif step.changes:
            lines.append(f"{style('~', fg='yellow')} {style(step.instance, bold=True)}")
            for change in step.changes:
                lines.append(f"    {escape_controls(change.object)} {_describe_drift(change)}")
                lines += (
                    f"        {escape_controls(format_field_change(field))}"
                    for field in change.fields
                )
        elif step.action != "none":
            lines.append(
                f"{style('~', fg='yellow')} {step.instance}: {escape_controls(step.reason)}"
            )
    count = sum(bool(step.changes) for step in outcome.instances.values())
    headline = "no drift" if outcome.ok else "failed"
    if outcome.ok and outcome.has_changes:
        headline = "a renewal is due; run `run-graph` to renew"
    if count:
        headline = f"{count} drifted; run `run-graph --refresh` to repair"
    return "\n".join(
        [*lines, style(f"{outcome.graph} ({outcome.environment}): {headline}", bold=True)]
    )


def warning_lines(warnings: Iterable[tuple[str, Sequence[str]]]) -> Iterator[str]:
    for instance, texts in warnings:
        yield from (
            f"{style('warning:', fg='yellow')} {instance}: {escape_controls(text)}"
            for text in texts
        )


def format_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[escape_controls(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _plan_lines(plan: Outcome, verbose: bool) -> list[str]:
    details = [*_data_loss_lines(plan), *_instance_lines(plan, diffs=True, verbose=verbose)]
    return [_headline(plan), *[""] * bool(details), *details]


def _result_lines(outcome: Outcome) -> list[str]:
    details = list(_instance_lines(outcome, diffs=False))
    urls = [
        f"{name}: {style(escape_controls(', '.join(found)), underline=True)}"
        for name, found in urls_of(outcome).items()
    ]
    return [*details, *[""] * bool(details), _headline(outcome), *urls]


def _headline(outcome: Outcome) -> str:
    totals = count_summary(outcome)
    if outcome.ok and not outcome.has_changes:
        totals = f"no changes ({totals})"
    if outcome.back_to is not None:
        totals = f"back to {describe_revision(outcome.back_to)}: {totals}"
    return style(f"{outcome.graph} ({outcome.environment}): {totals}", bold=True)


def _instance_lines(outcome: Outcome, *, diffs: bool, verbose: bool = False) -> Iterator[str]:
    steps = outcome.instances.values()
    listed = [step for step in steps if step.action != "none" or not step.ok or step.left_the_file]
    width = max((len(step.instance) for step in listed), default=0)
    for step in listed:
        yield from _step_lines(step, width)
        for change in step.changes if diffs else ():
            yield from _change_lines(change, verbose)
    yield from warning_lines((step.instance, step.warnings) for step in steps)


def _data_loss_lines(plan: Outcome) -> Iterator[str]:
    if not plan.data_loss:
        return
    yield style(f"Data would be lost ({len(plan.data_loss)}):", fg="red", bold=True)
    for loss in plan.data_loss:
        name = style(loss.instance, bold=True)
        yield f"  {name}: {escape_controls(loss.object)} {describe_data_loss(loss)}"
    if flags := move_flags(plan):
        yield f"  To keep the data: {escape_controls(flags)}"
    if flags := data_loss_flags(plan):
        yield f"  To allow it: {escape_controls(flags)}"
    yield ""


def _describe_drift(change: ObjectChange) -> str:
    if change.action != "delete":
        return "has changed"
    return "is being deleted" if change.fields else "is gone"


def _step_lines(step: Step, width: int) -> Iterator[str]:
    glyph, colour = (
        (_ACTION_GLYPHS[step.action], _ACTION_COLOURS.get(step.action)) if step.ok else ("✗", "red")
    )
    if step.left_the_file and step.action == "none":
        glyph = "!"
        colour = "yellow"
    first, _, rest = escape_controls(step.reason).partition("\n")
    reason = "" if first == "new" else first.removeprefix(f"{step_label(step)}; ")
    name = style(step.instance.ljust(width), bold=True)
    label = style(step_label(step).ljust(9 if reason else 0), fg=colour)
    yield f"{style(glyph, fg=colour)} {name}  {label}  {reason}".rstrip()
    if rest:
        yield indent(rest, "    ")


def _change_lines(change: ObjectChange, verbose: bool) -> Iterator[str]:
    notes = ["replaced"] * (change.action == "replace") + ["its data is lost"] * (
        change.holds_data and change.is_destructive
    )
    note = style(f"  ({'; '.join(notes)})", fg="red", bold=True) if notes else ""
    yield (
        f"    {style(_ACTION_GLYPHS[change.action], fg=_ACTION_COLOURS[change.action])} "
        f"{escape_controls(change.object)}{note}"
    )
    is_new = change.action == "create"
    for sign, text in yaml_diff(significant_fields(change) if verbose or not is_new else ()):
        shown = "+" if is_new else sign
        line = f"{shown} {escape_controls(text)}"
        yield " " * 6 + style(line, fg=_SIGN_COLOURS.get(shown), dim=is_new)
