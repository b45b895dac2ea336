"""The last line of defence: takes known secrets out of text that comes from programs and tools."""

import json
import re
from base64 import b64encode, encodebytes, urlsafe_b64encode
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from stackwire.contract.secret import MASK, Secret, hidden_text
from stackwire.values.secret_names import names_a_secret
from stackwire.values.tree import Tree, leaves, map_leaves

# Masking anything shorter would garble every message, and hide nothing.
_SHORTEST_VALUE = 4
_SHORTEST_BASE64 = 7
_SHORTEST_LINE = 16
_LONGEST_IN_A_URL = 1024
_URL = re.compile(r"[A-Za-z][-+.:\w]*://(?:(?P<login>[^/\s]*)@)?[^/?#@\s]*(?P<rest>[/?#]\S*)?")
_PARAMETER = re.compile(r"\b(\w++)=([^\s&;]+)")


Redactor = Callable[[str], str]


def redact(text: str, holders: Tree) -> str:
    """Mask every secret and credential in `holders`, as it is and as it is commonly encoded."""
    return redactor(holders)(text)


def redact_tree(tree: Tree, holders: Tree) -> Tree:
    masked = redactor(holders)
    return map_leaves(tree, lambda leaf: masked(leaf) if isinstance(leaf, str) else leaf)


def redactor(holders: Tree) -> Redactor:
    """Return what masks the secrets that `holders` has now. For many texts, it looks only once."""
    parts = {part for leaf in leaves(holders) for part in _secret_parts(leaf)}
    values = {part for part in parts if len(part.strip()) >= _SHORTEST_VALUE}
    forms = {form for value in values for form in _forms(value)}
    longest_first = sorted(forms, key=len, reverse=True)

    def masked(text: str) -> str:
        may_be_encoded = "%" in text or "+" in text
        for form in longest_first:
            if may_be_encoded and len(form) <= _LONGEST_IN_A_URL and _may_be_in(text, form):
                text = re.sub(_in_any_url_encoding(form), MASK, text)
            else:
                text = text.replace(form, MASK)
        return text

    return masked


def _secret_parts(leaf: object) -> Iterator[str]:
    """Yield the secret texts in a value. A program may print just the password of a URL."""
    if not (value := hidden_text(leaf)):
        return
    if "\n" not in value.strip():
        for name, text in _PARAMETER.findall(value):
            if names_a_secret(name):
                yield from (text, unquote(text))
    if url := _URL.fullmatch(value.strip()):
        user, _, password = (url["login"] or "").partition(":")
        # Without a password, a long user name is a token.
        login = password or (user if len(user) >= _SHORTEST_LINE else "")
        yield from (login, unquote(login))
        # A URL that the user gives as a secret is secret as a whole, and so is a webhook's.
        is_declared = isinstance(leaf, Secret) and leaf.source is not None
        is_an_address = not url["login"] and url["rest"] in (None, "/")
        if not is_declared and (is_an_address or len(unquote(password)) >= _SHORTEST_VALUE):
            return
    yield value


def _forms(value: str) -> Iterator[str]:
    content = value.encode(errors="replace")
    yield from (value.strip(), json.dumps(value)[1:-1], repr(value)[1:-1])
    for encode in (b64encode, urlsafe_b64encode):
        yield from (encode(content).decode(), encode(content).decode().rstrip("="))
        # Within a longer text, such as `user:password`, the value begins at one of three offsets.
        # These are the characters that the value alone determines.
        for offset in range(3):
            end = (offset + len(content)) * 4 // 3
            inner = encode(bytes(offset) + content)[offset + bool(offset) : end]
            if len(inner) >= _SHORTEST_BASE64:
                yield inner.decode()
    lines = (*value.splitlines(), *encodebytes(content).decode().splitlines())
    yield from (line.strip() for line in lines if len(line.strip()) >= _SHORTEST_LINE)


def _may_be_in(text: str, form: str) -> bool:
    """Whether the text has the letters and digits of the form. This spares compiling a pattern."""
    return all(run in text for run in re.findall(r"[A-Za-z0-9]+", form))


def _in_any_url_encoding(form: str) -> str:
    """Return a pattern. Encoders differ in the characters that they escape, and in case."""

    def either(found: re.Match[str]) -> str:
        escaped = "".join(f"%(?:25)?{byte:02x}" for byte in found[0].encode(errors="replace"))
        literal = "[ +]" if found[0] == " " else re.escape(found[0])
        return f"(?:(?i:{escaped})|{literal})"

    return re.sub(r"[^A-Za-z0-9]", either, form)
