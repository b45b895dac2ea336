"""Waits for an instance's objects once its worker has gone, and then records it as done."""

import time

from stackwire import Busy, StackwireError
from stackwire_engine.reporting.events import Progress
from stackwire_engine.reporting.failures import explain, timed_out
from stackwire_engine.reporting.redaction import redact
from stackwire_engine.session.scheduler import stepping_aside
from stackwire_engine.session.session import Session
from stackwire_engine.worker.replies import Vigil


def keep_vigil(session: Session, instance_id: str, vigil: Vigil, began: float) -> None:
    """`began` is when its update did, by the monotonic clock. A failure leaves it unfinished."""
    timeout = session.timeout(instance_id)
    last_said = ""
    store = session.store
    checkpoint = store.reload(instance_id)

    def progress(message: str) -> None:
        nonlocal last_said
        if session.cancellation.stop.is_set():
            raise StackwireError("interrupted")
        if time.monotonic() > began + timeout:
            raise StackwireError(timed_out(timeout, message))
        if message != last_said:
            last_said = message
            session.emit(Progress(session.name(instance_id), redact(message, vigil.secrets)))

    with stepping_aside():
        try:
            for wait in vigil.waits:
                wait(progress)
        except Exception as error:
            kind = Busy if isinstance(error, Busy) else StackwireError
            raise kind(redact(explain(error), vigil.secrets)) from None
    completed = checkpoint.completed(vigil.completion)
    session.backend.rewrite(store.stack_of(instance_id), completed, session.notify)
    store.note(instance_id, completed)
