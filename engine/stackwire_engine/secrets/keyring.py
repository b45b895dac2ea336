"""Everything secret that one command needs: the state's key, and the values behind references."""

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

# MERGED stackwire_engine.secrets.secrets_file: The age-encrypted file beside a graph. It is safe to commit.


FORMAT = 1
_HEADER = "# Encrypted with age, and safe to commit. Edit it with `stackwire secret`.\n"


class _Content(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int
    recipients: list[str]
    removed: list[str] | None = None
    """The former recipients, once for each removal. The state's passphrase must be newer."""
    passphrase: str | None = None
    secrets: dict[str, str] = {}


class _DuplicateKey(Exception):
    pass


class _Loader(yaml.BaseLoader):
    """A merge can leave two entries of one name, and nobody can see which is the right one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for name, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise _DuplicateKey(repr(name))
        return super().construct_mapping(node, deep)


class SecretsFile:
    """The secrets of one environment of a graph, each encrypted for every recipient."""

    def __init__(
        self,
        graph: str | os.PathLike[str],
        environment: str = DEFAULT_ENVIRONMENT,
        *,
        on_event: Listener | None = None,
    ) -> None:
        """Open the secrets of a graph, which is given as its file or its folder."""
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
        return self._open(content.secrets[name], content)

    def set(self, name: str, value: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_][\w./-]{0,127}", name, re.ASCII):
            raise Invalid(
                "that is not a valid name for a secret", "Use up to 128 letters, digits and . _ - /"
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
            self._encrypt_anew(content, sorted({*content.recipients, public_key}))

    def remove_recipient(self, public_key: str) -> None:
        """Encrypt the file anew without this key. The next run does so with the state."""
        if public_key not in self.recipients():
            raise Invalid(
                "that key is not a recipient", "`stackwire secret recipients` lists them."
            )
        with self._editing() as content:
            if content.recipients == [public_key]:
                raise Invalid(
                    "nobody could read the file without its last recipient",
                    "Add another one first.",
                )
            self._encrypt_anew(content, [each for each in content.recipients if each != public_key])
            content.removed = [*(content.removed or ()), public_key]

    def _removed(self) -> list[str]:
        return self._read().removed or []

    def _require_access(self) -> None:
        """Raise unless the user's key opens the file."""
        content = self._read()
        if sealed := content.passphrase or next(iter(content.secrets.values()), None):
            self._open(sealed, content)

    def _passphrase(self) -> str | None:
        content = self._read()
        return content.passphrase and self._open(content.passphrase, content)

    def _keep_passphrase(self, passphrase: str, removed: Sequence[str]) -> str:
        """Store it, unless it is there already, and return it as stored."""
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

    def _encrypt_anew(self, content: _Content, recipients: list[str]) -> None:
        def again(sealed: str) -> str:
            return age.encrypt(self._open(sealed, content), recipients)

        content.secrets = {name: again(sealed) for name, sealed in content.secrets.items()}
        content.passphrase = content.passphrase and again(content.passphrase)
        content.recipients = recipients

    def _open(self, sealed: str, content: _Content) -> str:
        identities = age.own_identities()
        if (text := age.decrypt(sealed, identities)) is not None:
            return text
        if any(str(identity.to_public()) in content.recipients for identity in identities):
            raise StackwireError(
                f"an entry in {self.path} is damaged", "Restore the file from version control."
            )
        problem = "does not open" if identities else "is missing, and is needed to open"
        raise StackwireError(
            f"the key {age.key_origin()} {problem} {self.path}",
            f"Restore your key there, or set ${age.KEY_VARIABLE}. "
            "Or send the output of `stackwire secret key` "
            "to a recipient, who runs `stackwire secret add-recipient`. Nothing was changed.",
        )

    def _read(self) -> _Content:
        if not self.path.exists():
            return _Content(format=FORMAT, recipients=[])
        try:
            data = yaml.load(read_text(self.path).text, _Loader)
            if int(data["format"]) > FORMAT:
                raise StackwireError(
                    f"{self.path} is newer than this Stackwire reads", "Upgrade Stackwire."
                )
            return _Content.model_validate(data)
        except _DuplicateKey as twice:
            remedy = (
                "Keep one of the two lines. If unsure which, remove both and set the secret again."
            )
            raise Invalid(f"{self.path} has {twice} twice", remedy) from None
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
            raise Invalid(f"{self.path} is not a readable secrets file", remedy) from None

    @contextmanager
    def _editing(self) -> Iterator[_Content]:
        # The folder is locked, as the file itself is replaced by every edit.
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


# MERGED stackwire_engine.secrets.keyring: Everything secret that one command needs: the state's key, and the values behind references.


class Keyring:
    """An environment's own secrets, and then those of its pattern, which all of its like share."""

    def __init__(self, graph: Graph, on_event: Listener, sandbox_key: Path | None) -> None:
        self._graph = graph
        self._file = SecretsFile(graph.path, graph.environment, on_event=on_event)
        self._sandbox_key = sandbox_key
        self._on_event = on_event
        pattern = graph_metadata_of(graph).pattern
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
            recipients = {age.own_recipient_with_notice(self._on_event), *self.recipients()}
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
    """Return a one-line secret without its line break.

    Editors and `echo` end a password with a newline. A text of several lines, such as a key, needs
    its own.
    """
    line = text.removesuffix("\n").removesuffix("\r")
    return text if "\n" in line else line


def _read_variable(name: str) -> str:
    if not os.environ.get(name):
        raise Invalid(
            f"the environment variable {name} is not set, or is empty", "Set it to the secret."
        )
    return os.environ[name]
