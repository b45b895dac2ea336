"""The `Host` protocol: the services that the designer app provides to its controllers."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Protocol, TypeVar

from stackwire_designer.tui.actions import Action
from stackwire_designer.tui.dialogs import Dialog

T = TypeVar("T")


class Host(Protocol):
    @property
    def clipboard(self) -> str: ...

    @property
    def key_lock(self) -> asyncio.Lock:
        """A lock that queues key presses. Hold it during slow work that precedes a dialog."""

    async def ask(self, dialog: Dialog[T]) -> T | None:
        """Show a dialog and return the user's answer, or None if the user cancels."""

    def show_message(self, message: str, *, is_error: bool = False) -> None: ...

    def run_task(self, task: Coroutine[Any, Any, object], group: str = "") -> None:
        """Run a coroutine in the background, and show any error as a notification.

        Starting a task in a named `group` cancels the group's earlier task.
        """

    def perform(self, action: Action, *arguments: object) -> None: ...

    def call_later(self, callback: Callable[..., Any], *args: Any) -> bool:
        """Schedule a callback on the UI thread. This is safe to call from any thread."""

    def reread_state(self) -> None: ...

    def copy_to_clipboard(self, text: str) -> None: ...

    def open_in_editor(self, file: Path) -> None: ...

    def toggle_theme(self) -> None: ...

    def open_url(self, url: str) -> None: ...

    def exit(self) -> None: ...
