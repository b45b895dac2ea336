"""Text in, text out: age encryption, and the user's own key."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import pyrage
from pyrage import x25519

from stackwire import Invalid, StackwireError
from stackwire.document.files import read_text, write_atomically
from stackwire_engine.reporting.events import Listener, Notice
from stackwire_engine.system import file_lock, key_file

KEY_VARIABLE = "STACKWIRE_KEY"
Identity: TypeAlias = Any


def encrypt(text: str, recipients: Iterable[str]) -> str:
    return b64encode(pyrage.encrypt(text.encode(), list(map(parse_recipient, recipients)))).decode()


def decrypt(sealed: str, identities: Sequence[Identity]) -> str | None:
    """Return the text, or None if it was encrypted for someone else or is damaged."""
    try:
        return bytes(pyrage.decrypt(b64decode(sealed), list(identities))).decode()
    except (pyrage.DecryptError, ValueError, OSError):
        return None


def parse_recipient(text: str) -> Any:
    try:
        return x25519.Recipient.from_str(text)
    except pyrage.RecipientError:
        # Not quoted: a private key is easily pasted by mistake.
        raise Invalid(
            "that is not an age public key", "`stackwire secret key` prints one: age1…"
        ) from None


def new_identity() -> Identity:
    return x25519.Identity.generate()


def parse_identity(text: str) -> Identity:
    return x25519.Identity.from_str(text)


def key_origin() -> str:
    return f"${KEY_VARIABLE}" if os.environ.get(KEY_VARIABLE) else str(key_file())


def own_identities() -> list[Identity]:
    """Return the user's private keys, from the environment or else the key file.

    There may be none.
    """
    try:
        text = os.environ.get(KEY_VARIABLE) or (
            read_text(key_file()).text if key_file().exists() else ""
        )
        return [
            parse_identity(line)
            for line in map(str.strip, text.splitlines())
            if line and line[0] != "#"
        ]
    except (pyrage.IdentityError, Invalid):
        remedy = "It must be readable, and hold a line that starts with AGE-SECRET-KEY-."
        raise StackwireError(f"{key_origin()} is not an age key", remedy) from None


def own_recipient() -> tuple[str, bool]:
    """Return the user's public key, and whether it had to be made just now."""
    if identities := own_identities():
        return str(identities[0].to_public()), False
    with file_lock(key_file().with_name(".key.lock")):
        if is_new := not own_identities():
            write_atomically(key_file(), f"{new_identity()}\n".encode(), mode=0o600)
    return str(own_identities()[0].to_public()), is_new


def own_recipient_with_notice(on_event: Listener) -> str:
    """Return the user's public key, and say so if it had to be made."""
    recipient, is_new = own_recipient()
    if is_new:
        on_event(Notice(f"Made your key, {key_origin()}. Back it up: state needs it."))
    return recipient
