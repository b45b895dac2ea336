"""Guesses which values are secret, since Compose files and pod specs do not mark them."""

import re
from collections.abc import Iterator

_NAME = re.compile(
    r"PASS(?!ENGER|IVE)|PWD|SECRET|TOKEN|CREDENTIAL|PRIVATE|SALT|DSN|WEBHOOK|(^|_)(API)?KEY(_|$)",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|PORT|LENGTH|TTL|TIMEOUT|LIFETIME|EXPIR[A-Z_]*)$", re.IGNORECASE
)
_LOGIN = re.compile(r"://[^/\s]*:[^/\s]*@|(?i:password|pwd|token)=")
_LITERAL_PASSWORD = re.compile(
    r"""(://[^/\s:]*:(?=[^/\s]*@)|(password|pwd|token)(=|":\s*")|--(password|token)\s|bearer\s)"""
    r"""["']?[^-$\s{"'@]""",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$[({]")
_RANDOM = re.compile(r"(?=.*[0-9])[-+=\w]{32,}")
_HARMLESS = re.compile(r"(?i)true|false|yes|no|[01]?")


def looks_secret(name: str, value: str | None) -> bool:
    """Whether a variable is better kept in the encrypted file. Its value may be unknown."""
    is_named_so = bool(_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)
    if value is None:
        return is_named_so
    if _HARMLESS.fullmatch(value):
        return False
    return is_named_so or holds_a_login(value) or bool(_RANDOM.fullmatch(value))


def holds_a_login(text: str) -> bool:
    return bool(_LOGIN.search(text))


def passwords_in_clear(data: object, place: str) -> Iterator[str]:
    """Yield the places, such as `web.args.env.TOKEN`, whose text seems to hold a password."""
    if isinstance(data, dict):
        holds_variables = place.endswith((".env", ".data"))
        is_a_pair = holds_variables and data.keys() == {"name", "value"}
        for key, value in [(data["name"], data["value"])] if is_a_pair else data.items():
            is_literal = isinstance(value, str) and not _REFERENCE.search(value)
            if holds_variables and is_literal and looks_secret(str(key), value):
                yield f"{place}.{key}"
            else:
                yield from passwords_in_clear(value, f"{place}.{key}")
    elif isinstance(data, list):
        is_command = all(isinstance(each, str) for each in data)
        for each in [" ".join(data)] if is_command else data:
            yield from passwords_in_clear(each, place)
    elif isinstance(data, str) and _LITERAL_PASSWORD.search(data):
        yield place
