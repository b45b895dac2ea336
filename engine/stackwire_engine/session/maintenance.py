"""Maintains the stored state around each command that holds the lock.

Removes the secrets that earlier runs stored unencrypted, and re-encrypts the state after a
recipient is removed.
"""

import json
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from stackwire import Secret
from stackwire.contract.secret import CHECKSUM_KEY
from stackwire.migrations import leaks
from stackwire.values.tree import Tree, leaves
from stackwire_engine.reporting.history import erase_from_runs
from stackwire_engine.secrets.state_key import ExportCipher, KeyCopy, StateKey
from stackwire_engine.session.location import StateLocation
from stackwire_engine.session.session import Session
from stackwire_engine.state import codec
from stackwire_engine.state.backend import FolderBackend
from stackwire_engine.state.checkpoint import Checkpoint, Resource
from stackwire_engine.state.metadata import RevisionFiles
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import (
    COMPLETION_TYPE,
    INTENT_TYPE,
)
from stackwire_engine.state.sensitive_args import is_one_of
from stackwire_engine.state.store import Store


@contextmanager
def state_maintenance(session: Session) -> Iterator[None]:
    """Clean and re-encrypt the state before a command, and clean what the command found leaked."""
    store = session.store
    store.metadata.drop_summary(session.notify)
    if (store.half_replaced or store.possibly_leaked) and _clean_leaked_annotations(session):
        _reload_store(session)
    if _reencrypt_state(session):
        _reload_store(session)
    _clean_sensitive_values(session)  # The previous run may have been killed before it did this.
    yield
    _clean_sensitive_values(session)


def secrets_in_state(session: Session) -> list[str]:
    """List each secret that a recipient can read in the state, with how to change it."""
    lines = []
    for instance_id, record in sorted(session.store.records.items()):
        name = session.name(instance_id)
        if generated := sorted(record.intent.generated.keys() - {CHECKSUM_KEY}):
            lines.append(f"{name}: generated {', '.join(generated)}; see `stackwire rotate {name}`")
        if not record.completion or record.intent.is_lookup:
            continue
        lines += [
            f"{name}: the credential {credential_name}"
            for credential_name in record.completion.issued
        ]
        args = leaves(codec.decode(record.completion.spec.args))
        sources = {leaf.source for leaf in args if isinstance(leaf, Secret) and leaf.source}
        lines += [f"{name}: {{{kind}: {source}}}" for kind, source in sorted(sources)]
        if record.completion.sealed_args:
            lines.append(f"{name}: the plain values in its args that go into a Secret")
        if any(claim.is_backup for claim in record.holdings.claims):
            lines.append(
                f"{name}: the encryption key of its backups, if any; change the bucket's "
                "credentials"
            )
    return lines


def _reload_store(session: Session) -> None:
    session.store = Store(session.store.backend, session.graph.environment)


def _clean_leaked_annotations(session: Session) -> bool:
    """Remove leaked copies of Kubernetes Secrets from all stacks. Return whether any changed."""
    store = session.store
    backend = session.backend
    for stack in store.half_replaced:
        backend.restore(stack, session.notify)
    exposed: set[str] = set()
    for instance_id in store.possibly_leaked:
        if names := backend.clean(store.stack_of(instance_id), session.notify):
            exposed |= names
    for name in sorted(exposed):
        session.notify(
            f"The state held the values of the Secret {name} in the clear, in an annotation. They "
            "have been removed from the state, but backups of the state and other checkouts' "
            "caches still have them: rotate those values."
        )
    return bool(exposed or store.half_replaced)


def _clean_sensitive_values(session: Session) -> None:
    """Encrypt the sensitive values that an earlier run stored in a stack as plain text."""
    store = session.store
    for instance_id, record in list(store.records.items()):
        if not (record.completion and record.completion.leaked):
            continue
        values = json.loads(session.key.decrypt(record.completion.leaked))
        name = session.name(instance_id)
        session.notify(
            f"The state held plain values of {name} that go into a Secret or a sensitive "
            "attribute. They are now encrypted, and the instance's earlier stack versions and "
            "logs are deleted. Backups, other checkouts and old previews may still have them: "
            "rotate those values."
        )
        erase_from_runs(StateLocation(session.graph).runs, name)
        stack = store.stack_of(instance_id)
        checkpoint = session.backend.read(stack).edited(partial(_with_values_as_secrets, values))
        if checkpoint.has_plaintext:
            checkpoint = _encrypted_by_pulumi(session, stack, checkpoint)
        session.backend.replace_and_drop_history(stack, checkpoint, session.notify)
        store.reload(instance_id)


def _with_values_as_secrets(values: Collection[str], resource: Resource) -> Resource:
    """Mark leaked values as secrets in a resource, or clear their list in the completion record."""
    if resource["type"] == COMPLETION_TYPE:
        completion = json.loads(resource["inputs"]["record"]) | {"leaked": ""}
        return resource | {"inputs": {"record": json.dumps(completion)}}
    return leaks.with_helm_values_as_secrets(resource, lambda leaf: is_one_of(leaf, values))


def _encrypted_by_pulumi(session: Session, stack: str, checkpoint: Checkpoint) -> Checkpoint:
    """Have Pulumi encrypt a checkpoint's new secrets, by importing it into a temporary backend."""
    with TemporaryDirectory(prefix="stackwire-") as folder:
        url = Path(folder).as_uri()
        cli = replace(session.backend.cli, url=url, passphrase=session.key.passphrase)
        scratch = FolderBackend(cli.within(Path(folder, "project")))
        scratch.create(stack)
        scratch.write(stack, checkpoint, session.notify)
        return scratch.read(stack)


def _reencrypt_state(session: Session) -> bool:
    """Re-encrypt the state with a new passphrase, if a recipient has been removed.

    Each stack and each metadata document is replaced in one write, and the key keeps its earlier
    passphrases. So a half-converted state is readable, and the next command that takes the lock
    finishes the job. Returns whether any stack changed.
    """
    store = session.store
    key = session.key = session.keyring.renewed(session.key)
    if not (key.earlier and store.records):
        return False
    outdated = [
        instance_id
        for instance_id, record in store.records.items()
        if record.intent.key.public != key.public
    ]
    if outdated:
        session.notify(
            "Encrypting the state with a new passphrase, because a recipient was removed."
        )
        copy = session.keyring.keep(key)
        # A killed run may have left an empty stack, which accepts only the old passphrase.
        for instance_id in store.ids - store.records.keys() - store.damaged.keys():
            store.backend.remove(store.stack_of(instance_id), session.notify)
        with ThreadPoolExecutor(session.parallel) as pool:
            list(pool.map(partial(_reencrypt_stack, session, copy), outdated))
    # Convert the metadata last: if the environment matches a pattern, only the stacks hold the new
    # passphrase.
    _reencrypt_metadata(session)
    return bool(outdated)


def _reencrypt_stack(session: Session, copy: KeyCopy, instance_id: str) -> None:
    store = session.store
    stack = store.stack_of(instance_id)
    checkpoint = store.backend.read(stack)
    if checkpoint.deployment.get("pending_operations"):
        checkpoint = checkpoint.unfinished().without(())
    checkpoint = _with_passphrase(
        session.backend_of(instance_id).cli, stack, checkpoint, session.key
    )
    checkpoint = checkpoint.edited(partial(_with_record_reencrypted, session.key, copy))
    session.backend.replace_and_drop_history(stack, checkpoint, session.notify)


def _with_passphrase(
    old: PulumiCli, stack: str, checkpoint: Checkpoint, key: StateKey
) -> Checkpoint:
    """Return the checkpoint re-encrypted with the key's newest passphrase.

    Pulumi needs several writes for that, so it works on a temporary copy.
    """
    with TemporaryDirectory(prefix="stackwire-") as folder:
        cli = replace(old, url=Path(folder, "state").as_uri()).within(Path(folder))
        scratch = FolderBackend(cli)
        scratch.create(stack, checkpoint)
        command = "stack", "change-secrets-provider", "passphrase", f"--stack={stack}"
        cli.run(*command, stdin=f"{key.passphrase}\n")
        return scratch.read(stack)


def _with_record_reencrypted(key: StateKey, copy: KeyCopy, resource: Resource) -> Resource:
    if resource["type"] not in (INTENT_TYPE, COMPLETION_TYPE):
        return resource
    record = _reencrypted_tree(json.loads(resource["inputs"]["record"]), key, key)
    if resource["type"] == INTENT_TYPE:
        record["key"] = asdict(copy)
    for name in ("sealed_args", "leaked"):
        if record.get(name):
            record[name] = _reencrypted_text(record[name], key, key)
    return resource | {"inputs": {"record": json.dumps(record)}}


def _reencrypted_tree(stored: Tree, key: StateKey, cipher: codec.Cipher) -> Tree:
    def reencrypt(tagged: Tree) -> Tree:
        if "sealed" not in tagged:
            return tagged
        return tagged | {"sealed": _reencrypted_text(tagged["sealed"], key, cipher)}

    return codec.map_tagged(stored, reencrypt)


def _reencrypted_text(ciphertext: str, key: StateKey, cipher: codec.Cipher) -> str:
    return ciphertext if key.is_newest_for(ciphertext) else cipher.encrypt(key.decrypt(ciphertext))


def _reencrypt_metadata(session: Session) -> None:
    metadata = session.store.metadata
    key = session.key
    gone = session.keyring.former_recipients()
    exports = {}
    for name, export in metadata.document.exports.items():
        recipients = [recipient for recipient in export.recipients if recipient not in gone]
        content = _reencrypted_tree(export.content, key, ExportCipher(key, recipients))
        changes = {"content": content, "recipients": recipients}
        exports[name] = export if content == export.content else export.model_copy(update=changes)
    metadata.save(metadata.document.model_copy(update={"exports": exports}), session.notify)
    history = metadata.history
    revisions = [
        revision.model_copy(update={"graph": _reencrypted_text(revision.graph, key, key)})
        for revision in history.revisions
    ]
    if revisions != history.revisions:
        archives = {
            name: _reencrypted_text(archive, key, key)
            for name, archive in metadata.revision_files.archives.items()
        }
        metadata.save_files(RevisionFiles(archives=archives), session.notify)
        metadata.save_history(history.model_copy(update={"revisions": revisions}), session.notify)
