"""Waits for an instance's objects once its worker has gone, and then records it as done."""

import time

from stackwire import StackwireError
from stackwire.values.redaction import redact
from stackwire_engine.reporting.events import Progress
from stackwire_engine.reporting.failures import explain, kind_of, timed_out
from stackwire_engine.session.scheduler import stepping_aside
from stackwire_engine.session.session import Session
from stackwire_engine.worker.replies import Vigil


def keep_vigil(session: Session, instance_id: str, vigil: Vigil) -> None:
    """Finish an update that a worker has handed over. A failure leaves the instance unfinished."""
    # Meanwhile, the other instances' guards must know what this one has claimed.
    session.store.reload(instance_id)
    with stepping_aside():
        _wait(session, instance_id, vigil)
    _complete(session, instance_id, vigil.completion)


def _wait(session: Session, instance_id: str, vigil: Vigil) -> None:
    last_said = ""

    def progress(message: str) -> None:
        nonlocal last_said
        if session.cancellation.stop.is_set():
            raise StackwireError("interrupted")
        if time.monotonic() > vigil.deadline:
            raise StackwireError(timed_out(session.timeout(instance_id), message))
        if message != last_said:
            last_said = message
            session.emit(Progress(session.name(instance_id), redact(message, vigil.secrets)))

    try:
        for wait in vigil.waits:
            wait(progress)
    except Exception as error:
        raise kind_of(error)(redact(explain(error), vigil.secrets)) from None


def _complete(session: Session, instance_id: str, completion: str) -> None:
    """Store the completion, unless something else has written the stack during the wait."""
    store = session.store
    completed = store.reload(instance_id).completed(completion)
    if completed is None:
        raise StackwireError("its state was changed while it waited", "Run again.")
    session.backend.rewrite(store.stack_of(instance_id), completed, session.notify)
    store.note(instance_id, completed)
