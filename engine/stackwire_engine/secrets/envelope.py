"""Seals the secrets of an export, which people without the state's key must be able to open."""

from collections.abc import Collection
from dataclasses import dataclass

from stackwire import StackwireError
from stackwire_engine.secrets import age
from stackwire_engine.secrets.state_key import StateKey


@dataclass(frozen=True)
class Envelope:
    """Seals for a state's key and the recipients. Opens with that key, or else the user's own."""

    key: StateKey
    recipients: Collection[str] = ()

    def seal(self, text: str) -> str:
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
