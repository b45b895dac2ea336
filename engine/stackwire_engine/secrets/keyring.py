"""Everything secret that one command needs: the state's key, and the values behind references."""

import os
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

    def state_key(self, copies: Iterable[KeyCopy]) -> StateKey:
        """Return the key of the existing state.

        Where there is no state and no key yet, a new one, not yet kept.
        """
        copies = list(copies)
        if self._sandbox_key:
            return StateKey(self._sandbox_key.read_text())
        key = StateKey(passphrase) if (passphrase := self._file._passphrase()) else StateKey()
        if not copies or key.public == copies[0].public:
            return key
        identities = age.own_identities()
        for copy in copies:
            if recovered := age.decrypt(copy.sealed, identities):
                return StateKey(recovered)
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
        if self._shared:
            # A pull request's job cannot commit a file, so only the stacks hold this key.
            recipients = {age.own_recipient_announced(self._on_event), *self.recipients()}
            return KeyCopy(public=key.public, sealed=age.encrypt(key.passphrase, recipients))
        return KeyCopy(public=key.public, sealed=self._file._keep_passphrase(key.passphrase))

    def recipients(self) -> set[str]:
        """Return the public keys that open the environment's secrets."""
        found = {key for file in (self._file, self._shared) if file for key in file.recipients()}
        if self._shared and not found:
            return {str(identity.to_public()) for identity in age.own_identities()[:1]}
        return found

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
