"""What controllers need of the application round them."""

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
    def keys_held(self) -> asyncio.Lock:
        """Hold it through slow work that leads to a dialog, and keys wait for that dialog."""

    async def ask(self, dialog: Dialog[T]) -> T | None:
        """Show a dialog, and return its answer."""

    def say(self, message: str, *, is_error: bool = False) -> None: ...

    def attempt(self, task: Coroutine[Any, Any, object], group: str = "") -> None:
        """Run a task beside the screen, and show its errors.

        Of a group, only the latest goes on.
        """

    def perform(self, action: Action, *arguments: object) -> None: ...

    def call_later(self, callback: Callable[..., Any], *args: Any) -> bool:
        """Have the screen's thread call it. Any thread may ask."""

    def reread_state(self) -> None: ...

    def copy_to_clipboard(self, text: str) -> None: ...

    def open_in_editor(self, file: Path) -> None: ...

    def action_toggle_dark(self) -> None: ...

    def exit(self) -> None: ...
