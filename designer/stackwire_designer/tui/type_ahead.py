"""Keys that arrive together, as over a slow link, go where they would have gone one by one.

Textual sends a whole burst to what has the focus at its start. `/db` would then find nothing, and
delete a card.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from textual.app import App
from textual.events import Event

from stackwire_designer.tui.terminal.widget import TerminalView

_QUIET_TURNS = 5  # Of the event loop: enough for a task that was woken to post its next message.
_MOST_SECONDS = 1


class TypeAhead:
    def __init__(self, app: App[None]) -> None:
        self._app = app
        self.waiting: asyncio.Queue[Event] = asyncio.Queue()
        self.pause = asyncio.Lock()
        """Hold it through slow work that leads to a dialog, and the keys wait for that dialog."""

    async def feed(self, deliver: Callable[[Event], Awaitable[None]]) -> None:
        while True:
            event = await self.waiting.get()
            try:
                await deliver(event)
                # A shell orders its own input, and may never stop printing.
                if not isinstance(self._app.focused, TerminalView):
                    await self._settle()
            finally:
                self.waiting.task_done()

    async def _settle(self) -> None:
        quiet_turns = 0
        deadline = time.monotonic() + _MOST_SECONDS
        while quiet_turns < _QUIET_TURNS:
            if self.pause.locked():
                async with self.pause:
                    quiet_turns = 0
                    deadline = time.monotonic() + _MOST_SECONDS
            await asyncio.sleep(0)
            quiet_turns = (
                0 if time.monotonic() < deadline and self._has_messages() else quiet_turns + 1
            )

    def _has_messages(self) -> bool:
        in_view = (
            node
            for screen in self._app.screen_stack[-1:]
            for node in screen.walk_children(with_self=True)
        )
        return any(node.message_queue_size for node in (self._app, *in_view))
