"""The key that an environment's state is encrypted with."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from stackwire import StackwireError
from stackwire_engine.secrets import age

# MERGED stackwire_engine.secrets.state_key: The key that an environment's state is encrypted with.


_REMOVED_PREFIX = "# removed "


@dataclass(frozen=True)
class KeyCopy:
    """The state's passphrase as the secrets file holds it, kept in case that file is lost."""

    public: str
    sealed: str


@dataclass(frozen=True)
class StateKey:
    """The generated passphrase of an environment's stacks.

    It is an age key too, which seals the secrets in Stackwire's own records. So those can be opened
    without starting Pulumi.
    """

    passphrase: str = field(default_factory=lambda: str(age.new_identity()), repr=False)
    earlier: tuple[str, ...] = field(default=(), repr=False)
    """The passphrases that it has replaced, oldest first. Nothing new is sealed with them."""
    removed: tuple[str, ...] = ()
    """The recipients that were removed before the passphrase was made, once for each removal."""

    @classmethod
    def from_text(cls, text: str) -> Self:
        lines = text.splitlines()
        *earlier, passphrase = (line for line in lines if not line.startswith(_REMOVED_PREFIX))
        removed = (
            line.removeprefix(_REMOVED_PREFIX) for line in lines if line.startswith(_REMOVED_PREFIX)
        )
        return cls(passphrase, tuple(earlier), tuple(removed))

    @property
    def text(self) -> str:
        """The key as it is stored, which is the form of an age key file."""
        return "\n".join([*self.passphrases, *(_REMOVED_PREFIX + each for each in self.removed)])

    @property
    def passphrases(self) -> tuple[str, ...]:
        return (*self.earlier, self.passphrase)

    @property
    def identities(self) -> list[age.Identity]:
        return list(map(age.parse_identity, self.passphrases))

    @property
    def public(self) -> str:
        return _public_key(self.passphrase)

    def passphrase_for(self, copy: KeyCopy) -> str | None:
        """Return the passphrase of the stack that holds this copy, if the key has it."""
        return next((each for each in self.passphrases if _public_key(each) == copy.public), None)

    def is_newest_for(self, sealed: str) -> bool:
        """Whether the text is sealed with the newest passphrase."""
        return age.decrypt(sealed, [age.parse_identity(self.passphrase)]) is not None

    def encrypt(self, text: str) -> str:
        return age.encrypt(text, [self.public])

    def open(self, sealed: str) -> str:
        text = age.decrypt(sealed, self.identities)
        if text is None:
            raise StackwireError(
                "a secret in the state is damaged", "Restore the state from a backup."
            )
        return text

    def digest(self, content: bytes) -> str:
        """Return a keyed digest, from which a weak secret cannot be guessed.

        The first passphrase stays its key. With another, every instance that has a secret would
        run again.
        """
        return hmac.new(self.passphrases[0].encode(), content, "sha256").hexdigest()

    def derived(self, name: str, outlasts_state: bool) -> str:
        """Return a secret for that name. What must outlast the state keeps the first key."""
        passphrase = self.passphrases[0] if outlasts_state else self.passphrase
        return hmac.new(passphrase.encode(), f"derived {name}".encode(), "sha256").hexdigest()


def _public_key(passphrase: str) -> str:
    return str(age.parse_identity(passphrase).to_public())


# MERGED stackwire_engine.secrets.envelope: Seals the secrets of an export, which people without the state's key must be able to open.


@dataclass(frozen=True)
class ExportCipher:
    """Seals for a state's key and the recipients. Opens with that key, or else the user's own."""

    key: StateKey
    recipients: Collection[str] = ()

    def encrypt(self, text: str) -> str:
        return age.encrypt(text, [self.key.public, *self.recipients])

    def open(self, sealed: str) -> str:
        text = age.decrypt(sealed, self.key.identities)
        if text is None:
            text = age.decrypt(sealed, age.own_identities())
        if text is None:
            raise StackwireError(
                f"it holds a secret that the key {age.key_origin()} does not open",
                "Have the output of `stackwire secret key` added to the exporter's `export_to`, "
                "and that graph run.",
            )
        return text
