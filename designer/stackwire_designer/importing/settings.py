"""Namespaces, config maps, secrets and claims."""

import re
from base64 import b64decode

from stackwire import Invalid, Secret
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Draft, Key, NoTypedHome
from stackwire_designer.importing.volumes import storage

_MOST_LINES_INLINE = 8
_MOST_CHARACTERS_INLINE = 600


def add_namespace(draft: Draft, key: Key, _: Manifest) -> None:
    draft.add(key, "k8s.namespace", "namespace", {})


def add_config_map(draft: Draft, key: Key, config: Manifest) -> None:
    texts = config.get("data", {})
    contents = {entry: text.encode() for entry, text in texts.items() if _is_long(text)}
    contents |= {entry: b64decode(it) for entry, it in config.get("binaryData", {}).items()}
    if not all(re.fullmatch(r"(?!\.\.|\.$)[-.\w]{1,253}", it, re.ASCII) for it in contents):
        raise NoTypedHome  # Each is about to be a file's name.
    folder = f"config/{draft.fresh_name(key.name, 'config')}"
    draft.files |= {f"{folder}/{entry}": content for entry, content in contents.items()}
    args = {
        "data": {entry: text for entry, text in texts.items() if entry not in contents},
        "files": {entry: f"{folder}/{entry}" for entry in contents},
    }
    draft.add(key, "k8s.config-map", "config", args)


def add_claim(draft: Draft, key: Key, claim: Manifest) -> None:
    draft.add(key, "k8s.volume", "volume", storage(claim))


def add_secret(draft: Draft, key: Key, secret: Manifest) -> None:
    name = draft.add(key, "k8s.secret", "secret", {"type": secret.get("type")})
    values: dict[str, tuple[str, str]] = {}
    for entry, encoded in secret.get("data", {}).items():
        try:
            values[entry] = "data", b64decode("".join(str(encoded).split()), validate=True).decode()
        except UnicodeDecodeError:
            values[entry] = "base64", encoded
        except ValueError:
            cause = f"{key}: data.{entry} is not base64"
            raise Invalid(cause, "Encode it, or move it to stringData.") from None
    values |= {entry: ("data", str(text)) for entry, text in secret.get("stringData", {}).items()}
    for entry, (part, text) in values.items():
        stored = f"{name}.{entry}"[:128]
        draft.secrets[stored] = Secret(text)
        draft.instances[name]["args"].setdefault(part, {})[entry] = {"secret": stored}


def _is_long(text: object) -> bool:
    if not isinstance(text, str):
        return False
    return text.count("\n") > _MOST_LINES_INLINE or len(text) > _MOST_CHARACTERS_INLINE
