"""The program of `mysql.database`: creates, drops, restores and moves a database."""

import json
import re
import shlex
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Self

import pymysql

from stackwire import Content, Context, Secret, StackwireError
from stackwire.stores import MysqlDatabase, MysqlDatabaseUnit, StoreServer
from stackwire_units.kit import ServerPod, Shell, export_statements, offer_access, performed
from stackwire_units.stores import (
    DatabaseLoader,
    TenantClaim,
    TenantMarker,
    open_tunnel,
    password_for,
)
from stackwire_units.stores.connections import ca_file, ca_file_in_pod, remedy_for
from stackwire_units.stores.mysql.server import MYSQL, client_options

_SECONDS_TO_CONNECT = 15
_ACCOUNT = "%s@'%%'"
_IS_READ_ONLY = """SELECT 1 FROM DUAL WHERE %s IN (SELECT NULL /*!80022 UNION
SELECT schema_name FROM information_schema.schemata_extensions WHERE options = 'READ ONLY=1' */)"""
CLIENT_FLAGS = (
    '--no-defaults --host="$HOST" --port="$PORT" --user="$LOGIN" --ssl-mode="$SSL_MODE" '
    '${SSL_CA:+"--ssl-ca=$SSL_CA"} --default-character-set=utf8mb4 --protocol=tcp'
)
DUMP = f"""checked mysqldump {CLIENT_FLAGS} --single-transaction --routines --events --hex-blob \\
  --max-allowed-packet=1G --no-tablespaces --set-gtid-purged=OFF -- "$DATABASE" | gzip -1
"""
# The database's user loads the dump, and so becomes the definer of every object in it.
_STRIP_DEFINERS = r"""LC_ALL=C sed -E -e '/^ALTER DATABASE .* CHARACTER SET .* ;+$/d' \
  -e '/^(\/\*!|CREATE DEFINER)/s/DEFINER=`([^`]|``)*`@`[^`]*`//'"""
_DEFINITIONS_TABLE = "stackwire-definitions"
# Lists routines, views, events and triggers in creation order. A view may still need a later view.
_LIST_STORED_OBJECTS = """SELECT kind, name FROM (
  SELECT routine_schema AS db, routine_type AS kind, routine_name AS name, 0 AS position
    FROM information_schema.routines
  UNION ALL SELECT table_schema, 'VIEW', table_name, 1 FROM information_schema.views
  UNION ALL SELECT event_schema, 'EVENT', event_name, 2 FROM information_schema.events
  UNION ALL SELECT trigger_schema, 'TRIGGER', trigger_name, 2 + action_order
    FROM information_schema.triggers
) AS code WHERE BINARY db = %s ORDER BY position"""
_LIST_TABLES = """SELECT table_name FROM information_schema.tables
WHERE table_schema = %s AND table_type = 'BASE TABLE'"""
_LIST_DATABASES = """SELECT coalesce(json_objectagg(schema_name, attribute->>'$.stackwire'), '{}')
FROM information_schema.schemata LEFT JOIN information_schema.user_attributes
  ON BINARY user = BINARY schema_name AND host = '%'
WHERE schema_name NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')"""


def program(ctx: Context[MysqlDatabaseUnit]) -> MysqlDatabaseUnit.Outputs:
    server = ctx.inputs.server
    claim = MysqlClaim.of(ctx, "Database", password=Secret(""))
    password = password_for(ctx, recover=lambda: claim.recovered_password(ctx))
    declared = {"password": password}
    claim = claim.model_copy(update={"password": password, "declared": declared})
    ctx.claim(claim)

    if claim.has_running_server and not ctx.is_offline:
        performed(ctx, claim.provide)
    if pods := server.access.pods:
        # The terminal logs in as the database's user, who could not back up objects that the
        # administrator defines.
        home = f"/dev/shm/{ctx.id}"
        offer_access(
            ctx,
            pods,
            client=["mysql", f"--database={claim.name}"],
            variables={"MYSQL_HOME": home},
            secret_file=(f"{home}/my.cnf", Secret("\n".join(client_options(claim.name, password)))),
        )
    ctx.status("database", claim.name)
    fields = MYSQL.tenant_fields(server, claim.name, claim.name, password)
    return MysqlDatabaseUnit.Outputs(connection=MysqlDatabase(**claim.entity_fields(ctx), **fields))


def databases_on(server: ServerPod) -> Iterator[Content]:
    """Yield the databases of a server that runs in the cluster."""
    for name, text in json.loads(server.run("mysql", "-NBre", _LIST_DATABASES)).items():
        yield TenantMarker.parse(text or "").content(MYSQL.kind, server.server_id, "Database", name)


@dataclass
class MysqlAdmin:
    """An administrator's session on a MySQL server, for managing one database and its user."""

    server: StoreServer
    address: tuple[str, int]
    ca_file: str | None
    name: str
    password: Secret
    """The password of the database's user."""

    def __post_init__(self) -> None:
        self.session = self.connect()

    def close(self) -> None:
        self.session.close()

    def connect(self, password: str | None = None) -> "pymysql.Connection[Any]":
        """Open a new session as the administrator or, given a password, as the database's user."""
        server = self.server
        assert isinstance(server.password, Secret)
        tls_context = ssl.create_default_context(cafile=self.ca_file) if server.access.tls else None
        if tls_context and not self.ca_file:
            tls_context.check_hostname = False
            tls_context.verify_mode = ssl.CERT_NONE
        session = pymysql.connect(
            host=server.host,  # TLS verifies the server's real name, even through a tunnel.
            user=self.name if password else str(server.user),
            password=(password or server.password.reveal()).encode(),
            database=self.name if password else None,
            ssl=tls_context,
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

    def run(self, statement: str, *parameters: object) -> list[Any]:
        """Run a statement, and return its rows."""
        with self.session.cursor() as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall())

    def helper_name(self, purpose: str) -> str:
        """Return the name of a temporary database that Stackwire creates for this database."""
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
        self.run(f"CREATE DATABASE IF NOT EXISTS {_quoted(self.name)}")
        self.grant_all(self.name)

    def grant_all(self, database: str) -> None:
        # Without partial revokes, `_` and `%` in a grant are wildcards that match other databases.
        is_literal = self.run("SELECT 1 FROM DUAL WHERE @@partial_revokes")
        pattern = database if is_literal else re.sub(r"[_%\\]", r"\\\g<0>", database)
        self.run(f"GRANT ALL ON {_quoted(pattern)}.* TO {_ACCOUNT}", self.name)

    def set_mark(self, mark: str) -> None:
        self.run(f"ALTER USER {_ACCOUNT} ATTRIBUTE %s", self.name, json.dumps({"stackwire": mark}))

    def stop_writes(self) -> None:
        self.run(f"/*!80022 ALTER DATABASE {_quoted(self.name)} READ ONLY = 1 */")

    def allow_writes(self) -> None:
        # ALTER DATABASE waits for every open transaction, so run it only when needed.
        if self.run(_IS_READ_ONLY, self.name):
            self.run(f"ALTER DATABASE {_quoted(self.name)} READ ONLY = 0")

    def drop_copies(self) -> None:
        for purpose in ("copy", "old"):
            self.run(f"DROP DATABASE IF EXISTS {_quoted(self.helper_name(purpose))}")

    def drop(self) -> None:
        self.drop_copies()
        self.allow_writes()
        self.run(f"DROP DATABASE IF EXISTS {_quoted(self.name)}")
        self.run(f"DROP USER {_ACCOUNT}", self.name)

    def drift(self) -> dict[str, str]:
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


@dataclass
class MysqlLoader(DatabaseLoader):
    """Loads a dump into a second database, then swaps the two databases' tables in one statement.

    MySQL cannot rename a database, or move a view, a routine, an event or a table with triggers. So
    the definitions of those objects are saved in a table of the copy, which moves with the other
    tables. That table's location shows how far an interrupted switch got.
    """

    admin: MysqlAdmin
    shell: Shell

    def __post_init__(self) -> None:
        self._original = self.admin
        """The admin session of the database whose character set the copy gets."""

    def size(self) -> int:
        query = "SELECT sum(data_length + index_length) FROM information_schema.tables "
        return int(self.admin.run(query + "WHERE table_schema = %s", self.admin.name)[0][0] or 0)

    def load_from(self, source: Self) -> None:
        self._original = source.admin
        server = source.admin.server
        dump = source._login(server.user, server.password, source.admin.name) + DUMP
        self.load(f"eval {shlex.quote(dump)}")
        options = self._character_set()
        self.admin.run(
            f"ALTER DATABASE {_quoted(self.admin.name)} CHARACTER SET %s COLLATE %s", *options
        )

    def stop_writes(self) -> None:
        self.admin.stop_writes()

    def load(self, dump: str) -> None:
        admin = self.admin
        character_set = self._character_set()
        admin.run(
            f"CREATE DATABASE {_quoted(self._copy)} CHARACTER SET %s COLLATE %s", *character_set
        )
        admin.grant_all(self._copy)
        login = self._login(admin.name, admin.password, self._copy)
        options = '--max-allowed-packet=1G --binary-mode --comments --database="$DATABASE"'
        mysql = f"mysql {CLIENT_FLAGS} {options}"
        script = f"checked {dump} | checked gzip -d | {_STRIP_DEFINERS} | {{\n{login}{mysql}\n}}"
        self.shell.run("loading the dump", script)

    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        database = self._copy if of_copy else self.admin.name
        counts = {}
        for table in self._tables(database):
            query = f"SELECT count(*) FROM {_quoted(database)}.{_quoted(table)}"
            [[counts[table]]] = self.admin.run(query)
        return counts

    def switch(self) -> None:
        definitions = json.dumps(list(self._definitions()))
        table = f"{_quoted(self._copy)}.{_quoted(_DEFINITIONS_TABLE)}"
        columns = "(id INT PRIMARY KEY, code LONGTEXT)"
        self.admin.run(f"CREATE TABLE {table} {columns} SELECT 1 AS id, %s AS code", definitions)
        self._finish_switch()

    def clean_up(self) -> None:
        self._finish_switch()
        self.admin.drop_copies()
        self.admin.allow_writes()

    @property
    def _copy(self) -> str:
        return self.admin.helper_name("copy")

    def _login(self, user: object, password: object, database: str) -> str:
        server = self.admin.server
        host, port = self.admin.address if self.shell.is_local else (server.host, server.port)
        login = {"HOST": host, "PORT": port, "LOGIN": user, "MYSQL_PWD": password}
        ca_path = self.admin.ca_file if self.shell.is_local else ca_file_in_pod(server)
        # Through a tunnel, MySQL's clients cannot verify the server's host name. The
        # administrator's session has already verified it.
        tls = tls_variables(server.access.tls, ca_path, checks_name=host == server.host)
        return export_statements({**login, "DATABASE": database, **tls})

    def _character_set(self) -> tuple[str, str]:
        [[name, collation]] = self._original.run(
            "SELECT default_character_set_name, default_collation_name "
            "FROM information_schema.schemata WHERE schema_name = %s",
            self._original.name,
        )
        return name, collation

    def _tables(self, database: str) -> list[str]:
        return [name for (name,) in self.admin.run(_LIST_TABLES, database)]

    def _definitions(self) -> Iterator[dict[str, str]]:
        """Yield the CREATE statement and session settings of each view, routine, event and
        trigger.
        """
        self.admin.session.select_db(self._copy)  # So that views omit the database name.
        for kind, name in self.admin.run(_LIST_STORED_OBJECTS, self._copy):
            with self.admin.session.cursor(pymysql.cursors.DictCursor) as cursor:
                cursor.execute(f"SHOW CREATE {kind} {_quoted(name)}", ())
                [row] = cursor.fetchall()
            statement = row.get(f"Create {kind.title()}") or row["SQL Original Statement"]
            yield {
                "statement": statement,
                "sql_mode": row.get("sql_mode", ""),
                "time_zone": row.get("time_zone", "SYSTEM"),
                "collation_connection": row["collation_connection"],
            }

    def _finish_switch(self) -> None:
        admin = self.admin
        live = admin.name
        if _DEFINITIONS_TABLE in self._tables(self._copy):
            old = admin.helper_name("old")
            admin.run(f"CREATE DATABASE IF NOT EXISTS {_quoted(old)}")
            admin.allow_writes()
            self._drop_stored_objects(self._copy)
            self._drop_stored_objects(live)
            renames = (
                f"{_quoted(source)}.{_quoted(table)} TO {_quoted(target)}.{_quoted(table)}"
                for source, target in ((live, old), (self._copy, live))
                for table in self._tables(source)
            )
            admin.run(f"RENAME TABLE {', '.join(renames)}")
        if _DEFINITIONS_TABLE in self._tables(live):
            table = f"{_quoted(live)}.{_quoted(_DEFINITIONS_TABLE)}"
            [[definitions]] = admin.run(f"SELECT code FROM {table}")
            self._drop_stored_objects(live)
            with admin.connect(admin.password.reveal()) as session:
                _create_all(session, json.loads(definitions))
            admin.run(f"DROP TABLE {table}")

    def _drop_stored_objects(self, database: str) -> None:
        for kind, name in self.admin.run(_LIST_STORED_OBJECTS, database):
            self.admin.run(f"DROP {kind} IF EXISTS {_quoted(database)}.{_quoted(name)}")


class MysqlClaim(TenantClaim, type="mysql.database"):
    """The claim on a MySQL database and its user. A user attribute holds the ownership marker."""

    password: Secret
    move_tools = ("mysqldump",)

    @contextmanager
    def admin(self) -> Iterator[MysqlAdmin]:
        server = self.server
        try:
            with (
                open_tunnel(server) as address,
                ca_file(server) as ca_path,
                closing(MysqlAdmin(server, address, ca_path, self.name, self.password)) as admin,
            ):
                yield admin
        except pymysql.MySQLError as error:
            raise StackwireError(
                f"{self.label} on {server.host}:{server.port}: {error.args[-1]}",
                remedy_for(str(error)),
            ) from None

    def provide(self) -> None:
        with self.admin() as admin:
            admin.provide(str(self.mark))

    @contextmanager
    def loader(self, shell: Shell) -> Iterator[MysqlLoader]:
        with self.admin() as admin:
            yield MysqlLoader(admin, shell)


def tls_variables(
    tls: bool | None, ca_file: str | None, *, checks_name: bool = True
) -> dict[str, str]:
    """Return the environment variables that give `CLIENT_FLAGS` its TLS settings."""
    if ca_file:
        return {"SSL_MODE": "VERIFY_IDENTITY" if checks_name else "VERIFY_CA", "SSL_CA": ca_file}
    return {"SSL_MODE": "REQUIRED" if tls else "PREFERRED", "SSL_CA": ""}


def _quoted(name: str) -> str:
    """Quote an SQL identifier, escaping `%` because the statement goes through parameter
    binding.
    """
    return "`" + name.replace("`", "``").replace("%", "%%") + "`"


def _create_all(session: "pymysql.Connection[Any]", waiting: list[dict[str, str]]) -> None:
    """Run the CREATE statements. Retry a view that fails because it needs a later view."""
    failures = 0
    while waiting:
        definition = waiting.pop(0)
        settings = ", ".join(f"{name} = %({name})s" for name in definition if name != "statement")
        with session.cursor() as cursor:
            cursor.execute(f"SET {settings}", definition)
            try:
                cursor.execute(definition["statement"])
                failures = 0
            except pymysql.ProgrammingError:
                failures += 1
                if failures > len(waiting):
                    raise
                waiting.append(definition)
