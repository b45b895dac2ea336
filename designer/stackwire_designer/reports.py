"""Plans and results, for people."""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent

from click import style

from stackwire_designer.words import (
    COLOURS,
    GLYPHS,
    field_change,
    inert,
    loss_in_words,
    move_flags,
    needed_flags,
    status_value,
    tally,
    telling_fields,
    verdict,
)
from stackwire_engine import ObjectChange, Outcome, Step
from stackwire_engine.reporting.results import revision_in_words


def outcome_report(outcome: Outcome, *, diffs: bool) -> str:
    """Return a plan or a result. That of an atomic run that failed goes on with its way back."""
    parts = filter(None, [outcome, outcome.rollback])
    return "\n\n".join(_one_report(each, diffs) for each in parts)


def comparison_report(changes: Iterable[ObjectChange]) -> str:
    """Return how two revisions differ."""
    lines = [line.removeprefix("    ") for change in changes for line in _change_lines(change)]
    return "\n".join(lines) or "They ask for the same."


def _one_report(outcome: Outcome, diffs: bool) -> str:
    steps = outcome.instances.values()
    listed = [step for step in steps if step.action != "none" or not step.ok or step.left_the_file]
    width = max((len(step.instance) for step in listed), default=0)
    lines = list(_data_loss_lines(outcome)) if diffs else []
    lines += (line for step in listed for line in _step_lines(step, width, diffs))
    lines += warning_lines((step.instance, step.warnings) for step in steps)
    if lines:
        lines.append("")
    headline = (
        tally(outcome)
        if outcome.has_changes or not outcome.ok
        else f"no changes ({tally(outcome)})"
    )
    if outcome.back_to is not None:
        headline = f"back to {revision_in_words(outcome.back_to)}: {headline}"
    lines.append(style(f"{outcome.graph} ({outcome.environment}): {headline}", bold=True))
    for step in steps:
        if step.result == "done" and step.status.get("urls"):
            lines.append(
                f"{step.instance}: "
                f"{style(inert(status_value(step.status['urls'])), underline=True)}"
            )
    return "\n".join(lines)


def _data_loss_lines(plan: Outcome) -> Iterator[str]:
    if not plan.data_loss:
        return
    yield style(f"Data would be lost ({len(plan.data_loss)}):", fg="red", bold=True)
    for loss in plan.data_loss:
        yield f"  {style(loss.instance, bold=True)}: {inert(loss.object)} {loss_in_words(loss)}"
    if flags := move_flags(plan):
        yield f"  To keep the data: {inert(flags)}"
    if flags := needed_flags(plan):
        yield f"  To allow it: {inert(flags)}"
    yield ""


def drift_report(outcome: Outcome) -> str:
    lines: list[str] = []
    for step in outcome.instances.values():
        if not step.ok:
            lines += _step_lines(step, 0, diffs=False)
        elif step.changes:
            lines.append(f"{style('~', fg='yellow')} {style(step.instance, bold=True)}")
            for change in step.changes:
                lines.append(f"    {inert(change.object)} {_drift_in_words(change)}")
                lines += (f"        {inert(field_change(field))}" for field in change.fields)
        elif step.action != "none":
            lines.append(f"{style('~', fg='yellow')} {step.instance}: {inert(step.reason)}")
    count = sum(bool(step.changes) for step in outcome.instances.values())
    headline = "no drift" if outcome.ok else "failed"
    if outcome.ok and outcome.has_changes:
        headline = "a renewal is due; `run-graph` does that"
    if count:
        headline = f"{count} drifted; `run-graph --refresh` repairs that"
    return "\n".join(
        [*lines, style(f"{outcome.graph} ({outcome.environment}): {headline}", bold=True)]
    )


def warning_lines(warnings: Iterable[tuple[str, Sequence[str]]]) -> Iterator[str]:
    for instance, texts in warnings:
        yield from (f"{style('warning:', fg='yellow')} {instance}: {inert(text)}" for text in texts)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[inert(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _drift_in_words(change: ObjectChange) -> str:
    if change.action != "delete":
        return "has changed"
    return "is being deleted" if change.fields else "is gone"


def _step_lines(step: Step, width: int, diffs: bool) -> Iterator[str]:
    glyph, colour = (GLYPHS[step.action], COLOURS.get(step.action)) if step.ok else ("✗", "red")
    if step.left_the_file and step.action == "none":
        glyph = "!"
        colour = "yellow"
    first, _, rest = inert(step.reason).partition("\n")
    reason = first.removeprefix(f"{verdict(step)}; ")
    name = style(step.instance.ljust(width), bold=True)
    yield f"{style(glyph, fg=colour)} {name}  {style(verdict(step).ljust(9), fg=colour)}  {reason}"
    if rest:
        yield indent(rest, "    ")
    for change in step.changes if diffs else ():
        yield from _change_lines(change)


def _change_lines(change: ObjectChange) -> Iterator[str]:
    notes = ["replaced"] * (change.action == "replace") + ["its data is lost"] * (
        change.holds_data and change.is_destructive
    )
    note = style(f"  ({'; '.join(notes)})", fg="red", bold=True) if notes else ""
    yield (
        f"    {style(GLYPHS[change.action], fg=COLOURS[change.action])} "
        f"{inert(change.object)}{note}"
    )
    for field in telling_fields(change):
        line = inert(field_change(field))
        yield "        " + style(line, dim=change.action == "create")
