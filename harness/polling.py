"""Waits for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(check: Callable[[], T], seconds: float = 60) -> T:
    """Call `check` until the result is truthy, and return that result."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if found := check():
            return found
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        # A costly check is repeated less often, to leave CPU for the process that is awaited.
        time.sleep(min(0.05 + 3 * (time.monotonic() - began), 4))
