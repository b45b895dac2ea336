"""A service's variables: connections, other services' addresses, secrets, and plain texts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stackwire import Secret
from stackwire_designer.importing.calls import HOST_WORDS
from stackwire_designer.importing.compose.interpolation import UNSET
from stackwire_designer.importing.compose.stores import ComposedStore
from stackwire_designer.importing.compose.values import literal
from stackwire_designer.importing.draft import Args, Draft

_SECRET_NAME = re.compile(
    r"PASS|PWD|SECRET|TOKEN|CREDENTIAL|PRIVATE|SALT|DSN|(^|_)(API)?KEY(_|$)", re.IGNORECASE
)
_SECRET_VALUE = re.compile(
    r"://[^/\s]*:[^/\s]*@|(?i:password|pwd|token)=|^(?=.*[0-9])[-+=\w]{32,}$"
)
_HARMLESS = re.compile(r"(?i)true|false|yes|no|[01]?")
_HOST = re.compile(r"(?:^|(?<=//)|(?<=[@,= ]))([A-Za-z][-.\w]*)(?::([0-9]{1,5})\b)?(?=$|[/,:? ])")


def hosts_in(text: str, hosts: Mapping[str, str], name: str = "") -> list[re.Match[str]]:
    """Return where a text names one of these hosts. `name` is that of its variable."""

    def is_meant(found: re.Match[str]) -> bool:
        is_in_a_url = text[: found.start()].endswith(("//", "@"))
        return bool(found[2] or is_in_a_url or (found[0] == text and HOST_WORDS.search(name)))

    return [found for found in _HOST.finditer(text) if found[1] in hosts and is_meant(found)]


def with_hosts_renamed(text: str, hosts: Mapping[str, str], name: str = "") -> str:
    """Return a text with each service's name as the cluster has it."""
    for found in reversed(hosts_in(text, hosts, name)):
        text = text[: found.start(1)] + hosts[found[1]] + text[found.end(1) :]
    return text


def variables_of(
    draft: Draft, workload: str, environment: dict[str, str], stores: Iterable[ComposedStore]
) -> Args:
    """Return a workload's `env`."""
    sources: Args = {}
    for store in stores:
        own = store.sources(environment)
        forms = " ".join(source.get("value", "url") for source in own.values())
        if own and not re.search("password|url", forms):
            draft.notes.append(
                f"{workload}: {store.name} now takes a password, and no variable gives it one. "
                f"Add one: {{connection: {store.connection()}, value: password}}"
            )
        sources = own | sources
    return {
        name: sources.get(name) or _plain_or_secret(draft, workload, name, value)
        for name, value in environment.items()
    }


def _plain_or_secret(draft: Draft, workload: str, name: str, value: str) -> Any:
    is_named_so = _SECRET_NAME.search(name) and not name.upper().endswith(("_FILE", "_PATH"))
    if _HARMLESS.fullmatch(value) or not (is_named_so or _SECRET_VALUE.search(value)):
        return literal(value)
    stored = re.sub(r"[^-.\w]", "-", f"{workload}.{name}", flags=re.ASCII)[:128]
    if UNSET.search(value):
        draft.notes.append(
            f"{workload}: {name} has no value yet. Run `stackwire secret set {stored}`"
        )
    else:
        draft.secrets[stored] = Secret(value)
    return {"secret": stored}
