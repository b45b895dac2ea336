"""Formats a plan as Markdown, for a pull request comment or a CI job summary.

Untrusted text from files, programs and clusters is always put in a code span or a code block, where
markup, mentions, links and emoji have no effect.
"""

import re
from collections.abc import Iterator
from html import escape

from stackwire import StackwireError
from stackwire_designer.formatting import (
    count_summary,
    counted,
    data_loss_flags,
    describe_data_loss,
    escape_controls,
    format_field_change,
    move_flags,
    significant_fields,
    step_label,
)
from stackwire_engine import Outcome, Step

MAX_BYTES = 60_000
"""The size limit of the report. GitHub allows 65,536 characters in a comment.

The difference leaves room for text that a CI pipeline adds.
"""
_MAX_SPAN_LENGTH = 300
_MAX_DIFF_LINES = 200
_SIGNS = {"create": "+", "update": "!", "replace": "-", "delete": "-"}


def plan_in_markdown(plan: Outcome) -> str:
    totals = (
        count_summary(plan)
        if plan.has_changes or not plan.ok
        else f"no changes ({count_summary(plan)})"
    )
    title = f"### {_code_span(plan.graph)} in {_code_span(plan.environment)}: {totals}"
    return _join_within_limit([f"{title}\n", *_blocks(plan)])


def error_in_markdown(error: StackwireError) -> str:
    return f"### The preview failed\n\n{_code_block(str(error)[: MAX_BYTES // 8])}"


def _blocks(plan: Outcome) -> Iterator[str]:
    """Yield the report's Markdown blocks, most important first, so that the end can be cut."""
    steps = list(plan.instances.values())
    losses = [
        f"{_code_span(loss.instance)}: {_code_span(loss.object)} {describe_data_loss(loss)}"
        for loss in plan.data_loss
    ]
    yield from _bullet_list(f"Data would be lost ({len(losses)})", losses)
    if flags := move_flags(plan):
        yield f"\nTo keep the data:\n\n{_code_block(flags)}\n"
    if flags := data_loss_flags(plan):
        yield f"\nTo allow it:\n\n{_code_block(flags)}\n"
    yield from _bullet_list(
        "A run would be refused",
        [_code_span(objection.replace("\n", ". ")) for objection in plan.objections],
    )
    failures = [
        f"{_code_span(step.instance)}: {_code_span(step.reason)}" for step in steps if not step.ok
    ]
    yield from _bullet_list("Could not be planned", failures)
    warnings = [
        f"{_code_span(step.instance)}: {_code_span(warning)}"
        for step in steps
        for warning in step.warnings
    ]
    yield from _bullet_list("Warnings", warnings)
    changing = [step for step in steps if step.ok and (step.action != "none" or step.left_the_file)]
    yield from _bullet_list("Instances", list(map(_summary, changing)))
    yield from (_collapsed_diff(step) for step in changing if step.changes)


def _bullet_list(heading: str, items: list[str]) -> Iterator[str]:
    for index, item in enumerate(items):
        yield f"\n**{heading}**\n\n" * (index == 0) + f"- {item}\n"


def _summary(step: Step) -> str:
    return f"{_code_span(step.instance)} {step_label(step)}: {_code_span(step.reason)}"


def _collapsed_diff(step: Step) -> str:
    lines = []
    for change in step.changes:
        note = " (replaced)" * (change.action == "replace")
        lines.append(f"{_SIGNS[change.action]} {_one_line(change.object)}{note}")
        lines += (
            f"      {_one_line(format_field_change(field))}" for field in significant_fields(change)
        )
    if (unlisted := len(lines) - _MAX_DIFF_LINES) > 0:
        lines[_MAX_DIFF_LINES:] = [f"# and {unlisted} more lines"]
    count = counted(len(step.changes), "object")
    summary = f"<code>{escape(escape_controls(step.instance))}</code>: {count}"
    diff = _code_block("\n".join(lines), "diff")
    return f"\n<details><summary>{summary}</summary>\n\n{diff}\n\n</details>\n"


def _join_within_limit(blocks: list[str]) -> str:
    room = MAX_BYTES - 200
    for index, block in enumerate(blocks):
        if (room := room - len(block.encode())) < 0:
            note = (
                f"\n**Cut to fit:** {len(blocks) - index} more entries are in `stackwire preview`."
            )
            return "".join([*blocks[:index], note])
    return "".join(blocks).rstrip("\n")


def _code_span(text: str) -> str:
    line = _one_line(text)
    line = line if len(line) <= _MAX_SPAN_LENGTH else f"{line[:_MAX_SPAN_LENGTH]}…"
    ticks = _ticks_around(line, least=1)
    padding = " " * (len(ticks) > 1 or not line)
    return f"{ticks}{padding}{line}{padding}{ticks}"


def _code_block(text: str, language: str = "") -> str:
    ticks = _ticks_around(text, least=3)
    return f"{ticks}{language}\n{escape_controls(text)}\n{ticks}"


def _ticks_around(text: str, least: int) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(longest + 1, least)


def _one_line(text: str) -> str:
    return " ".join(escape_controls(text).splitlines())
