"""Finds the host names of Compose services in texts, and rewrites those that Kubernetes refuses."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stackwire_importers.compose.project import Service
from stackwire_importers.draft import HOST_WORDS, instance_name

_WORD = re.compile(r"(?<![-.\w])(\w[-\w]*)(?![-\w]|\.\w)(?::([0-9]{1,5})\b)?")
_DEFAULT_PORTS = {"http://": 80, "https://": 443}
# A database, a user and a folder often have the same name as a service.
_OTHER_VARIABLE = re.compile(
    r"(?i)(?<!HOST)(?<!HOST_)"
    r"(NAME|USER|PASS|PASSWORD|PWD|DB|DATABASE|ID|APP|MODULE|BUCKET|QUEUES?|TOPIC|PREFIX|SCHEMA)$"
)
_BEFORE_OTHER_NAME = re.compile(
    r"""(?ix) (?: (?<![/:])/ | ://[^/@\s]*: | [$] \{?
      | (?:^|\s) -[ud] \s*
      | (?:(?<!host)(?<!host_)name|user|database|db|password|role|owner|schema|to)
        ["']? (?:\s*[=:]\s*|\s+) ["'`]?
    ) $"""
)
_AFTER_OTHER_NAME = re.compile(r"(:[^\s/@]*)?@|://|\s*=|:[A-Za-z_]")
_BEFORE_HOST = re.compile(
    r"""(?ix) (?: // | @ | (?:^|\s) -h | host(?:name)?s? | server | addr(?:ess)? | url | ping )
        ["']? [\s=:]* ["'(\[]* $"""
)
_BEFORE_PORT = re.compile(r"[:\s][0-9]{2,5}\b")


class Mention(NamedTuple):
    host: str
    port: int | None
    is_address: bool
    """Whether the text surely uses the name as a host, as in a URL."""


def service_name(text: str) -> str:
    """Return a name that is valid for an instance and for a Kubernetes Service."""
    name = instance_name(text)
    return f"app-{name}" if name[0].isdigit() else name


@dataclass(frozen=True)
class Hosts:
    services: dict[str, Service]

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The service of each name that the project declares only to be a host name."""
        found: dict[str, str] = {}
        for name, service in self.services.items():
            for network in filter(None, service.get("networks", {}).values()):
                found |= dict.fromkeys(network.get("aliases", ()), name)
            links = (link.partition(":") for link in service.get("links", ()))
            found |= {alias: target for target, _, alias in links if alias}
        return found

    @cached_property
    def owners(self) -> dict[str, str]:
        """The service that each host name leads to, except for domain names."""
        domains = self.domain_names
        return {host: name for host, name in self._all_names.items() if host not in domains}

    @cached_property
    def domain_names(self) -> dict[str, str]:
        """The service of each alias with dots. Such a name may be public, so it is not changed."""
        aliases = self._all_names.keys() - self.services.keys()
        return {host: self._all_names[host] for host in sorted(aliases) if "." in host}

    @cached_property
    def _all_names(self) -> dict[str, str]:
        others = {
            service[key]: name
            for name, service in self.services.items()
            for key in ("hostname", "container_name")
            if key in service
        }
        return others | self.aliases | {name: name for name in self.services}

    def in_cluster(self, host: str) -> str:
        """Return the name of the Kubernetes Service that replaces a host name."""
        name = host.lower()  # DNS ignores case.
        return name if service_name(host) == name else service_name(self.owners[host])

    def mentions(self, text: str, variable: str = "") -> Iterator[Mention]:
        for found in self._names_in(text, variable):
            before = text[max(0, found.start() - 8) : found.start()]
            implied = (port for scheme, port in _DEFAULT_PORTS.items() if before.endswith(scheme))
            port = int(found[2]) if found[2] and 0 < int(found[2]) < 2**16 else None
            is_address = port or before.endswith(("//", "@")) or HOST_WORDS.search(variable)
            yield Mention(found[1], port or next(implied, None), bool(is_address))

    def rewritten(self, text: str, variable: str = "") -> str:
        """Rename the hosts in a text. In a command or file, a bare name is rarely a host."""
        pieces = []
        position = 0
        for found in self._names_in(text, variable):
            before = text[max(0, found.start() - 40) : found.start()]
            is_host = _BEFORE_HOST.search(before) or _BEFORE_PORT.match(text, found.end(1))
            if (variable or is_host) and (name := self.in_cluster(found[1])) != found[1].lower():
                pieces += [text[position : found.start(1)], name]
                position = found.end(1)
        return "".join([*pieces, text[position:]])

    def rewritten_command(self, words: Iterable[str]) -> list[str]:
        """Rewrite a command as one text, so that a flag tells what the word after the flag is."""
        words = list(words)
        return self.rewritten("\x1f".join(words)).split("\x1f") if words else []

    def _names_in(self, text: str, variable: str) -> Iterator[re.Match[str]]:
        for found in _WORD.finditer(text):
            if found[1] not in self.owners:
                continue
            before = text[max(0, found.start() - 200) : found.start()]
            is_other = (found[0] == text and _OTHER_VARIABLE.search(variable)) or (
                _BEFORE_OTHER_NAME.search(before)
            )
            if not _AFTER_OTHER_NAME.match(text, found.end(1)) and (found[2] or not is_other):
                yield found
