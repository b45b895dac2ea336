"""Everything secret that one command needs: the state's key, and the values behind references."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from stackwire import Graph, Invalid, Secret, StackwireError
from stackwire.document.files import BadText
from stackwire.graph.empty_files import read_secret_file
from stackwire.graph.model import SANDBOX_ENVIRONMENT, particulars_of
from stackwire_engine.reporting.events import Listener
from stackwire_engine.secrets import age
from stackwire_engine.secrets.secrets_file import SecretsFile
from stackwire_engine.secrets.state_key import KeyCopy, StateKey


class Keyring:
    """An environment's own secrets, and then those of its pattern, which all of its like share."""

    def __init__(self, graph: Graph, on_event: Listener, sandbox_key: Path | None) -> None:
        self._graph = graph
        self._file = SecretsFile(graph.path, graph.environment, on_event=on_event)
        self._sandbox_key = sandbox_key
        self._on_event = on_event
        pattern = particulars_of(graph).pattern
        self._shared = SecretsFile(graph.path, pattern) if pattern else None
        self._removed_in_state: Counter[str] = Counter()

    def state_key(self, copies: Iterable[KeyCopy]) -> StateKey:
        """Return the key of the existing state.

        Where there is no state and no key yet, a new one, not yet kept.
        """
        copies = list(copies)
        if self._sandbox_key:
            return StateKey(self._sandbox_key.read_text())
        text = self._file._passphrase()
        key = StateKey.from_text(text) if text else StateKey(removed=(*self._removed().elements(),))
        if unknown := [
            each for each in set(copies) if each.public and not key.passphrase_for(each)
        ]:
            key = self._recovered(unknown)
        self._removed_in_state = Counter(key.removed)
        return key

    def renewed(self, key: StateKey) -> StateKey:
        """Return the key with a new passphrase, if a former recipient knows the present one."""
        removed = self._removed() | Counter(key.removed)
        if self._sandbox_key or removed == Counter(key.removed) or self._is_former_recipient():
            return key
        return StateKey(earlier=key.passphrases, removed=(*removed.elements(),))

    def former_recipients(self) -> set[str]:
        return {*self._removed(), *self._removed_in_state} - self.recipients()

    def _is_former_recipient(self) -> bool:
        own = {str(identity.to_public()) for identity in age.own_identities()[:1]}
        return bool(own & self.former_recipients())

    def _removed(self) -> Counter[str]:
        files = filter(None, (self._file, self._shared))
        return Counter(recipient for file in files for recipient in file._removed())

    def _recovered(self, copies: list[KeyCopy]) -> StateKey:
        """Return the newest key among the stacks' copies."""
        identities = age.own_identities()
        texts = filter(None, (age.decrypt(copy.sealed, identities) for copy in copies))
        newest = max(map(StateKey.from_text, texts), key=lambda it: len(it.earlier), default=None)
        if newest and all(map(newest.passphrase_for, copies)):
            return newest
        if self._shared:
            raise StackwireError(
                f"the key {age.key_origin()} does not open this environment's state",
                f"Use the key that deployed it, or have yours added to {self._shared.path.name}. "
                "That counts once the other key has changed an instance, or run one with "
                "`--force`. Nothing was changed.",
            )
        raise StackwireError(
            f"the state is encrypted under a passphrase that is not in {self._file.path}",
            f"Restore that file, or the key that first deployed this graph, as {age.key_origin()}. "
            "Nothing was changed.",
        )

    def keep(self, key: StateKey) -> KeyCopy:
        """Store the key before any state is written under it."""
        if self._sandbox_key:
            return KeyCopy(public=key.public, sealed="")
        # A pull request's job cannot commit a file, so only the stacks hold a pattern's key. A file
        # from before a removal must not get the key either.
        if self._shared or not self.recipients().issuperset(self._file.recipients()):
            recipients = {age.own_recipient_announced(self._on_event), *self.recipients()}
            return KeyCopy(public=key.public, sealed=age.encrypt(key.text, recipients))
        return KeyCopy(public=key.public, sealed=self._file._keep_passphrase(key.text, key.removed))

    def recipients(self) -> set[str]:
        """Return the public keys that open the environment's secrets."""
        found = {key for file in (self._file, self._shared) if file for key in file.recipients()}
        if self._shared and not found:
            return {str(identity.to_public()) for identity in age.own_identities()[:1]}
        # This checkout's file may be older than a removal that the state knows of.
        return found - (self._removed_in_state - self._removed()).keys()

    def resolve(self, secret: Secret) -> Secret:
        if secret.source is None:
            return secret
        read = {"secret": self._stored, "env": _variable, "file": self._file_content}[
            secret.source.kind
        ]
        return Secret(read(secret.source.name), source=secret.source)

    def _stored(self, name: str) -> str:
        if self._graph.environment == SANDBOX_ENVIRONMENT and name not in self._file.names():
            return SecretsFile(self._graph.path).get(name)
        if self._shared and name not in self._file.names():
            return self._shared.get(name)
        return self._file.get(name)

    def _file_content(self, name: str) -> str:
        path = self._graph.path.parent / Path(name).expanduser()
        try:
            return without_final_newline(read_secret_file(path))
        except BadText as error:
            raise Invalid(f"the secret file {path} {error.cause}", error.remedy) from None


def without_final_newline(text: str) -> str:
    """Return a one-line secret without its line break.

    Editors and `echo` end a password with a newline. A text of several lines, such as a key, needs
    its own.
    """
    line = text.removesuffix("\n").removesuffix("\r")
    return text if "\n" in line else line


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise Invalid(
            f"the environment variable {name} is not set, or is empty", "Set it to the secret."
        )
    return os.environ[name]
