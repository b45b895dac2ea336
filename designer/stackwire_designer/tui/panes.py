"""The base class of the sidebar's terminal and log tabs, and the pod log viewer."""

from collections import deque
from collections.abc import Callable, Iterable

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from stackwire import Member
from stackwire_designer.log_following import LogFollower
from stackwire_designer.tui.canvas.palette import Palette
from stackwire_designer.tui.dialogs import plain

ESCAPE_CHORD = "ctrl+]"
ESCAPE_KEYS = (ESCAPE_CHORD, "ctrl+right_square_bracket")


_MAX_LINES = 5000
_MAX_LINE_LENGTH = 4000
_POLL_SECONDS = 0.2


class Pane(Widget, can_focus=True):
    """A terminal or log tab in the sidebar. While focused, it gets every key except ctrl+]."""

    ALLOW_SELECT = False
    hints: tuple[tuple[str, str], ...] = ()
    """The pane's own (key, description) pairs, which the footer shows."""

    class Left(Message):
        """The user pressed the key that returns the focus from the pane to the canvas."""

    class Finished(Message):
        def __init__(self, view: "Pane") -> None:
            super().__init__()
            self.view = view


class LogView(Pane):
    """A searchable pane that follows the logs of an instance's current pods."""

    hints = (("/", "search"), ("↑ PgUp End", "scroll"))

    def __init__(self, members: Callable[[], Iterable[Member]]) -> None:
        super().__init__()
        self._members = members
        self._lines: deque[tuple[str, str]] = deque(maxlen=_MAX_LINES)
        """The most recent log lines, as (pod name, line) pairs."""
        self._frozen_lines: list[tuple[str, str]] | None = None
        """A frozen copy of the log lines while the user is scrolled back. None when following."""
        self._follower = LogFollower(self._write)
        self._colours: dict[str, int] = {}
        self._needs_refresh = False
        self._query = ""
        self._is_typing = False
        self._scrolled = 0

    def on_mount(self) -> None:
        self._poll_pods()
        self.set_interval(_POLL_SECONDS, self._poll_pods)

    def on_unmount(self) -> None:
        self._follower.follow(())

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        page = self.size.height // 2
        scrolls = {"up": 1, "down": -1, "pageup": page, "pagedown": -page, "end": -_MAX_LINES}
        if event.key in ESCAPE_KEYS or (event.key == "escape" and not self._is_searching):
            self.post_message(self.Left())
        elif event.key == "escape":
            self._query = ""
            self._is_typing = False
        elif event.key in scrolls:
            self._scroll_back(scrolls[event.key])
        elif not self._is_typing:
            self._is_typing = event.key == "slash"
        elif event.key == "enter":
            self._is_typing = False
        elif event.key == "backspace":
            self._query = self._query[:-1]
        elif event.is_printable:
            self._query += event.character or ""
            self._scroll_back(-_MAX_LINES)
        self.refresh()

    def on_mouse_scroll_up(self) -> None:
        self._scroll_back(3)

    def on_mouse_scroll_down(self) -> None:
        self._scroll_back(-3)

    def render(self) -> Text:
        palette = Palette(dark=self.app.current_theme.dark)
        room = self.size.height - 1
        lines = self._matching()
        rows: list[Text] = []
        for member, line in reversed(lines[: len(lines) - self._scrolled]):
            if len(rows) >= room:
                break
            text = plain(line.expandtabs())
            text.highlight_words([self._query] * bool(self._query), "reverse", case_sensitive=False)
            source = Text(f"{member.rpartition('-')[2]} ", palette.numbered(self._colours[member]))
            rows[:0] = Text.assemble(source, text).wrap(
                self.app.console, max(self.size.width, 1), overflow="fold"
            )
        rows = [Text()] * (room - len(rows)) + rows[max(0, len(rows) - room) :]
        return Text("\n", no_wrap=True).join([*rows, self._status(len(lines))])

    @property
    def _is_searching(self) -> bool:
        return self._is_typing or bool(self._query)

    def _matching(self) -> list[tuple[str, str]]:
        query = self._query.lower()
        lines = self._lines.copy() if self._frozen_lines is None else self._frozen_lines
        return [entry for entry in lines if query in entry[1].lower()]

    def _status(self, matches: int) -> Text:
        if self._is_searching:
            cursor = "▏" * self._is_typing
            return plain(f"/{self._query}{cursor}  ", "bold") + plain(
                f"{matches} lines · esc shows all", "dim"
            )
        if self._frozen_lines is not None:
            return plain("paused · End resumes", "dim")
        return plain(
            f"following {', '.join(self._follower.names) or 'nothing: no pod has started'}", "dim"
        )

    def _scroll_back(self, lines: int) -> None:
        self._scrolled = max(0, min(len(self._matching()) - 1, self._scrolled + lines))
        self._frozen_lines = (
            (self._frozen_lines or list(self._lines.copy())) if self._scrolled else None
        )
        self.refresh()

    def _poll_pods(self) -> None:
        self._needs_refresh |= self._follower.follow(self._members())
        if self._needs_refresh:
            self._needs_refresh = False
            self.refresh()

    def _write(self, member: str, line: str) -> None:
        """Append a pod's log line. This is safe to call from any thread."""
        self._colours.setdefault(member, len(self._colours))
        self._lines.append((member, line[:_MAX_LINE_LENGTH]))
        self._needs_refresh = True
