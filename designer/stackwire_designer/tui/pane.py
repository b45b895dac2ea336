from textual.message import Message
from textual.widget import Widget

ESCAPE_CHORD = "ctrl+]"
ESCAPE_KEYS = (ESCAPE_CHORD, "ctrl+right_square_bracket")


class Pane(Widget, can_focus=True):
    """A terminal or a log, in a tab beside the canvas. It takes every key but the escape chord."""

    ALLOW_SELECT = False
    hints: tuple[tuple[str, str], ...] = ()
    """Its own keys, for the footer."""

    class Left(Message):
        """The user pressed the escape chord."""

    class Finished(Message):
        def __init__(self, view: "Pane") -> None:
            super().__init__()
            self.view = view
