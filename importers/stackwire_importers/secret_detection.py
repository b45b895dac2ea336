"""Guesses which values are secrets, because Compose files and pod specs do not mark them."""

import re
from collections.abc import Callable, Iterator, Sequence

from stackwire.values.redaction import is_secret_name

_NAME = re.compile(
    r"(?<!BY)PASS(?!ENGER|IVE|THROUGH)|PWD|SECRET|TOKEN|CREDENTIAL|PRIVATE|SALT|DSN|WEBHOOK"
    r"|(^|_)KEYS?(_|$)|KEY$",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|PORT|LENGTH|TTL|TIMEOUT|LIFETIME|EXPIR[A-Z_]*|NAME|NAMESPACE)$", re.IGNORECASE
)
_CREDENTIALS = re.compile(r"://[^/\s]*:[^/\s]*@|(?i:password|pwd|token)=")
_RANDOM = re.compile(
    r"(?=.*[0-9])[-+=\w]{32,}"
    r"|(?=.*[0-9])(?=.*[a-z])(?=.*[A-Z])(base64:)?[+=\w][-+=/\w]{15,}"
    r"|([sr]k[-_](live|test|proj)[-_]|gh[pousr]_|glpat-|xox[a-z]-|AKIA)[-\w]{8,}"
)
_HARMLESS = re.compile(r"(?i)true|false|yes|no|[01]?")
_NOT_A_LITERAL = re.compile(r"(?is)\$[({A-Z_].*|[{<%\[\0/].*|[|>][-+]?|null|none|~")
"""Matches values that are not a literal secret: a reference, template, path or YAML block."""

# A command's words are joined with this character and searched as one text. `\s` matches it.
_WORD_SEPARATOR = "\x1f"
_WORD = r"""(?:"(?P<double>[^"\n\x1f]*)"|'(?P<single>[^'\n\x1f]*)'|(?P<bare>[^\s"'&;]+))"""
_LINE = r"""(?:"(?P<double>[^"\n\x1f]*)"|'(?P<single>[^'\n\x1f]*)'|(?P<bare>[^\n\r\x1f]+))"""
_KEY = r"(?<![-\w.])(?P<name>[-\w.]{1,80})"
_SECRET_PATTERNS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"://[^/\s:@]*:(?P<bare>[^/\s]+)@",
        r"(?P<bare>-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+-----END [A-Z ]*PRIVATE KEY-----)",
        rf"(?:^|\x1f)(?=--){_KEY}={_LINE}",
        rf"(?:^|\x1f)(?=--){_KEY}\x1f(?!-)(?P<bare>[^\x1f]+)",
        rf"^[ \t]*+(?:- )?{_KEY}(?:[ \t]+=[ \t]*|[=:][ \t]+){_LINE}",
        rf"^{_KEY}=(?P<bare>[^\s\"']+)\r?$",
        rf"""{_KEY}(?:["']? ?=>? ?|["']: ?|["'], ?(?=["'])|: |:(?=["'])){_WORD}""",
        rf"(?=--){_KEY} +(?!-){_WORD}",
        r"<(?P<name>[-\w.]{1,80})>(?P<bare>[^<\n]+)</",
        rf"""\bcurl\b[^\n]*?\s(?:-[a-zA-Z]*u|--user|--proxy-user)[\s=]?["']?[^\s:]*:{_WORD}""",
        rf"(?i:\bbearer|authorization:\s*(?:basic|token)) +{_WORD}",
        r"(?i:\bpassword|\bidentified(?: with \w+)? by)\s+'(?P<single>[^'\n]+)'",
        rf"\b(?:requirepass|masterauth)\s{_WORD}",
        rf"\b(?:redis|valkey)-cli\b[^\n]*?\s-a\s{_WORD}",
        rf"\b(?:mysql|mariadb)[-\w]*\s(?:[^\n]*?\s)?-p{_WORD}",
    )
]


def looks_secret(name: str, value: str | None) -> bool:
    """Return whether a variable belongs in the secrets file. With no value, judge by the name."""
    if value is None:
        return is_secret_name(name) or bool(_NAME.search(name) and not _ABOUT_A_SECRET.search(name))
    return is_secret_value(name, value) or contains_credentials(value)


def is_secret_value(name: str, value: str) -> bool:
    """Return whether the entire value of an environment variable appears to be a secret."""
    return not _HARMLESS.fullmatch(value) and (
        looks_secret(name, None) or bool(_RANDOM.fullmatch(value))
    )


def contains_credentials(text: str) -> bool:
    return bool(_CREDENTIALS.search(text)) or any(_secrets_in(text))


def with_secrets_replaced(words: Sequence[str], replace: Callable[[str, str], str]) -> list[str]:
    """Return the words of a command, or a single text, with each secret in them replaced.

    `replace` receives a name for the secret and its value, and returns the replacement.
    """
    if not words or any(_WORD_SEPARATOR in word for word in words):
        return list(words)
    text = _WORD_SEPARATOR.join(words)
    pieces = []
    position = 0
    for start, end, name in sorted(_secrets_in(text), key=lambda span: (span[0], -span[1])):
        if start >= position:
            pieces += [text[position:start], replace(name, text[start:end])]
            position = end
    return "".join([*pieces, text[position:]]).split(_WORD_SEPARATOR)


def _secrets_in(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and name of each secret found in a command or a config file."""
    for pattern in _SECRET_PATTERNS:
        position = 0
        while found := pattern.search(text, position):
            name = found.groupdict().get("name", "password")
            assert found.lastgroup
            value = found[found.lastgroup]
            position = found.end()
            if not is_secret_name(name):
                position = found.end("name")  # The value may contain a secret: `--set=token=…`.
            elif not (_HARMLESS.fullmatch(value) or _NOT_A_LITERAL.fullmatch(value)):
                yield *found.span(found.lastgroup), name
