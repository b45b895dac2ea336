"""Loads a dump into a second database, and swaps the tables of the two in one statement.

MySQL cannot rename a database, nor move a view, a routine, an event or a table with triggers. So
their definitions wait in a table of the copy, which moves along with the other tables. Where that
table is tells how far a switch has come.
"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pymysql

from stackwire_units.kit import Shell, exported
from stackwire_units.stores import DatabaseLoader
from stackwire_units.stores.kit.tls import ca_file_in_pod
from stackwire_units.stores.mysql.admin import MysqlAdmin, quoted

LOGIN = (
    '--no-defaults --host="$HOST" --port="$PORT" --user="$LOGIN" --ssl-mode="$SSL_MODE" '
    '${SSL_CA:+"--ssl-ca=$SSL_CA"} --default-character-set=utf8mb4 --protocol=tcp'
)
DUMP = f"""checked mysqldump {LOGIN} --single-transaction --routines --events --hex-blob \\
  --max-allowed-packet=1G --no-tablespaces --set-gtid-purged=OFF -- "$DATABASE" | gzip -1
"""
# The database's own user loads the dump, and so becomes the definer of everything in it.
_AS_THE_USERS_OWN = r"""LC_ALL=C sed -E -e '/^ALTER DATABASE .* CHARACTER SET .* ;+$/d' \
  -e '/^(\/\*!|CREATE DEFINER)/s/DEFINER=`([^`]|``)*`@`[^`]*`//'"""
_DEFINITIONS = "stackwire-definitions"
# In an order in which they can be made, except that a view may need a later view.
_CODE = """SELECT kind, name FROM (
  SELECT routine_schema AS db, routine_type AS kind, routine_name AS name, 0 AS position
    FROM information_schema.routines
  UNION ALL SELECT table_schema, 'VIEW', table_name, 1 FROM information_schema.views
  UNION ALL SELECT event_schema, 'EVENT', event_name, 2 FROM information_schema.events
  UNION ALL SELECT trigger_schema, 'TRIGGER', trigger_name, 2 + action_order
    FROM information_schema.triggers
) AS code WHERE BINARY db = %s ORDER BY position"""
_TABLES = """SELECT table_name FROM information_schema.tables
WHERE table_schema = %s AND table_type = 'BASE TABLE'"""


def tls_variables(
    tls: bool | None, ca_file: str | None, *, checks_name: bool = True
) -> dict[str, str]:
    """Return the variables from which `LOGIN` takes its settings for TLS."""
    if ca_file:
        return {"SSL_MODE": "VERIFY_IDENTITY" if checks_name else "VERIFY_CA", "SSL_CA": ca_file}
    return {"SSL_MODE": "REQUIRED" if tls else "PREFERRED", "SSL_CA": ""}


@dataclass
class MysqlLoader(DatabaseLoader):
    admin: MysqlAdmin
    shell: Shell

    def __post_init__(self) -> None:
        self._original = self.admin
        """Has the database whose character set the copy gets."""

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
            f"ALTER DATABASE {quoted(self.admin.name)} CHARACTER SET %s COLLATE %s", *options
        )

    def stop_writes(self) -> None:
        self.admin.stop_writes()

    def load(self, dump: str) -> None:
        admin = self.admin
        options = self._character_set()
        admin.run(f"CREATE DATABASE {quoted(self._copy)} CHARACTER SET %s COLLATE %s", *options)
        admin.grant_all(self._copy)
        login = self._login(admin.name, admin.password, self._copy)
        mysql = (
            f'mysql {LOGIN} --max-allowed-packet=1G --binary-mode --comments --database="$DATABASE"'
        )
        script = f"checked {dump} | checked gzip -d | {_AS_THE_USERS_OWN} | {{\n{login}{mysql}\n}}"
        self.shell.run("loading the dump", script)

    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        database = self._copy if of_copy else self.admin.name
        return {
            table: self.admin.run(f"SELECT count(*) FROM {quoted(database)}.{quoted(table)}")[0][0]
            for table in self._tables(database)
        }

    def switch(self) -> None:
        definitions = json.dumps(list(self._definitions()))
        table = f"{quoted(self._copy)}.{quoted(_DEFINITIONS)}"
        columns = "(id INT PRIMARY KEY, code LONGTEXT)"
        self.admin.run(f"CREATE TABLE {table} {columns} SELECT 1 AS id, %s AS code", definitions)
        self._finish_switch()

    def clean_up(self) -> None:
        self._finish_switch()
        self.admin.drop_copies()
        self.admin.allow_writes()

    @property
    def _copy(self) -> str:
        return self.admin.own_name("copy")

    def _login(self, user: object, password: object, database: str) -> str:
        server = self.admin.server
        host, port = self.admin.address if self.shell.is_local else (server.host, server.port)
        login = {"HOST": host, "PORT": port, "LOGIN": user, "MYSQL_PWD": password}
        authorities = self.admin.ca_file if self.shell.is_local else ca_file_in_pod(server)
        # MySQL's clients know no name but the tunnel's. The administrator's session has checked it.
        tls = tls_variables(server.access.tls, authorities, checks_name=host == server.host)
        return exported({**login, "DATABASE": database, **tls})

    def _character_set(self) -> tuple[str, str]:
        [[name, collation]] = self._original.run(
            "SELECT default_character_set_name, default_collation_name "
            "FROM information_schema.schemata WHERE schema_name = %s",
            self._original.name,
        )
        return name, collation

    def _tables(self, database: str) -> list[str]:
        return [name for (name,) in self.admin.run(_TABLES, database)]

    def _definitions(self) -> Iterator[dict[str, str]]:
        """Yield the statement of each view, routine, event and trigger, with its settings."""
        self.admin.session.select_db(self._copy)  # A view then does not name its database.
        for kind, name in self.admin.run(_CODE, self._copy):
            with self.admin.session.cursor(pymysql.cursors.DictCursor) as cursor:
                cursor.execute(f"SHOW CREATE {kind} {quoted(name)}", ())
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
        if _DEFINITIONS in self._tables(self._copy):
            old = admin.own_name("old")
            admin.run(f"CREATE DATABASE IF NOT EXISTS {quoted(old)}")
            admin.allow_writes()
            self._drop_code(self._copy)
            self._drop_code(live)
            renames = (
                f"{quoted(source)}.{quoted(table)} TO {quoted(target)}.{quoted(table)}"
                for source, target in ((live, old), (self._copy, live))
                for table in self._tables(source)
            )
            admin.run(f"RENAME TABLE {', '.join(renames)}")
        if _DEFINITIONS in self._tables(live):
            table = f"{quoted(live)}.{quoted(_DEFINITIONS)}"
            [[definitions]] = admin.run(f"SELECT code FROM {table}")
            self._drop_code(live)
            with admin.connect(admin.password.reveal()) as session:
                _create_all(session, json.loads(definitions))
            admin.run(f"DROP TABLE {table}")

    def _drop_code(self, database: str) -> None:
        for kind, name in self.admin.run(_CODE, database):
            self.admin.run(f"DROP {kind} IF EXISTS {quoted(database)}.{quoted(name)}")


def _create_all(session: "pymysql.Connection[Any]", waiting: list[dict[str, str]]) -> None:
    """Run the statements. A view that needs a later view is tried again."""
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
