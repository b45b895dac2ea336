"""The designer's colours. Each colour is paired with a symbol, word or line weight.

That keeps the designer usable on a terminal without colour.
"""

from functools import cache

from rich.style import Style

from stackwire.contract.unit import Colour
from stackwire_designer.tui.model.badges import State

# Each pair is (colour on a dark background, colour on a light background).
_BLUE = ("#6cb6ff", "#0b62c4")
_GREEN = ("#6bd490", "#14793a")
_AMBER = ("#f0bd5c", "#946200")
_RED = ("#ff7b7b", "#c62828")
_VIOLET = ("#c39bff", "#7440cc")
_TEAL = ("#56d4d0", "#007c83")
_PINK = ("#f58fc4", "#b3267a")
_TEXT = ("#e6e9ef", "#1c2128")
_MUTED = ("#929bab", "#5b6470")
_FAINT = ("#4a5261", "#b9c0c9")
_GREY = ("#7d8aa5", "#6a7690")

_STATES: dict[State, tuple[str, str]] = {
    "invalid": _RED,
    "failed": _RED,
    "running": _AMBER,
    "gone": _RED,
    "unwell": _RED,
    "unknown": _MUTED,
    "drifted": _AMBER,
    "changed": _AMBER,
    "new": _MUTED,
    "left": _AMBER,
    "deployed": _GREEN,
    "disabled": _MUTED,
    "imported": _MUTED,
}
_COLOURS: dict[Colour, tuple[str, str]] = {
    "blue": _BLUE,
    "violet": _VIOLET,
    "teal": _TEAL,
    "pink": _PINK,
    "grey": _GREY,
}
"""The colours of units and wires. No state has one of these colours."""


class Palette:
    def __init__(self, *, dark: bool) -> None:
        self._side = 0 if dark else 1
        self.text, self.muted, self.faint = (
            _style(pair[self._side]) for pair in (_TEXT, _MUTED, _FAINT)
        )
        self.accent = _style(_BLUE[self._side], bold=True)
        self.title = _style(_TEXT[self._side], bold=True)
        self.warning = _style(_AMBER[self._side])
        self.error = _style(_RED[self._side])

    def state(self, state: State) -> Style:
        return _style(_STATES[state][self._side])

    def named(self, colour: Colour) -> Style:
        return _style(_COLOURS.get(colour, _GREY)[self._side])

    def numbered(self, number: int) -> Style:
        """Return the colour with this index. The colours repeat in a cycle."""
        return self.named(list(_COLOURS)[number % len(_COLOURS)])


@cache
def _style(colour: str, bold: bool = False) -> Style:
    return Style(color=colour, bold=bold)
