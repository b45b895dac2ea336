"""Tells from a name, such as a var's or a variable's, whether its value is a secret."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"""(
        pass(words?|wd|phrase) | (db|pg)pass | token | secret | credentials?
        | _(pass|pwd?|pat|creds|salt|pepper)
        | (api|app|access|account|admin|auth|client|deploy|encryption|hmac|jwt|licen[cs]e|master
          |private|secret|session|signing|ssh|tls)_?key
    )
    (_(value|text|string|base|b|hex|hash|old|new|prod|production|staging|dev|test|ci))*
    (_for_.+)?$""",
    re.VERBOSE,
)
_SWITCH = re.compile(r"_(allow|create|disable|enable|generate|has|is|mount|no|require|rotate|use)_")
_OBJECT = re.compile(r"_existing_|_(ca|cert|certificate|pull|tls)_secret$")


def names_a_secret(name: str) -> bool:
    """Whether the name's last noun is a secret, as in `db_password` and `apiKey`.

    `token_ttl` is a setting, `use_token` is a switch, and `tls_secret` is a Secret's name.
    """
    words = "".join(f"_{word.lower()}" for word in _WORD.findall(name))
    return bool(_SECRET.search(words)) and not (_SWITCH.match(words) or _OBJECT.search(words))
