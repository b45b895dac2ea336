"""A graph's age-encrypted secrets file, and the keyring through which a command reads secrets.

The secrets file is stored next to the graph file, and is safe to commit.
"""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fcntl import LOCK_EX, flock
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from stackwire import Graph, Invalid, Secret, StackwireError, suggest
from stackwire.document.files import TextError, read_text, write_atomically
from stackwire.graph.check.review import read_secret_file
from stackwire.graph.load import locate
from stackwire.graph.model import DEFAULT_ENVIRONMENT, SANDBOX_ENVIRONMENT, graph_metadata_of
from stackwire_engine.reporting.events import Listener
from stackwire_engine.secrets import age
from stackwire_engine.secrets.state_key import KeyCopy, StateKey

FORMAT = 1
_HEADER = "# Encrypted with age, and safe to commit. Edit it with `stackwire secret`.\n"


class _Content(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int
    recipients: list[str]
    removed: list[str] | None = None
    """The removed recipients, once per removal. After each, the state needs a new passphrase."""
    passphrase: str | None = None
    secrets: dict[str, str] = {}


class SecretsFile:
    """The secrets of one environment of a graph, each encrypted for every recipient."""

    def __init__(
        self,
        graph: str | os.PathLike[str],
        environment: str = DEFAULT_ENVIRONMENT,
        *,
        on_event: Listener | None = None,
    ) -> None:
        """Open the secrets file of a graph. `graph` is the path of the graph's file or folder."""
        graph_path = locate(Path(graph)) if Path(graph).is_dir() else Path(graph)
        infix = "" if environment == DEFAULT_ENVIRONMENT else f".{environment}"
        self.path = graph_path.with_name(f"{graph_path.stem}{infix.replace('*', '_')}.secrets.yaml")
        self._flag = infix and f" --env {shlex.quote(environment)}"
        self._on_event = on_event or (lambda _: None)

    def names(self) -> list[str]:
        return sorted(self._read().secrets)

    def get(self, name: str) -> str:
        content = self._read()
        self._require(name, content)
        return self._decrypt(content.secrets[name], content)

    def set(self, name: str, value: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_][\w./-]{0,127}", name, re.ASCII):
            raise Invalid(
                "the secret's name is not valid",
                "Use up to 128 letters, digits and the characters . _ - /",
            )
        with self._editing() as content:
            content.secrets[name] = age.encrypt(value, content.recipients)

    def remove(self, name: str) -> None:
        self._require(name, self._read())
        with self._editing() as content:
            content.secrets.pop(name, None)

    def recipients(self) -> list[str]:
        return self._read().recipients

    def add_recipient(self, public_key: str) -> None:
        age.parse_recipient(public_key)
        with self._editing() as content:
            self._reencrypt(content, sorted({*content.recipients, public_key}))

    def remove_recipient(self, public_key: str) -> None:
        """Re-encrypt the file without this recipient. The next run re-encrypts the state."""
        if public_key not in self.recipients():
            raise Invalid(
                f"the given public key is not a recipient of {self.path.name}",
                "`stackwire secret recipients` lists the recipients.",
            )
        with self._editing() as content:
            if content.recipients == [public_key]:
                raise Invalid(
                    f"cannot remove the last recipient of {self.path.name}: nobody could decrypt "
                    "the file",
                    "Add another recipient first, with `stackwire secret add-recipient`.",
                )
            self._reencrypt(
                content, [recipient for recipient in content.recipients if recipient != public_key]
            )
            content.removed = [*(content.removed or ()), public_key]

    def _removed(self) -> list[str]:
        return self._read().removed or []

    def _require_access(self) -> None:
        """Raise unless the user's key can decrypt the secrets file."""
        content = self._read()
        if sealed := content.passphrase or next(iter(content.secrets.values()), None):
            self._decrypt(sealed, content)

    def _passphrase(self) -> str | None:
        content = self._read()
        return content.passphrase and self._decrypt(content.passphrase, content)

    def _store_passphrase(self, passphrase: str, removed: Sequence[str]) -> str:
        """Store the state's passphrase in the file if needed, and return its ciphertext."""
        if self._passphrase() != passphrase:
            with self._editing() as content:
                content.passphrase = age.encrypt(passphrase, content.recipients)
                removals = Counter(content.removed) | Counter(removed)
                content.removed = list(removals.elements()) or None
        return self._read().passphrase or ""

    def _require(self, name: str, content: _Content) -> None:
        if name not in content.secrets:
            hint = suggest(name, content.secrets)
            remedy = f"Set it with `stackwire secret set {name}{self._flag}`."
            cause = f"{self.path.name} has no secret {name!r}"
            raise Invalid(cause, f"{hint} {remedy}" if hint.startswith("Did") else remedy)

    def _reencrypt(self, content: _Content, recipients: list[str]) -> None:
        def reencrypt(sealed: str) -> str:
            return age.encrypt(self._decrypt(sealed, content), recipients)

        content.secrets = {name: reencrypt(sealed) for name, sealed in content.secrets.items()}
        content.passphrase = content.passphrase and reencrypt(content.passphrase)
        content.recipients = recipients

    def _decrypt(self, sealed: str, content: _Content) -> str:
        identities = age.own_identities()
        if (text := age.decrypt(sealed, identities)) is not None:
            return text
        if any(str(identity.to_public()) in content.recipients for identity in identities):
            raise StackwireError(
                f"an encrypted value in {self.path} is damaged",
                "Restore the file from version control.",
            )
        problem = "cannot decrypt" if identities else "is missing, and is needed to decrypt"
        raise StackwireError(
            f"your key ({age.key_origin()}) {problem} {self.path}",
            f"Restore your key there, or set ${age.KEY_VARIABLE}. Or send the output of "
            "`stackwire secret key` to a recipient of the file, who runs "
            "`stackwire secret add-recipient`. Nothing was changed.",
        )

    def _read(self) -> _Content:
        if not self.path.exists():
            return _Content(format=FORMAT, recipients=[])
        try:
            data = yaml.load(read_text(self.path).text, _Loader)
            if int(data["format"]) > FORMAT:
                raise StackwireError(
                    f"{self.path} was written by a newer version of Stackwire", "Upgrade Stackwire."
                )
            return _Content.model_validate(data)
        except _DuplicateKey as duplicate:
            remedy = (
                "Delete one of the two entries. If you are unsure which, delete both and set the "
                "secret again."
            )
            raise Invalid(f"{self.path} has the key {duplicate} twice", remedy) from None
        except (
            TextError,
            yaml.YAMLError,
            ValidationError,
            ValueError,
            TypeError,
            KeyError,
            RecursionError,
        ):
            remedy = "Resolve any merge conflict in it, or restore it from version control."
            raise Invalid(f"{self.path} is not a valid secrets file", remedy) from None

    @contextmanager
    def _editing(self) -> Iterator[_Content]:
        # Lock the folder, because every edit replaces the file.
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            flock(folder, LOCK_EX)
            content = self._read()
            if not content.recipients:
                content.recipients = [age.own_recipient_with_notice(self._on_event)]
            yield content
            text = yaml.safe_dump(
                content.model_dump(exclude_none=True), sort_keys=False, width=1 << 30
            )
            write_atomically(self.path, (_HEADER + text).encode())
        finally:
            os.close(folder)


class Keyring:
    """Gives one command the state's key and the values of the graph's secrets.

    A secret is looked up in the environment's own secrets file first. If the environment matches a
    pattern such as `pr-*`, the pattern's shared secrets file is next.
    """

    def __init__(self, graph: Graph, on_event: Listener, sandbox_key: Path | None) -> None:
        self._graph = graph
        self._file = SecretsFile(graph.path, graph.environment, on_event=on_event)
        self._sandbox_key = sandbox_key
        self._on_event = on_event
        pattern = graph_metadata_of(graph).pattern
        self._shared = SecretsFile(graph.path, pattern) if pattern else None
        self._removed_in_state: Counter[str] = Counter()

    def state_key(self, copies: Iterable[KeyCopy]) -> StateKey:
        """Return the key that the existing state is encrypted with.

        If there is no state and no key yet, return a new key, which is not stored yet.
        """
        copies = list(copies)
        if self._sandbox_key:
            return StateKey(self._sandbox_key.read_text())
        text = self._file._passphrase()
        key = StateKey.from_text(text) if text else StateKey(removed=(*self._removed().elements(),))
        if unknown := [
            copy for copy in set(copies) if copy.public and not key.passphrase_for(copy)
        ]:
            key = self._recover_key(unknown)
        self._removed_in_state = Counter(key.removed)
        return key

    def renewed(self, key: StateKey) -> StateKey:
        """Return the key with a new passphrase, if a removed recipient knows the current one."""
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

    def _recover_key(self, copies: list[KeyCopy]) -> StateKey:
        """Recover the newest state key from the encrypted copies that the stacks hold."""
        identities = age.own_identities()
        texts = filter(None, (age.decrypt(copy.sealed, identities) for copy in copies))
        newest = max(map(StateKey.from_text, texts), key=lambda key: len(key.earlier), default=None)
        if newest and all(map(newest.passphrase_for, copies)):
            return newest
        if self._shared:
            raise StackwireError(
                f"your key ({age.key_origin()}) cannot decrypt this environment's state",
                "Use the key that deployed the environment, or have your key added to "
                f"{self._shared.path.name}. An added key works after the deploying key has "
                "changed an instance, or has run one with `--force`. Nothing was changed.",
            )
        raise StackwireError(
            f"the state is encrypted with a passphrase that is not in {self._file.path}",
            "Restore that file, or put the key that first deployed this graph in "
            f"{age.key_origin()}. Nothing was changed.",
        )

    def keep(self, key: StateKey) -> KeyCopy:
        """Store the state's key, and return the encrypted copy that goes into each stack.

        Call this before any state is encrypted with the key.
        """
        if self._sandbox_key:
            return KeyCopy(public=key.public, sealed="")
        # A pull request's CI job cannot commit a file, so the key of an environment that matches a
        # pattern is stored only in its stacks. A secrets file that still lists a removed recipient
        # must not get the key either.
        if self._shared or not self.recipients().issuperset(self._file.recipients()):
            recipients = {age.own_recipient_with_notice(self._on_event), *self.recipients()}
            return KeyCopy(public=key.public, sealed=age.encrypt(key.text, recipients))
        return KeyCopy(
            public=key.public, sealed=self._file._store_passphrase(key.text, key.removed)
        )

    def recipients(self) -> set[str]:
        """Return the public keys that can decrypt the environment's secrets."""
        found = {key for file in (self._file, self._shared) if file for key in file.recipients()}
        if self._shared and not found:
            return {str(identity.to_public()) for identity in age.own_identities()[:1]}
        # The secrets file in this checkout may still list a recipient that was removed since.
        return found - (self._removed_in_state - self._removed()).keys()

    def resolve(self, secret: Secret) -> Secret:
        if secret.source is None:
            return secret
        read = {"secret": self._stored, "env": _read_variable, "file": self._file_content}[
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
        except TextError as error:
            raise Invalid(f"the secret file {path} {error.cause}", error.remedy) from None


def without_final_newline(text: str) -> str:
    """Remove the trailing newline from a one-line secret.

    Editors and `echo` add a newline to a password. A secret of several lines, such as a private
    key, needs its trailing newline and keeps it.
    """
    line = text.removesuffix("\n").removesuffix("\r")
    return text if "\n" in line else line


class _DuplicateKey(Exception):
    pass


class _Loader(yaml.BaseLoader):
    """A YAML loader that rejects duplicate keys, which a git merge can leave behind."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for name, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise _DuplicateKey(repr(name))
        return super().construct_mapping(node, deep)


def _read_variable(name: str) -> str:
    if not os.environ.get(name):
        raise Invalid(
            f"the environment variable {name} is not set, or is empty",
            "Set it to the secret's value.",
        )
    return os.environ[name]
