"""The key that encrypts an environment's state, and the cipher for secrets in its exports."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from stackwire import StackwireError
from stackwire_engine.secrets import age

_REMOVED_PREFIX = "# removed "


@dataclass(frozen=True)
class KeyCopy:
    """An encrypted copy of the state's key, kept in each stack in case the secrets file is lost."""

    public: str
    sealed: str


@dataclass(frozen=True)
class StateKey:
    """The generated passphrase that encrypts an environment's Pulumi stacks.

    The passphrase is also an age key, which encrypts the secrets in Stackwire's own records. Those
    secrets can therefore be decrypted without starting Pulumi.
    """

    passphrase: str = field(default_factory=lambda: str(age.new_identity()), repr=False)
    earlier: tuple[str, ...] = field(default=(), repr=False)
    """The previous passphrases, oldest first. Nothing new is encrypted with them."""
    removed: tuple[str, ...] = ()
    """The recipients removed before this passphrase was generated, once per removal."""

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
        """The key in its stored form, which is that of an age key file."""
        return "\n".join(
            [*self.passphrases, *(_REMOVED_PREFIX + recipient for recipient in self.removed)]
        )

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
        """Return the passphrase that matches a stack's key copy, or None if there is none."""
        return next(
            (
                passphrase
                for passphrase in self.passphrases
                if _public_key(passphrase) == copy.public
            ),
            None,
        )

    def is_newest_for(self, ciphertext: str) -> bool:
        """Whether the ciphertext was encrypted with the newest passphrase."""
        return age.decrypt(ciphertext, [age.parse_identity(self.passphrase)]) is not None

    def encrypt(self, text: str) -> str:
        return age.encrypt(text, [self.public])

    def decrypt(self, ciphertext: str) -> str:
        text = age.decrypt(ciphertext, self.identities)
        if text is None:
            raise StackwireError(
                "a secret in the state is damaged, and cannot be decrypted",
                "Restore the state from a backup.",
            )
        return text

    def digest(self, content: bytes) -> str:
        """Return an HMAC of the content, so that a weak secret cannot be guessed from its digest.

        The HMAC key is always the first passphrase. Otherwise, changing the passphrase would rerun
        every instance that has a secret.
        """
        return hmac.new(self.passphrases[0].encode(), content, "sha256").hexdigest()

    def derived(self, name: str, outlasts_state: bool) -> str:
        """Derive a secret from the passphrase and a name.

        With `outlasts_state`, the first passphrase is used, so re-encrypting the state does not
        change the secret.
        """
        passphrase = self.passphrases[0] if outlasts_state else self.passphrase
        return hmac.new(passphrase.encode(), f"derived {name}".encode(), "sha256").hexdigest()


@dataclass(frozen=True)
class ExportCipher:
    """Encrypts the secrets in an export, so that graphs without the state's key can import them.

    Encrypts for the state's key and the recipients. Decrypts with the state's key, or else with the
    user's own key.
    """

    key: StateKey
    recipients: Collection[str] = ()

    def encrypt(self, text: str) -> str:
        return age.encrypt(text, [self.key.public, *self.recipients])

    def decrypt(self, ciphertext: str) -> str:
        text = age.decrypt(ciphertext, self.key.identities)
        if text is None:
            text = age.decrypt(ciphertext, age.own_identities())
        if text is None:
            raise StackwireError(
                f"the export has a secret that your key ({age.key_origin()}) cannot decrypt",
                "Add your public key, which `stackwire secret key` prints, to `export_to` in the "
                "exporting graph. Then run that graph.",
            )
        return text


def _public_key(passphrase: str) -> str:
    return str(age.parse_identity(passphrase).to_public())
