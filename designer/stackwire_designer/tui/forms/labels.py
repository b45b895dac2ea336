"""The line that a form shows for a field."""

from collections.abc import Sequence

from rich.text import Text

from stackwire import Problem
from stackwire_designer.tui.dialogs import plain
from stackwire_designer.tui.forms.body_check import BodyCheck
from stackwire_designer.tui.forms.layers import Layers
from stackwire_designer.tui.forms.rows import Row, shown
from stackwire_designer.tui.model.environments import value_at


def faults_in(row: Row, problems: Sequence[Problem]) -> list[Problem]:
    """Return the problems in the row's field, or anywhere within it."""
    return [each for each in problems if each.path[: len(row.path)] == row.path]


def label_of(row: Row, layers: Layers, checked: BodyCheck, *, is_open: bool) -> Text:
    arrow = " "
    if row.kind not in ("value", "add"):
        arrow = "▾" if is_open else "▸"
    faults = faults_in(row, checked.problems)[:1]
    name = f"{'  ' * row.depth}{arrow} {row.label}{' *' * row.required}".ljust(24)
    value = Text() if arrow == "▾" else _value_of(row)
    origin = "" if row.adds_to else layers.origin(row.path)
    is_in_force = layers.edits_override or not origin
    if meaning := is_in_force and checked.values and checked.values.beside(row):
        value += plain(f"  = {meaning}", "italic")

    # Marks come before the value, which may be longer than the line.
    marks = [plain("✗ ", "bold red")] * len(faults)
    if origin and layers.edits_override:
        marks.append(plain(f"‹{origin}› ", "bold magenta"))
    elif origin:
        in_force = value_at(layers.in_force, row.path)
        there = "unset" if in_force is None else shown(in_force)[:30]
        marks.append(plain(f"‹{origin}: {there}› ", "magenta"))
    causes = [plain(f"  ✗ {problem.detail}", "red") for problem in faults]
    return Text.assemble(plain(name, "italic" if row.adds_to else ""), " ", *marks, value, *causes)


def target_of(layers: Layers) -> Text:
    """Return the line that says where edits go."""
    environment = layers.environment
    if layers.edits_override:
        words = plain(f"Edits change {environment} only", "bold magenta")
        return words + plain(f"  ‹{environment}› marks an override · ^o edit the base", "dim")
    return plain("Edits change every environment", "bold") + plain(
        f"  ^o override in {environment}", "dim"
    )


def _value_of(row: Row) -> Text:
    if isinstance(row.value, str) and "\n" in row.value:
        lines = row.value.splitlines()
        return plain(lines[0][:50], "bold") + plain(f" … ({len(lines)} lines)", "dim")
    if row.value is not None:
        return plain(shown(row.value), "bold")
    return plain("" if row.default in (None, {}, []) else shown(row.default), "dim")
