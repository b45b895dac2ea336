"""Encrypts the state under a new passphrase, once a recipient has been removed.

Each stack and each note is replaced in one write, and the key keeps its earlier passphrases. So a
state that is half done opens, and the next command that takes the lock finishes it.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from stackwire import Secret
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire.values.tree import Tree, leaves
from stackwire_engine.secrets.envelope import Envelope
from stackwire_engine.secrets.state_key import KeyCopy, StateKey
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.checkpoint import Checkpoint, Resource
from stackwire_engine.state.folder_backend import FolderBackend
from stackwire_engine.state.notes import Summary
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import COMPLETION_TYPE, INTENT_TYPE
from stackwire_engine.state.revisions import KeptFiles


def encrypt_anew(session: Session) -> bool:
    """Bring the whole state under the newest passphrase. Return whether a stack has changed."""
    store = session.store
    key = session.key = session.keyring.renewed(session.key)
    if not (key.earlier and store.records):
        return False
    behind = [each for each, it in store.records.items() if it.intent.key.public != key.public]
    if behind:
        session.notify("Encrypting the state under a new passphrase, as a recipient was removed.")
        copy = session.keyring.keep(key)
        # A run that was killed may have left an empty stack, which takes only the old passphrase.
        for instance_id in store.stamps.keys() - store.records.keys() - store.damaged.keys():
            store.backend.remove(store.stack_of(instance_id), session.notify)
        if store.notebook.summary.records:
            store.notebook.keep_summary(Summary(), session.notify)
        with ThreadPoolExecutor(session.parallel) as pool:
            list(pool.map(partial(_encrypt_stack, session, copy), behind))
    # The notes come last: in a pattern's environment, only the stacks hold the new passphrase.
    _encrypt_notes(session)
    return bool(behind)


def secrets_in_state(session: Session) -> list[str]:
    """Return a line for each secret that the state shows to a recipient, with how to change it."""
    lines = []
    for instance_id, record in sorted(session.store.records.items()):
        name = session.name(instance_id)
        if generated := sorted(record.intent.generated.keys() - {CHECKSUM_KEY}):
            lines.append(f"{name}: generated {', '.join(generated)}; see `stackwire rotate {name}`")
        if not record.completion or record.intent.is_lookup:
            continue
        lines += [f"{name}: the credential {each}" for each in record.completion.issued]
        args = leaves(codec.decode(record.completion.spec.args))
        sources = {leaf.source for leaf in args if isinstance(leaf, Secret) and leaf.source}
        lines += [f"{name}: {{{kind}: {source}}}" for kind, source in sorted(sources)]
        if record.completion.sealed_args:
            lines.append(f"{name}: the plain values in its args that go into a Secret")
        if any(claim.is_backup for claim in record.holdings.claims):
            lines.append(f"{name}: the key of its backups, if encrypted; change the bucket's login")
    return lines


def _encrypt_stack(session: Session, copy: KeyCopy, instance_id: str) -> None:
    store = session.store
    stack = store.stack_of(instance_id)
    checkpoint = store.backend.read(stack)
    if checkpoint.deployment.get("pending_operations"):
        checkpoint = checkpoint.unfinished().without(())
    checkpoint = _with_passphrase(
        session.backend_of(instance_id).cli, stack, checkpoint, session.key
    )
    checkpoint = checkpoint.edited(partial(_with_record_sealed, session.key, copy))
    store.drop_cached(instance_id)
    session.backend.replace_and_drop_history(stack, checkpoint, session.notify)


def _with_passphrase(
    old: PulumiCli, stack: str, checkpoint: Checkpoint, key: StateKey
) -> Checkpoint:
    """Have Pulumi change the passphrase of a scratch copy, since that takes it several writes."""
    with TemporaryDirectory(prefix="stackwire-") as folder:
        cli = replace(old, url=Path(folder, "state").as_uri()).within(Path(folder))
        scratch = FolderBackend(cli)
        scratch.create(stack, checkpoint)
        command = "stack", "change-secrets-provider", "passphrase", f"--stack={stack}"
        cli.run(*command, stdin=f"{key.passphrase}\n")
        return scratch.read(stack)


def _with_record_sealed(key: StateKey, copy: KeyCopy, resource: Resource) -> Resource:
    if resource["type"] not in (INTENT_TYPE, COMPLETION_TYPE):
        return resource
    record = _sealed_anew(json.loads(resource["inputs"]["record"]), key, key)
    if resource["type"] == INTENT_TYPE:
        record["key"] = asdict(copy)
    for name in ("sealed_args", "leaked"):
        if record.get(name):
            record[name] = _again(record[name], key, key)
    return resource | {"inputs": {"record": json.dumps(record)}}


def _sealed_anew(stored: Tree, key: StateKey, sealer: codec.Sealer) -> Tree:
    def again(marked: Tree) -> Tree:
        if "sealed" not in marked:
            return marked
        return marked | {"sealed": _again(marked["sealed"], key, sealer)}

    return codec.map_marked(stored, again)


def _again(sealed: str, key: StateKey, sealer: codec.Sealer) -> str:
    return sealed if key.is_newest_for(sealed) else sealer.seal(key.open(sealed))


def _encrypt_notes(session: Session) -> None:
    notebook = session.store.notebook
    key = session.key
    gone = session.keyring.former_recipients()
    exports = {}
    for name, export in notebook.notes.exports.items():
        recipients = [each for each in export.recipients if each not in gone]
        content = _sealed_anew(export.content, key, Envelope(key, recipients))
        changes = {"content": content, "recipients": recipients}
        exports[name] = export if content == export.content else export.model_copy(update=changes)
    notebook.keep(notebook.notes.model_copy(update={"exports": exports}), session.notify)
    history = notebook.history
    revisions = [
        each.model_copy(update={"graph": _again(each.graph, key, key)})
        for each in history.revisions
    ]
    if revisions != history.revisions:
        archives = {name: _again(it, key, key) for name, it in notebook.kept_files.archives.items()}
        notebook.keep_files(KeptFiles(archives=archives), session.notify)
        notebook.keep_history(history.model_copy(update={"revisions": revisions}), session.notify)
