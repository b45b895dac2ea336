"""Lets claims share what they read while a command only looks, so that they can read in bulk."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

READ_CACHE: "ContextVar[ReadCache | None]" = ContextVar("read cache", default=None)


@dataclass
class ReadCache:
    """Whatever claims store here, under keys of their own. Hold the lock to use `entries`."""

    entries: dict[object, Any] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = READ_CACHE.set(self)
        try:
            yield
        finally:
            READ_CACHE.reset(token)
