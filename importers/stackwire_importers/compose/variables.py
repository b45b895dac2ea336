"""Converts a Compose service's environment variables to connections, secrets and plain values.

A service that runs a known database, cache or broker image becomes a built-in server unit, called a
store here. Variables that point to a store become references to its connection.
"""

import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any
from urllib.parse import unquote

from stackwire import Secret
from stackwire_importers.compose.project import UNSET, ComposeProject, unset
from stackwire_importers.compose.workloads import escape_dollars
from stackwire_importers.draft import HOST_WORDS, Args, Draft, instance_name, non_empty
from stackwire_importers.secret_detection import (
    contains_credentials,
    looks_secret,
    with_secrets_replaced,
)

_FAMILIES = {
    "postgres": "postgres",
    "mysql": "mysql",
    "redis": "valkey",
    "valkey/valkey": "valkey",
    "rabbitmq": "rabbitmq",
}
_SCHEMES = {"postgres": "postgresql", "mysql": "mysql", "valkey": "redis", "rabbitmq": "amqp"}
_OLDEST_VERSIONS = {
    "postgres": (15,),
    "mysql": (8, 0, 21),
    "rabbitmq": (3, 13),
    "valkey/valkey": (7,),
}
_BUILT_IN_DATABASES = ("postgres", "mysql", "")
_WITH_DATABASES = ("postgres", "mysql")
_WORDS = {
    "postgres": ("DB", "DATABASE", "SQL", "PG", "POSTGRES", "POSTGRESQL"),
    "mysql": ("DB", "DATABASE", "SQL", "MYSQL"),
    "valkey": ("CACHE", "REDIS", "VALKEY"),
    "rabbitmq": ("AMQP", "BROKER", "RABBIT", "RABBITMQ"),
}
_ENDINGS = {
    "password": "(PASS|PASSWD|PASSWORD|PWD|AUTH)$",
    "user": "USER(NAME)?$",
    "database": "(DB|DATABASE)(_*NAME)?$",
}
_LAST_WORD = re.compile(
    "_*(HOST(NAME)?|ADDR(ESS)?|SERVER|UR[LI]|DSN|USER(NAME)?|PASS(WD|WORD)?|PWD|AUTH"
    "|(DB)?NAME|DATABASE|DB)$"
)
_SERVER_COMMAND = re.compile(
    r"^-|^\S+\.conf\b|\b(mysqld|(redis|valkey|rabbitmq)-server|docker-entrypoint\.sh)\b"
    r"|(^|-c |exec |&& |; )postgres( |$)"
)
_URL = re.compile(
    r"(?<![-+:\w])(?P<scheme>[a-z][-+:\w]*)://(?P<login>[^/\s]*@)?(?P<host>[-.\w]+)(?::[\0\w]+)?"
    r"""(?P<path>/[^?\s"';]*)?(?P<query>\?[^\s"']*)?"""
)
_SETTING = re.compile(
    r"(?i)\b(host|server|user(?:name| id)?|uid|password|pwd|dbname|database)=([^;&\s]*)"
)
_PARTS = {
    "server": "host",
    "uid": "user",
    "username": "user",
    "user id": "user",
    "pwd": "password",
    "dbname": "database",
}


@dataclass
class ComposeStore:
    """A database, cache or broker service, with the credentials and database it had in Compose."""

    draft: Draft
    name: str
    family: str
    hosts: set[str]
    users: set[str]
    passwords: set[str]
    database: str
    _databases: dict[str, str] = field(default_factory=dict)

    def connection(self, database: str | None = None) -> str:
        """Return the instance that provides a connection to the database, adding it if needed."""
        wanted = database or self.database
        if self.family not in _WITH_DATABASES or wanted in _BUILT_IN_DATABASES:
            return self.name
        if wanted not in self._databases:
            name = self.draft.fresh_name(re.sub("\0", "", wanted), "database")
            # If the name comes from an unset variable, leave it to the unit's default.
            own_name = None if name == wanted or "\0" in wanted else wanted
            self.draft.instances[name] = {
                "unit": f"{self.family}.database",
                "inputs": {"server": self.name},
                "args": non_empty({"name": own_name}),
            }
            self._databases[wanted] = name
        return self._databases[wanted]

    def sources(self, environment: dict[str, str]) -> dict[str, Args]:
        """Return a connection reference for each client variable that refers to this server."""
        sources: dict[str, Args] = {}
        # Keyed by the stem of the variable with the server's address: `DB` for `DB_HOST`.
        connections: dict[str, str] = {}
        for name, value in environment.items():
            if source := self._address(name, value, environment):
                sources[name] = source
                connections.setdefault(_stem(name), source["connection"])
        for name, value in environment.items():
            part = self._part(name)
            if not connections or not part or name in sources:
                continue
            if _stem(name) in connections:
                sources[name] = {"connection": connections[_stem(name)], "value": part}
            elif self._is_named_after_store(name) and value in self._values_of(part):
                sources[name] = {"connection": next(iter(connections.values())), "value": part}
        # A variable may name a different database than the URL does. Keep its value then.
        return {
            name: source
            for name, source in sources.items()
            if source.get("value") != "database"
            or self._databases.get(environment[name]) == source["connection"]
        }

    def _address(self, name: str, value: str, environment: dict[str, str]) -> Args | None:
        host, colon, port = value.partition(":")
        if host in self.hosts and (port.isdecimal() or (not colon and HOST_WORDS.search(name))):
            related = (other for other in environment if _stem(other) == _stem(name))
            database = next(
                (environment[other] for other in related if self._part(other) == "database"), ""
            )
            form = "{host}:{port}" if colon else "host"
            return {"connection": self.connection(database), "value": form}
        if (url := _URL.fullmatch(value)) and url["host"] in self.hosts:
            return self._url(url)
        settings = {_part_of(key): text for key, text in _SETTING.findall(value)}
        if settings.get("host") in self.hosts:
            return {
                "connection": self.connection(settings.get("database")),
                "value": _as_template(value),
            }
        return None

    def _url(self, url: re.Match[str]) -> Args:
        path = url["path"] or ""
        has_databases = self.family in _WITH_DATABASES
        connection = self.connection(unquote(path[1:]) if has_databases else None)
        if has_databases or self.family == "rabbitmq":
            path = "/{database}"
        # A JDBC URL cannot have credentials before the host.
        credentials = "" if url["scheme"].startswith("jdbc:") else "{user}:{password}@"
        query = _as_template(url["query"] or "")
        template = f"{url['scheme']}://{credentials}{{host}}:{{port}}{path}{query}"
        default_form = f"{_SCHEMES[self.family]}://{{user}}:{{password}}@{{host}}:{{port}}"
        is_default = template in (f"{default_form}/{{database}}", f"{default_form}/0", default_form)
        return {"connection": connection} | ({} if is_default else {"value": template})

    def _part(self, name: str) -> str | None:
        """Return "user", "password" or "database" if the variable's name suggests one, or None."""
        matches = (part for part, ending in _ENDINGS.items() if re.search(ending, name.upper()))
        part = next(matches, None)
        return None if part == "database" and self.family not in _WITH_DATABASES else part

    def _is_named_after_store(self, name: str) -> bool:
        words = {*_WORDS[self.family], *(host.upper() for host in self.hosts)}
        return not words.isdisjoint(_stem(name).split("_"))

    def _values_of(self, part: str) -> set[str]:
        return {"password": self.passwords, "user": self.users, "database": {self.database}}[part]


class Variables:
    """The environment variables of one workload.

    Secrets found in the workload's commands are moved into additional variables.
    """

    def __init__(
        self, project: ComposeProject, stores: Collection[ComposeStore], written: dict[str, str]
    ) -> None:
        self._project = project
        self._stores = stores
        self._secret_names: set[str] = set()
        self._texts = dict(written)

    def command(self, words: list[str]) -> list[str]:
        """Return a command with its secrets and server URLs replaced by `$(NAME)` references."""
        lifted: set[str] = set()

        def lift_url(url: re.Match[str]) -> str:
            store = next(
                (candidate for candidate in self._stores if url["host"] in candidate.hosts), None
            )
            if store is None and not contains_credentials(url[0]):
                return url[0]
            name = self._add(f"{store.name if store else 'secret'}_URL".upper(), url[0])
            lifted.add(name)
            return unset(name)

        def lift_secret(_: str, value: str) -> str:
            name = self._add("COMMAND_SECRET", value)
            self._secret_names.add(name)
            lifted.add(name)
            return unset(name)

        def refer(found: re.Match[str]) -> str:
            if found[1] in lifted:
                return f"$({found[1]})"
            if self._project.uses_secret_variable(found[0]):
                return f"$({self._add(found[1], found[0])})"
            return found[0]

        words = with_secrets_replaced([_URL.sub(lift_url, word) for word in words], lift_secret)
        return [UNSET.sub(refer, escape_dollars(word)) for word in words]

    def probe_command(self, command: list[str]) -> list[str]:
        """Return a probe's command, moved into a secret variable if it contains a secret.

        Kubernetes does not expand secret variables in a probe, so a shell evaluates the variable.
        """
        if not self._is_secret(" ".join(command)):
            return command
        name = self._add("HEALTH_CHECK", shlex.join(map(self._project.revealed, command)))
        self._secret_names.add(name)
        return ["sh", "-c", f'eval "${name}"']

    def env(self, draft: Draft, workload: str, rename_hosts: Callable[[str, str], str]) -> Args:
        """Return the workload's `env` arg, and add its secret values to the draft."""
        revealed = {
            name: rename_hosts(self._project.revealed(text), name)
            for name, text in self._texts.items()
        }
        sources: Args = {}
        for store in self._stores:
            own = store.sources(revealed)
            forms = " ".join(source.get("value", "url") for source in own.values())
            if own and not re.search("password|url", forms):
                draft.notes.append(
                    f"{workload}: {store.name} requires a password, but no variable provides it. "
                    f"Add a variable with {{connection: {store.connection()}, value: password}}"
                )
            sources = own | sources
        return {
            name: sources.get(name) or self._plain_or_secret(draft, workload, name, value)
            for name, value in revealed.items()
        }

    def _is_secret(self, text: str) -> bool:
        return self._project.uses_secret_variable(text) or contains_credentials(text)

    def _add(self, wanted: str, text: str) -> str:
        stem = wanted.replace("-", "_")
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        name = next(candidate for candidate in names if self._texts.get(candidate, text) == text)
        self._texts[name] = text
        return name

    def _plain_or_secret(self, draft: Draft, workload: str, name: str, value: str) -> Any:
        is_secret = name in self._secret_names or self._is_secret(self._texts[name])
        if not (is_secret or looks_secret(name, value)):
            return escape_dollars(value)
        stored = re.sub(r"[^-.\w]", "-", f"{workload}.{name}", flags=re.ASCII)[:128]
        if UNSET.search(value):
            draft.notes.append(
                f"{workload}: {name} has no value yet. Run `stackwire secret set {stored}`"
            )
        else:
            draft.secrets[stored] = Secret(value)
        return {"secret": stored}


def add_store(
    draft: Draft, service: str, image: str, hosts: set[str], settings: dict[str, str]
) -> ComposeStore | None:
    """Add a built-in server instance for a Compose service, or return None for an unknown image."""
    repository, _, tag = image.partition("@")[0].partition(":")
    repository = repository.removeprefix("docker.io/").removeprefix("library/")
    if not (family := _FAMILIES.get(repository)):
        return None
    name = instance_name(service)
    version = _version(repository, tag)
    draft.instances[name] = {
        "unit": f"{family}.server",
        "inputs": {"cluster": "cluster"},
        "args": non_empty({"version": version}),
    }
    change = "" if version else f", in the unit's default version instead of {image}"
    draft.notes.append(
        f"{service}: became a {family}.server{change}. It starts empty, with new users and "
        "passwords, so restore your data into it"
    )
    users = {value for key, value in settings.items() if key.endswith("_USER")}
    users |= {"postgres", "root", "guest", "default"}
    passwords = {value for key, value in settings.items() if "PASS" in key} | {"guest"}
    database = (
        settings.get("POSTGRES_DB")
        or settings.get("POSTGRES_USER")
        or settings.get("MYSQL_DATABASE")
    )
    return ComposeStore(draft, name, family, hosts, users, passwords, database or "")


def is_client_command(command: list[str]) -> bool:
    """Return whether a command for a server's image runs something else, such as `pg_dump`."""
    return bool(command) and not _SERVER_COMMAND.search(" ".join(command))


def _version(repository: str, tag: str) -> str | None:
    """Return the version in an image tag, or None if the built-in unit does not support it."""
    if (
        not (found := re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", tag))
        or repository not in _OLDEST_VERSIONS
    ):
        return None
    numbers = tuple(map(int, found[0].split(".")))
    # A tag with fewer numbers means the newest version of that series.
    return found[0] if numbers >= _OLDEST_VERSIONS[repository][: len(numbers)] else None


def _stem(variable: str) -> str:
    return _LAST_WORD.sub("", variable.upper())


def _part_of(key: str) -> str:
    return _PARTS.get(key.lower(), key.lower())


def _as_template(text: str) -> str:
    """Turn a string such as `host=db password=x` into `host={host} password={password}`."""
    return _SETTING.sub(lambda found: f"{found[1]}={{{_part_of(found[1])}}}", text)
