"""A worker's line to the engine. All text leaves through it, with secrets taken out."""

import io
from collections.abc import Callable
from multiprocessing.connection import Connection
from threading import Event, Lock
from typing import Literal

from stackwire import StackwireError
from stackwire.values.redaction import redact
from stackwire.values.tree import Tree
from stackwire_engine.worker.replies import Reply, Say


class Channel:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = Lock()
        self._last_progress = ""
        self.secrets: list[Tree] = []
        self.stopping = Event()
        self.on_stop: Callable[[], None] = lambda: None

    def send(self, message: Say | Reply) -> None:
        with self._lock:
            self._connection.send(message)

    def say(self, kind: Literal["progress", "log", "notice"], text: str) -> None:
        self.send(Say(kind, self.redact(text)))

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)

    def notify(self, text: str) -> None:
        self.say("notice", text)

    def progress(self, message: str) -> None:
        self.raise_if_stopping()
        if message != self._last_progress:
            self._last_progress = message
            self.say("progress", message)

    def note_long_wait(self) -> None:
        self.send(Say("waiting", ""))

    def raise_if_stopping(self) -> None:
        if self.stopping.is_set():
            raise StackwireError("stopped")


class LogStream(io.TextIOBase):
    """Takes what a program prints to the instance's log."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pending = ""

    def write(self, text: str) -> int:
        whole, _, self._pending = (self._pending + text).rpartition("\n")
        if whole:
            self._channel.say("log", whole)
        return len(text)
