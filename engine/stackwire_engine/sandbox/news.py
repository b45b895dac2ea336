"""Carries the sandbox's news, such as that an image is a stand-in, to a running command."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from stackwire_engine.reporting.events import Listener, Notice, Preparing
from stackwire_engine.sandbox.layout import Layout

_SECONDS_BETWEEN_LOOKS = 0.2
_WAITING_FOR_POLICIES = (
    "Waiting until the sandbox enforces network policies. The first time, that can take minutes."
)


def tell(layout: Layout, text: str) -> None:
    with layout.news.open("a") as news:
        news.write(" ".join(text.split()) + "\n")


@contextmanager
def relayed(layout: Layout, emit: Listener) -> Iterator[None]:
    """Pass the news on while the context lasts, and end it only once policies are in force."""
    done = Event()
    with layout.news.open("a+") as news:
        news.seek(0, os.SEEK_END)

        def relay() -> None:
            is_last_round = False
            while not is_last_round:
                is_last_round = done.wait(_SECONDS_BETWEEN_LOOKS)
                for line in news.readlines():
                    emit(Notice(line.strip()))

        relayer = Thread(target=relay, daemon=True)
        relayer.start()
        try:
            yield
            while layout.enforcer_marker.exists():
                emit(Preparing(_WAITING_FOR_POLICIES))
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            done.set()
            relayer.join()
