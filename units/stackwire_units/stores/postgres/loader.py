"""Loads a dump into a second database, and swaps the names of the two in one transaction."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.sql import SQL, Composable, Identifier, Literal

from stackwire_units.kit import Shell, exported
from stackwire_units.stores import DatabaseLoader
from stackwire_units.stores.postgres.admin import PostgresAdmin, own_name
from stackwire_units.stores.postgres.scripts import COUNT_ROWS, PSQL, without_line
from stackwire_units.stores.postgres.server import SSL_MODES

_RESTORE = "pg_restore --exit-on-error --dbname="
# The tools of 17 and later set a timeout that older servers do not know.
_WITHOUT_TIMEOUT = without_line("SET transaction_timeout", until="SET row_security")
_RESTORE_BEFORE_17 = f"checked pg_restore --file=- | {_WITHOUT_TIMEOUT} | {PSQL}"
# A grant on an object that the copy does not have fails, and that is as it should be.
_COPY_GRANTS = """pg_dump --format=custom --schema-only --file=/tmp/live
pg_restore --list /tmp/live | grep -E '^[0-9]+; [0-9]+ [0-9]+ (DEFAULT )?ACL ' > /tmp/acl || true
pg_restore --use-list=/tmp/acl --file=- /tmp/live | PGDATABASE="$COPY" psql -Xq > /dev/null
"""
_ROLE = r'(?:"(?:[^"]|"")+"|[a-z_][a-z0-9_$]*)'
_ROLES_IN_A_STATEMENT = re.compile(
    r"^(?:ALTER .* OWNER TO|(?:ALTER DEFAULT .* )?(?:GRANT .* TO|REVOKE .* FROM)"
    r"|CREATE POLICY .*? TO|CREATE USER MAPPING FOR|SET SESSION AUTHORIZATION)"
    rf" ({_ROLE}(?:, {_ROLE})*)|^ALTER DEFAULT PRIVILEGES FOR ROLE ({_ROLE})",
    re.MULTILINE,
)
# Statements that give one user the grants and the policies of another.
_HANDOVER = """SELECT format(
  'GRANT %%s ON %%I.%%I TO %%I', privilege_type, table_schema, table_name, %(own)s::text)
FROM information_schema.table_privileges WHERE grantee = %(source)s
UNION ALL SELECT format(
  'ALTER POLICY %%I ON %%I.%%I TO %%s', policyname, schemaname, tablename,
  (SELECT string_agg(quote_ident(role), ', ')
    FROM unnest(array_replace(roles, %(source)s::name, %(own)s::name)) AS role))
FROM pg_policies WHERE %(source)s = ANY (roles)"""
# REASSIGN OWNED and DROP OWNED also take databases and the rights on them. These give those back.
_SHARED_RIGHTS = """SELECT format('ALTER DATABASE %%I OWNER TO %%I', datname, %(source)s::text)
FROM pg_database WHERE pg_get_userbyid(datdba) = %(source)s
UNION ALL SELECT format(
  'GRANT %%s ON DATABASE %%I TO %%I', privilege_type, datname, %(source)s::text)
FROM pg_database, aclexplode(datacl) WHERE pg_get_userbyid(grantee) = %(source)s"""
_READ_ONLY = "default_transaction_read_only"
_SETTINGS = """SELECT pg_get_userbyid(nullif(setrole, 0)), unnest(setconfig)
FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase WHERE datname = %s"""
_GRANTS = """SELECT pg_get_userbyid(grantee), privilege_type
FROM pg_database, aclexplode(datacl) WHERE datname = %s AND grantee <> 0"""


@dataclass
class PostgresLoader(DatabaseLoader):
    """Loads as the administrator, so that objects keep their owners and their grants."""

    admin: PostgresAdmin
    shell: Shell
    extensions: list[str]

    def dump_command(self) -> str:
        return "eval " + shlex.quote(
            self._login(self._name) + "pg_dump --format=custom --compress=0"
        )

    def stop_writes(self) -> None:
        self.admin.stop_writes()

    def load(self, dump: str) -> None:
        login = self._login(self._copy)
        # pg_restore reads no more than the table of contents for these.
        reading = f"{dump} | pg_restore --list\n{dump} | pg_restore --schema-only --file=-"
        schema = self.shell.run("reading the dump", reading)
        source = re.findall(r"^; +dbname: (.*)$", schema, re.MULTILINE)[0]
        self._create_copy()
        # A role that the server lacks is made without a login, so that its grants survive.
        placeholders = [role for role in _roles_in(schema) if not self.admin.has_role(role)]
        for role in placeholders:
            self.admin.create_role(role)
        restore = (
            _RESTORE if self.admin.session.info.server_version >= 170000 else _RESTORE_BEFORE_17
        )
        self.shell.run("loading the dump", f"checked {dump} | {{\n{login}{restore}\n}}")
        with self.admin.connect(self._copy) as copy:
            if source != self._name and self.admin.has_role(source):
                self._hand_over(copy, source)
            for role in placeholders:
                with suppress(psycopg.errors.DependentObjectsStillExist):
                    copy.execute(SQL("DROP ROLE {}").format(Identifier(role)))
            copy.execute("ANALYZE")

    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        login = self._login(self._copy if of_copy else self._name)
        lines = self.shell.run("counting the rows", login + COUNT_ROWS).splitlines()
        return {table: int(rows) for table, _, rows in (line.rpartition("|") for line in lines)}

    def switch(self) -> None:
        admin = self.admin
        self._copy_what_the_live_database_has()
        admin.run("ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.disconnect_clients()
        with admin.session.transaction():
            admin.run("ALTER DATABASE {name} RENAME TO {}", Identifier(own_name("old", self._name)))
            admin.run("ALTER DATABASE {} RENAME TO {name}", Identifier(self._copy))

    def clean_up(self) -> None:
        self.admin.drop_copies()
        self.admin.allow_writes()

    @property
    def _name(self) -> str:
        return self.admin.name

    @property
    def _copy(self) -> str:
        return own_name("copy", self._name)

    def _login(self, database: str) -> str:
        server = self.admin.server
        host, port = self.admin.address if self.shell.is_local else (server.host, server.port)
        return exported(
            {
                "PGHOST": host,
                "PGPORT": port,
                "PGUSER": server.user,
                "PGPASSWORD": server.password,
                "PGDATABASE": database,
                "PGSSLMODE": SSL_MODES[server.access.tls],
                "PGOPTIONS": "-c statement_timeout=0",
            }
        )

    def _create_copy(self) -> None:
        """Create an empty database with the live database's encoding and locale."""
        [[live]] = self.admin.rows(
            "SELECT to_jsonb(d) || jsonb_build_object('encoding', pg_encoding_to_char(encoding)) "
            "FROM pg_database d WHERE datname = %s"
        )
        options = {"ENCODING": "encoding", "LC_COLLATE": "datcollate", "LC_CTYPE": "datctype"}
        values = {option: live[column] for option, column in options.items()}
        if provider := {"c": "libc", "i": "icu", "b": "builtin"}.get(live.get("datlocprovider")):
            values["LOCALE_PROVIDER"] = provider
            if locale := live.get("datlocale") or live.get("daticulocale"):
                values[f"{provider.upper()}_LOCALE"] = locale
        clauses = (SQL(option + " {}").format(Literal(value)) for option, value in values.items())
        copy = Identifier(self._copy)
        statement = "CREATE DATABASE {} OWNER {name} TEMPLATE template0 {}"
        self.admin.run(statement, copy, SQL(" ").join(clauses))
        self.admin.run("REVOKE ALL ON DATABASE {} FROM PUBLIC", copy)

    def _hand_over(self, copy: psycopg.Connection[Any], source: str) -> None:
        """Give this database's user what the user of the dump's database has in the copy."""
        names = {"source": source, "own": self._name}
        with copy.transaction():
            shared_rights = copy.execute(_SHARED_RIGHTS, names).fetchall()
            copy.execute(SQL("REASSIGN OWNED BY {} TO {}").format(*map(Identifier, names.values())))
            for (statement,) in copy.execute(_HANDOVER, names).fetchall():
                copy.execute(statement)
            for role in filter(self.admin.has_role, (source, own_name("backup", source))):
                copy.execute(SQL("DROP OWNED BY {}").format(Identifier(role)))
            for (statement,) in shared_rights:
                copy.execute(statement)

    def _copy_what_the_live_database_has(self) -> None:
        """Give the copy the live database's grants and settings, some of which no dump has."""
        admin = self.admin
        copy = Identifier(self._copy)
        variables = self._login(self._name) + exported({"COPY": self._copy})
        self.shell.run("copying the grants", variables + _COPY_GRANTS)
        for role, privilege in admin.rows(_GRANTS):
            admin.run("GRANT {} ON DATABASE {} TO {}", SQL(privilege), copy, Identifier(role))
        for role, setting in admin.rows(_SETTINGS):
            name, _, value = setting.partition("=")
            subject: Composable = SQL("ROLE {} IN").format(Identifier(role)) if role else SQL("")
            with admin.session.transaction():
                if role or name != _READ_ONLY:
                    admin.session.execute("SELECT set_config(%s, %s, true)", [name, value])
                    admin.run(
                        "ALTER {} DATABASE {} SET {} FROM CURRENT", subject, copy, Identifier(name)
                    )
        admin.provide_inside(self._copy, self.extensions)


def _roles_in(schema: str) -> set[str]:
    """Return the roles that the statements of a dump name."""
    lists = (each[1] or each[2] for each in _ROLES_IN_A_STATEMENT.finditer(schema))
    names = (name for text in lists for name in re.findall(_ROLE, text) if name != "public")
    return {it[1:-1].replace('""', '"') if it.startswith('"') else it for it in names}
