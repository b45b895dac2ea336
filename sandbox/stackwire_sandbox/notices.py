"""Passes notices, such as that an image was substituted, from the sandbox to a running command."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from stackwire_engine.reporting.events import Listener, Notice, Preparing
from stackwire_sandbox.layout import Layout

_POLL_SECONDS = 0.2
_WAITING_FOR_POLICIES = (
    "Waiting until the sandbox enforces network policies. The first time, that can take minutes."
)


def post_notice(layout: Layout, text: str) -> None:
    with layout.notices.open("a") as notices:
        notices.write(" ".join(text.split()) + "\n")


@contextmanager
def forwarding_notices(layout: Layout, emit: Listener) -> Iterator[None]:
    """Emit the sandbox's new notices as events while the context is open.

    On a normal exit, wait until the sandbox enforces any network policy that it has seen.
    """
    done = Event()
    with layout.notices.open("a+") as notices:
        notices.seek(0, os.SEEK_END)

        def relay() -> None:
            is_last_round = False
            while not is_last_round:
                is_last_round = done.wait(_POLL_SECONDS)
                for line in notices.readlines():
                    emit(Notice(line.strip()))

        relayer = Thread(target=relay, daemon=True)
        relayer.start()
        try:
            yield
            while layout.enforcer_marker.exists():
                emit(Preparing(_WAITING_FOR_POLICIES))
                time.sleep(_POLL_SECONDS)
        finally:
            done.set()
            relayer.join()
