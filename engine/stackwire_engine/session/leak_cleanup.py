"""Takes the secrets out of state in which an earlier run stored them in the clear."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from stackwire_engine.reporting.history import erase_from_runs
from stackwire_engine.session.session import Session
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.state import leaks
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.folder_backend import FolderBackend


def clean_state(session: Session) -> bool:
    """Clean every stack that needs it. Returns whether any has changed."""
    store = session.store
    backend = session.backend
    for stack in store.half_cleaned:
        backend.restore(stack, session.notify)
    exposed: set[str] = set()
    for instance_id in store.suspects:
        if names := backend.clean(store.stack_of(instance_id), session.notify):
            store.drop_cached(instance_id)
            exposed |= names
    for name in sorted(exposed):
        session.notify(
            f"The state held the values of the Secret {name} in the clear, in an annotation. "
            "It is clean now, but "
            "its backups and other checkouts' caches are not: rotate those values."
        )
    return bool(exposed or store.half_cleaned)


def clean_sensitive_values(session: Session) -> None:
    """Clean the stacks whose programs have found a sensitive value stored in the clear."""
    store = session.store
    for instance_id, record in list(store.records.items()):
        if not (record.completion and record.completion.leaked):
            continue
        values = json.loads(session.key.open(record.completion.leaked))
        name = session.name(instance_id)
        session.notify(
            f"The state held plain values of {name} that go into a Secret or a sensitive "
            "attribute. They are encrypted now, and the earlier versions of its stack and its logs "
            "are deleted. Backups, other checkouts and old previews may still have them: "
            "rotate those values."
        )
        erase_from_runs(StateLocation(session.graph).runs, name)
        store.notebook.drop_summary(session.notify)
        stack = store.stack_of(instance_id)
        checkpoint = leaks.with_values_encrypted(session.backend.read(stack), values)
        if checkpoint.has_plaintext:
            checkpoint = _encrypted(session, stack, checkpoint)
        session.backend.replace_and_drop_history(stack, checkpoint, session.notify)
        store.drop_cached(instance_id)
        store.reload(instance_id)


def _encrypted(session: Session, stack: str, checkpoint: Checkpoint) -> Checkpoint:
    """Have Pulumi encrypt a checkpoint's new secrets, by storing it in a scratch folder."""
    with TemporaryDirectory(prefix="stackwire-") as folder:
        url = Path(folder).as_uri()
        cli = replace(session.backend.cli, url=url, passphrase=session.key.passphrase)
        scratch = FolderBackend(cli.within(Path(folder, "project")))
        scratch.create(stack)
        scratch.write(stack, checkpoint, session.notify)
        return scratch.read(stack)
