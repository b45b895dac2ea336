"""Which variables look secret. Compose itself does not say."""

import re

_NAME = re.compile(
    r"PASS(?!ENGER|IVE)|PWD|SECRET|TOKEN|CREDENTIAL|PRIVATE|SALT|DSN|WEBHOOK|(^|_)(API)?KEY(_|$)",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|PORT|LENGTH|TTL|TIMEOUT|LIFETIME|EXPIR[A-Z_]*)$", re.IGNORECASE
)
_LOGIN = re.compile(r"://[^/\s]*:[^/\s]*@|(?i:password|pwd|token)=")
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
