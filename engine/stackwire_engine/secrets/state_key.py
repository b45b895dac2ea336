"""The key that an environment's state is encrypted with."""

import hmac
from dataclasses import dataclass, field

from stackwire import StackwireError
from stackwire_engine.secrets import age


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

    @property
    def public(self) -> str:
        return str(age.parse_identity(self.passphrase).to_public())

    def seal(self, text: str) -> str:
        return age.encrypt(text, [self.public])

    def open(self, sealed: str) -> str:
        text = age.decrypt(sealed, [age.parse_identity(self.passphrase)])
        if text is None:
            raise StackwireError(
                "a secret in the state is damaged", "Restore the state from a backup."
            )
        return text

    def digest(self, content: bytes) -> str:
        """Return a keyed digest, from which a weak secret cannot be guessed."""
        return hmac.new(self.passphrase.encode(), content, "sha256").hexdigest()
