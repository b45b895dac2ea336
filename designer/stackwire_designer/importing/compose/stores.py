"""The services that become the catalogue's servers, and the variables that become connections."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from stackwire_designer.importing.calls import HOST_WORDS
from stackwire_designer.importing.draft import Args, Draft, as_a_name, present

_FAMILIES = {
    "postgres": "postgres",
    "mysql": "mysql",
    "redis": "valkey",
    "valkey/valkey": "valkey",
    "rabbitmq": "rabbitmq",
}
_SCHEMES = {"postgres": "postgresql", "mysql": "mysql", "valkey": "redis", "rabbitmq": "amqp"}
_OLDEST = {"postgres": (15,), "mysql": (8, 0, 21), "rabbitmq": (3, 13), "valkey/valkey": (7,)}
_OWN_DATABASES = ("postgres", "mysql", "")
_URL = re.compile(
    r"(?P<scheme>[a-z][-+:\w]*)://(?P<login>[^/\s]*@)?(?P<host>[-.\w]+)(?::[\0\w]+)?"
    r"(?P<path>/[^?\s]*)?(?P<query>\?\S*)?"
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
class ComposedStore:
    """A server, with the logins and the database that Compose gave it."""

    draft: Draft
    name: str
    family: str
    hosts: set[str]
    users: set[str]
    passwords: set[str]
    database: str
    _databases: dict[str, str] = field(default_factory=dict)

    def connection(self, database: str | None = None) -> str:
        """Return the instance whose connection leads to that database."""
        wanted = database or self.database
        if self.family not in ("postgres", "mysql") or wanted in _OWN_DATABASES:
            return self.name
        if wanted not in self._databases:
            name = self.draft.fresh_name(re.sub("\0", "", wanted), "database")
            # One that a variable names is known only to the connection.
            own_name = None if name == wanted or "\0" in wanted else wanted
            self.draft.instances[name] = {
                "unit": f"{self.family}.database",
                "inputs": {"server": self.name},
                "args": present({"name": own_name}),
            }
            self._databases[wanted] = name
        return self._databases[wanted]

    def sources(self, environment: dict[str, str]) -> dict[str, Args]:
        """Return a source for each of a caller's variables that tells of this server."""
        found = {name: self._whole(name, value) for name, value in environment.items()}
        sources = {name: source for name, source in found.items() if source}
        if not sources:
            return {}
        connection = next(iter(sources.values()))["connection"]
        for name, value in environment.items():
            if name not in sources and (part := self._part(name, value)):
                sources[name] = {"connection": connection, "value": part}
        return sources

    def _whole(self, name: str, value: str) -> Args | None:
        host, colon, port = value.partition(":")
        if host in self.hosts and (port.isdecimal() or (not colon and HOST_WORDS.search(name))):
            return {"connection": self.connection(), "value": "{host}:{port}" if colon else "host"}
        if (url := _URL.fullmatch(value)) and url["host"] in self.hosts:
            return self._url(url)
        settings = {_part_of(key): it for key, it in _SETTING.findall(value)}
        if settings.get("host") in self.hosts:
            return {"connection": self.connection(settings.get("database")), "value": _form(value)}
        return None

    def _url(self, url: re.Match[str]) -> Args:
        path = url["path"] or ""
        has_databases = self.family in ("postgres", "mysql")
        connection = self.connection(unquote(path[1:]) if has_databases else None)
        if has_databases or self.family == "rabbitmq":
            path = "/{database}"
        # JDBC takes no login before the host.
        login = "" if url["scheme"].startswith("jdbc:") else "{user}:{password}@"
        form = f"{url['scheme']}://{login}{{host}}:{{port}}{path}{_form(url['query'] or '')}"
        usual = f"{_SCHEMES[self.family]}://{{user}}:{{password}}@{{host}}:{{port}}"
        is_usual = form in (f"{usual}/{{database}}", f"{usual}/0", usual)
        return {"connection": connection} | ({} if is_usual else {"value": form})

    def _part(self, name: str, value: str) -> str | None:
        if value in self.passwords and re.search("PASS|PWD|AUTH", name.upper()):
            return "password"
        if value in self.users and "USER" in name.upper():
            return "user"
        is_its_database = value and value == self.database
        return "database" if is_its_database and re.search("DB|DATABASE", name.upper()) else None


def store_of(
    draft: Draft, service: str, image: str, hosts: set[str], settings: dict[str, str]
) -> ComposedStore | None:
    """Add the server that stands for a service, if its image is one that the catalogue knows."""
    repository, _, tag = image.partition("@")[0].partition(":")
    repository = repository.removeprefix("docker.io/").removeprefix("library/")
    if not (family := _FAMILIES.get(repository)):
        return None
    name = as_a_name(service)
    version = _version(repository, tag)
    draft.instances[name] = {
        "unit": f"{family}.server",
        "inputs": {"cluster": "cluster"},
        "args": present({"version": version}),
    }
    change = "" if version else f", in its usual version in place of {image}"
    draft.notes.append(
        f"{service}: is a {family}.server{change}. It starts empty, and its users and passwords "
        "are new: restore your data into it"
    )
    users = {it for key, it in settings.items() if key.endswith("_USER")} | {
        "postgres",
        "root",
        "guest",
        "default",
    }
    passwords = {it for key, it in settings.items() if "PASS" in key} | {"guest"}
    database = (
        settings.get("POSTGRES_DB")
        or settings.get("POSTGRES_USER")
        or settings.get("MYSQL_DATABASE")
    )
    return ComposedStore(draft, name, family, hosts, users, passwords, database or "")


def _version(repository: str, tag: str) -> str | None:
    """Return the version in a tag, if the unit can run that."""
    if not (found := re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", tag)) or repository not in _OLDEST:
        return None
    return found[0] if tuple(map(int, found[0].split("."))) >= _OLDEST[repository] else None


def _part_of(key: str) -> str:
    return _PARTS.get(key.lower(), key.lower())


def _form(text: str) -> str:
    """Return settings such as `host=db password=x` with the connection's parts in them."""
    return _SETTING.sub(lambda found: f"{found[1]}={{{_part_of(found[1])}}}", text)
