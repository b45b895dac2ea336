"""Where a text names another service."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stackwire_designer.importing.calls import HOST_WORDS

_HOST = re.compile(
    r"""(?:^|(?<=//)|(?<=[@,=\s"']))([A-Za-z][-.\w]*)(?::([0-9]{1,5})\b)?(?=$|[/,:?;\s"'])"""
)
_USUAL_PORTS = {"http://": 80, "https://": 443}


class Mention(NamedTuple):
    instance: str
    port: int | None
    is_port_implied: bool


def calls_in(text: str, hosts: Mapping[str, str], variable: str = "") -> list[Mention]:
    calls = []
    for found in _hosts_in(text, hosts, variable):
        implied = (
            port for scheme, port in _USUAL_PORTS.items() if text.endswith(scheme, 0, found.start())
        )
        port = int(found[2]) if found[2] else next(implied, None)
        calls.append(Mention(hosts[found[1]], port, is_port_implied=not found[2]))
    return calls


def with_hosts_renamed(text: str, hosts: Mapping[str, str], variable: str = "") -> str:
    """Return a text with each service's name as the cluster has it."""
    for found in reversed(_hosts_in(text, hosts, variable)):
        text = text[: found.start(1)] + hosts[found[1]] + text[found.end(1) :]
    return text


def words_among(texts: Iterable[str], hosts: Iterable[str]) -> list[str]:
    """Return those of the names that stand in the texts, whether or not as hosts."""
    words = {found[1] for text in texts for found in _HOST.finditer(text)}
    return sorted(words.intersection(hosts))


def _hosts_in(text: str, hosts: Mapping[str, str], variable: str) -> list[re.Match[str]]:
    def is_meant(found: re.Match[str]) -> bool:
        is_in_a_url = text.endswith(("//", "@"), 0, found.start())
        return bool(found[2] or is_in_a_url or (found[0] == text and HOST_WORDS.search(variable)))

    return [found for found in _HOST.finditer(text) if found[1] in hosts and is_meant(found)]
