"""Replaces a PostgreSQL or MySQL service with the built-in units, where that changes nothing else.

The units generate their own passwords, and take no settings from Compose. A service is therefore
replaced only if it has no settings, and every use of its host and passwords is in a variable that
can refer to a connection.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from stackwire_importers.compose.containers import repository_and_tag
from stackwire_importers.compose.hosts import Hosts, service_name
from stackwire_importers.compose.project import Service
from stackwire_importers.draft import HOST_WORDS, Args, Draft, non_empty

_KEYS = {"image", "environment", "volumes", "healthcheck", "restart", "networks", "container_name"}
_URL = re.compile(
    r"(?P<scheme>[a-z][-+:\w]*)://(?:(?P<user>[^:@/]*):(?P<password>[^@/]*)@)?"
    r"(?P<host>[-\w]+)(?::[0-9]+)?(?P<rest>/[^{}]*)?"
)
_ABOUT_A_DATABASE = re.compile("DB|DATABASE|DATASOURCE|SQL|PG|POSTGRES")


@dataclass(frozen=True)
class _Family:
    oldest: tuple[int, ...]
    data_folder: str
    user: str
    password: str
    database: str
    other_variables: tuple[str, ...] = ()
    administrator: str = ""
    """The default user, if the service's user is the administrator."""


_FAMILIES = {
    "postgres": _Family(
        (15,),
        "/var/lib/postgresql",
        *("POSTGRES_USER", "POSTGRES_PASSWORD", "POSTGRES_DB"),
        administrator="postgres",
    ),
    "mysql": _Family(
        (8, 0),
        "/var/lib/mysql",
        *("MYSQL_USER", "MYSQL_PASSWORD", "MYSQL_DATABASE"),
        other_variables=("MYSQL_ROOT_PASSWORD", "MYSQL_RANDOM_ROOT_PASSWORD"),
    ),
}


@dataclass(frozen=True)
class Replacement:
    connection: str
    """The instance whose connection the clients use."""
    last: str
    """The instance that the clients must wait for."""
    forms: dict[str, dict[str, str]]
    """For each client, the part of the connection that each of its variables gets."""

    def sources(self, client: str) -> Args:
        forms = self.forms.get(client, {})
        return {name: {"connection": self.connection, "value": forms[name]} for name in forms}


def replace_database(
    draft: Draft, name: str, hosts: Hosts, texts_of: Callable[[str], Iterable[tuple[str, str]]]
) -> Replacement | None:
    """Add the instances that replace a service, or return None if it must stay a workload.

    `texts_of` returns a service's variables, commands and files, each with its variable's name.
    """
    service = hosts.services[name]
    repository, tag = repository_and_tag(service.get("image", ""))
    version = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,3})*)(-alpine.*)?", tag)
    if not (version and (family := _FAMILIES.get(repository))):
        return None
    env = {variable: text for variable, text in texts_of(name) if variable}
    user = env.get(family.user) or family.administrator
    database = env.get(family.database) or (user if family.administrator else "")
    is_supported = tuple(map(int, f"{version[1]}.99".split("."))) >= family.oldest
    if not (
        is_supported and user and env.get(family.password) and re.fullmatch(r"[-\w]+", database)
    ):
        return None
    if _has_settings(service, env, family) or _shares_volumes(name, hosts.services):
        return None

    own = {host for host, owner in hosts.owners.items() if owner == name}
    passwords = [
        value for variable, value in env.items() if re.search("(ROOT_)?PASSWORD$", variable)
    ]
    forms: dict[str, dict[str, str]] = {}
    for client in hosts.services.keys() - {name}:
        texts = list(texts_of(client))
        found = _forms(texts, own, user, env[family.password])
        # A service that is built from source may have the login in its code.
        other = hosts.services[client]
        is_client = found or name in other.get("depends_on", ()) or "build" in other
        used = " ".join(found.values())
        has_other_use = any(
            any(password in text for password in passwords)
            or any(mention.host in own for mention in hosts.mentions(text, variable))
            for variable, text in texts
            if variable not in found
        )
        if has_other_use or (
            is_client and not all(part in used for part in ("host", "user", "password"))
        ):
            return None
        forms |= {client: found} if found else {}
    if not forms:
        return None

    server = last = service_name(name)
    draft.instances[server] = {
        "unit": f"{repository}.server",
        "inputs": {"cluster": "cluster"},
        "args": {"version": version[1]},
    }
    if database != family.administrator:
        last = draft.fresh_name(database, "database")
        draft.instances[last] = {
            "unit": f"{repository}.database",
            "inputs": {"server": server},
            "args": non_empty({"name": None if last == database else database}),
        }
    draft.notes.append(
        f"{name}: became a {repository}.server, and its clients get a new user and password. The "
        "server starts empty, so restore your data into it"
    )
    return Replacement(server if family.administrator else last, last, forms)


def _has_settings(service: Service, env: dict[str, str], family: _Family) -> bool:
    known = {family.user, family.password, family.database, *family.other_variables}
    return bool(
        {key for key, value in service.items() if value is not None} - _KEYS
        or env.keys() - known
        or any(
            mount["type"] != "volume" or not mount["target"].startswith(family.data_folder)
            for mount in service.get("volumes", ())
        )
    )


def _shares_volumes(name: str, services: dict[str, Service]) -> bool:
    def sources(service: Service) -> set[str]:
        return {mount["source"] for mount in service.get("volumes", ()) if "source" in mount}

    return any(
        sources(services[name]) & sources(other)
        or any(source.partition(":")[0] == name for source in other.get("volumes_from", ()))
        or other.get("network_mode") == f"service:{name}"
        for other_name, other in services.items()
        if other_name != name
    )


def _forms(
    texts: Iterable[tuple[str, str]], hosts: set[str], user: str, password: str
) -> dict[str, str]:
    """Return the part of a connection, or the template, that can replace each variable."""
    forms = {}
    for variable, text in texts:
        host, colon, port = text.partition(":")
        url = _URL.fullmatch(text)
        if host in hosts and (port.isdecimal() or (not colon and HOST_WORDS.search(variable))):
            forms[variable] = "{host}:{port}" if colon else "host"
        elif url and url["host"] in hosts and "password=" not in text:
            login = url["user"] and (unquote(url["user"]), unquote(url["password"]))
            if login in (None, (user, password)):
                credentials = "{user}:{password}@" if login else ""
                forms[variable] = (
                    f"{url['scheme']}://{credentials}{{host}}:{{port}}{url['rest'] or ''}"
                )
        elif _ABOUT_A_DATABASE.search(variable.upper()):
            if text == user and re.search("(?i)USER(_?NAME)?$", variable):
                forms[variable] = "user"
            elif text == password and re.search("(?i)(PASS|PASSWD|PASSWORD|PWD)$", variable):
                forms[variable] = "password"
    forms.pop("", None)
    return forms
