"""The administrator's session about one database."""

import json
import re
import socket
import ssl
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import pymysql

from stackwire import Secret
from stackwire.stores import StoreServer

_SECONDS_TO_CONNECT = 15
_ACCOUNT = "%s@'%%'"
_IS_READ_ONLY = """SELECT 1 FROM DUAL WHERE %s IN (SELECT NULL /*!80022 UNION
SELECT schema_name FROM information_schema.schemata_extensions WHERE options = 'READ ONLY=1' */)"""


def quoted(name: str) -> str:
    """Return a name as an identifier, for a statement that has `%s` parameters or none."""
    return "`" + name.replace("`", "``").replace("%", "%%") + "`"


@dataclass
class MysqlAdmin:
    server: StoreServer
    address: tuple[str, int]
    ca_file: str | None
    name: str
    password: Secret
    """Of the database's own user."""

    def __post_init__(self) -> None:
        self.session = self.connect()

    def close(self) -> None:
        self.session.close()

    def connect(self, password: str | None = None) -> "pymysql.Connection[Any]":
        """Open another session: the administrator's, or with a password the database's user's."""
        server = self.server
        assert isinstance(server.password, Secret)
        encrypted = ssl.create_default_context(cafile=self.ca_file) if server.access.tls else None
        if encrypted and not self.ca_file:
            encrypted.check_hostname = False
            encrypted.verify_mode = ssl.CERT_NONE
        session = pymysql.connect(
            host=server.host,  # Through a tunnel, TLS is still for the server's own name.
            user=self.name if password else str(server.user),
            password=(password or server.password.reveal()).encode(),
            database=self.name if password else None,
            ssl=encrypted,
            ssl_disabled=server.access.tls is False,
            autocommit=True,
            defer_connect=True,
        )
        try:
            connection = socket.create_connection(self.address, _SECONDS_TO_CONNECT)
        except OSError as error:
            raise pymysql.OperationalError(str(error)) from None
        connection.settimeout(None)
        session.connect(connection)
        return session

    def run(self, statement: str, *texts: object) -> list[Any]:
        """Run a statement, and return its rows."""
        with self.session.cursor() as cursor:
            cursor.execute(statement, texts)
            return list(cursor.fetchall())

    def own_name(self, purpose: str) -> str:
        """Return the name of a database that Stackwire makes beside this database."""
        return f"stackwire-{purpose}-{sha256(self.name.encode()).hexdigest()[:12]}"

    def mark(self) -> str | None:
        query = "SELECT attribute FROM information_schema.user_attributes "
        for (attribute,) in self.run(query + "WHERE user = %s AND host = '%%'", self.name):
            return str(json.loads(attribute or "{}").get("stackwire", ""))
        return "" if self.has_data() else None

    def provide(self, mark: str) -> None:
        login = self.name, self.password.reveal(), json.dumps({"stackwire": mark})
        self.run(f"CREATE USER IF NOT EXISTS {_ACCOUNT} IDENTIFIED BY %s ATTRIBUTE %s", *login)
        self.run(f"ALTER USER {_ACCOUNT} IDENTIFIED BY %s ACCOUNT UNLOCK ATTRIBUTE %s", *login)
        self.allow_writes()
        self.run(f"CREATE DATABASE IF NOT EXISTS {quoted(self.name)}")
        self.grant_all(self.name)

    def grant_all(self, database: str) -> None:
        # Without partial revokes, `_` and `%` in a grant stand for other databases too.
        is_literal = self.run("SELECT 1 FROM DUAL WHERE @@partial_revokes")
        pattern = database if is_literal else re.sub(r"[_%\\]", r"\\\g<0>", database)
        self.run(f"GRANT ALL ON {quoted(pattern)}.* TO {_ACCOUNT}", self.name)

    def set_mark(self, mark: str) -> None:
        self.run(f"ALTER USER {_ACCOUNT} ATTRIBUTE %s", self.name, json.dumps({"stackwire": mark}))

    def stop_writes(self) -> None:
        self.run(f"/*!80022 ALTER DATABASE {quoted(self.name)} READ ONLY = 1 */")

    def allow_writes(self) -> None:
        # The statement waits for every open transaction, so it runs only if it must.
        if self.run(_IS_READ_ONLY, self.name):
            self.run(f"ALTER DATABASE {quoted(self.name)} READ ONLY = 0")

    def drop_copies(self) -> None:
        for purpose in ("copy", "old"):
            self.run(f"DROP DATABASE IF EXISTS {quoted(self.own_name(purpose))}")

    def drop(self) -> None:
        self.drop_copies()
        self.allow_writes()
        self.run(f"DROP DATABASE IF EXISTS {quoted(self.name)}")
        self.run(f"DROP USER {_ACCOUNT}", self.name)

    def faults(self) -> dict[str, str]:
        if not self.has_data():
            return {"database": "gone"}
        return {} if self.user_with(self.password.reveal()) else {"login": "refused"}

    def user_with(self, password: str) -> str | None:
        try:
            self.connect(password).close()
        except pymysql.OperationalError:
            return None
        return self.name

    def has_data(self) -> bool:
        query = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
        return bool(self.run(query, self.name))
