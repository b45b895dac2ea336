"""A table that draws only the rows in view, so that it can be filled anew at every change."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.style import Style
from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from stackwire_designer.words import inert

Cell = tuple[str, Style | str]

_GAP = 2


class Table(Widget):
    """With `by_cell`, the cursor is on one cell, and all columns but the first scroll."""

    @dataclass
    class Clicked(Message):
        row: int | None
        """None for the heading."""
        column: int

    def __init__(self, *, widest: int, by_cell: bool = False) -> None:
        super().__init__()
        self.row = 0
        self.column = 1
        self._widest = widest
        self._by_cell = by_cell
        self._heading: Sequence[str] = ()
        self._rows: Sequence[Sequence[Cell]] = ()
        self._widths: list[int] = []
        self._top = 0

    def fill(self, heading: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        self._heading = heading
        self._rows = rows
        texts = zip(heading, *([text for text, _ in row] for row in rows), strict=True)
        self._widths = [min(max(map(cell_len, column)), self._widest) for column in texts]
        self._move(0, 0)

    def steer(self, event: events.Key) -> None:
        page = self.size.height - 2
        moves = {"up": (-1, 0), "down": (1, 0), "pageup": (-page, 0), "pagedown": (page, 0)}
        moves |= {"left": (0, -1), "right": (0, 1)} if self._by_cell else {}
        if event.key in moves:
            event.stop()
            event.prevent_default()
            self._move(*moves[event.key])

    def on_mouse_scroll_down(self) -> None:
        self._move(3, 0)

    def on_mouse_scroll_up(self) -> None:
        self._move(-3, 0)

    def on_click(self, event: events.Click) -> None:
        row = self._top + event.y - 1 if event.y else None
        right = 0
        for column in self._columns():
            right += self._widths[column] + _GAP
            if event.x < right and (row or 0) < max(len(self._rows), 1):
                self.post_message(self.Clicked(row, column))
                return

    def render(self) -> Text:
        room = max(self.size.height - 1, 1)
        self._top = max(min(self._top, self.row, len(self._rows) - room), self.row - room + 1, 0)
        columns = self._columns()
        lines = [self._line([(text, "bold") for text in self._heading], columns, None)]
        for at, row in enumerate(self._rows[self._top : self._top + room], start=self._top):
            lines.append(self._line(row, columns, at))
        return Text("\n", no_wrap=True).join(lines)

    def _line(self, cells: Sequence[Cell], columns: list[int], row: int | None) -> Text:
        line = Text()
        for column in columns:
            text, style = cells[column]
            width = self._widths[column]
            text = inert(text[: 2 * width]).replace("\n", " ")
            cut = set_cell_size(text, width - 1) + "…" if cell_len(text) > width else text
            cell = Text(set_cell_size(cut, width + _GAP), style)
            if row == self.row and (column == self.column or not self._by_cell):
                cell.stylize("reverse")
            line.append_text(cell)
        line.truncate(self.size.width)
        return line

    def _columns(self) -> list[int]:
        columns = list(range(len(self._widths)))
        while self._by_cell and columns[1:] and columns[1] < self.column:
            if (
                sum(self._widths[each] + _GAP for each in columns if each <= self.column)
                <= self.size.width
            ):
                break
            del columns[1]
        return columns

    def _move(self, rows: int, columns: int) -> None:
        self.row = max(0, min(len(self._rows) - 1, self.row + rows))
        self.column = max(1, min(len(self._widths) - 1, self.column + columns))
        self.refresh()
