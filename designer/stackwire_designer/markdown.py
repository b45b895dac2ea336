"""A plan as Markdown, for a pull request's comment or a job's summary.

Text from files, programs and clusters only ever stands in a code span or a fenced block. There no
markup, mention, link or emoji has any effect.
"""

import re
from collections.abc import Iterator
from html import escape

from stackwire import StackwireError
from stackwire_designer.words import (
    field_change,
    inert,
    loss_in_words,
    move_flags,
    needed_flags,
    tally,
    telling_fields,
    verdict,
)
from stackwire_engine import Outcome, Step

MOST_BYTES = 60_000
"""GitHub takes 65,536 characters in a comment. The rest is room for a pipeline's own words."""
_LONGEST_SPAN = 300
_MOST_LINES_OF_A_DIFF = 200
_SIGNS = {"create": "+", "update": "!", "replace": "-", "delete": "-"}


def plan_in_markdown(plan: Outcome) -> str:
    totals = tally(plan) if plan.has_changes or not plan.ok else f"no changes ({tally(plan)})"
    title = f"### {_span(plan.graph)} in {_span(plan.environment)}: {totals}"
    return _fitted([f"{title}\n", *_blocks(plan)])


def error_in_markdown(error: StackwireError) -> str:
    return f"### The preview failed\n\n{_fenced(str(error)[: MOST_BYTES // 8])}"


def _blocks(plan: Outcome) -> Iterator[str]:
    """Yield the rest, most important first. It may be cut after any block."""
    steps = list(plan.instances.values())
    losses = [
        f"{_span(it.instance)}: {_span(it.object)} {loss_in_words(it)}" for it in plan.data_loss
    ]
    yield from _listed(f"Data would be lost ({len(losses)})", losses)
    if flags := move_flags(plan):
        yield f"\nTo keep the data:\n\n{_fenced(flags)}\n"
    if flags := needed_flags(plan):
        yield f"\nTo allow it:\n\n{_fenced(flags)}\n"
    yield from _listed(
        "A run would be refused", [_span(it.replace("\n", ". ")) for it in plan.objections]
    )
    failures = [f"{_span(each.instance)}: {_span(each.reason)}" for each in steps if not each.ok]
    yield from _listed("Could not be planned", failures)
    warnings = [f"{_span(each.instance)}: {_span(it)}" for each in steps for it in each.warnings]
    yield from _listed("Warnings", warnings)
    changing = [each for each in steps if each.ok and (each.action != "none" or each.left_the_file)]
    yield from _listed("Instances", list(map(_summary, changing)))
    yield from (_folded(each) for each in changing if each.changes)


def _listed(heading: str, items: list[str]) -> Iterator[str]:
    for index, item in enumerate(items):
        yield f"\n**{heading}**\n\n" * (index == 0) + f"- {item}\n"


def _summary(step: Step) -> str:
    return f"{_span(step.instance)} {verdict(step)}: {_span(step.reason)}"


def _folded(step: Step) -> str:
    lines = []
    for change in step.changes:
        note = " (replaced)" * (change.action == "replace")
        lines.append(f"{_SIGNS[change.action]} {_one_line(change.object)}{note}")
        lines += (f"      {_one_line(field_change(each))}" for each in telling_fields(change))
    if (unlisted := len(lines) - _MOST_LINES_OF_A_DIFF) > 0:
        lines[_MOST_LINES_OF_A_DIFF:] = [f"# and {unlisted} more lines"]
    count = f"{len(step.changes)} object{'s' * (len(step.changes) > 1)}"
    summary = f"<code>{escape(inert(step.instance))}</code>: {count}"
    diff = _fenced("\n".join(lines), "diff")
    return f"\n<details><summary>{summary}</summary>\n\n{diff}\n\n</details>\n"


def _fitted(blocks: list[str]) -> str:
    room = MOST_BYTES - 200
    for index, block in enumerate(blocks):
        if (room := room - len(block.encode())) < 0:
            note = (
                f"\n**Cut to fit:** {len(blocks) - index} more entries are in `stackwire preview`."
            )
            return "".join([*blocks[:index], note])
    return "".join(blocks).rstrip("\n")


def _span(text: str) -> str:
    line = _one_line(text)
    line = line if len(line) <= _LONGEST_SPAN else f"{line[:_LONGEST_SPAN]}…"
    ticks = _ticks_around(line, least=1)
    padding = " " * (len(ticks) > 1 or not line)
    return f"{ticks}{padding}{line}{padding}{ticks}"


def _fenced(text: str, language: str = "") -> str:
    ticks = _ticks_around(text, least=3)
    return f"{ticks}{language}\n{inert(text)}\n{ticks}"


def _ticks_around(text: str, least: int) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(longest + 1, least)


def _one_line(text: str) -> str:
    return " ".join(inert(text).splitlines())
