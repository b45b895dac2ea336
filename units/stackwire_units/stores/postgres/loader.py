"""Loads a dump into a second database, and swaps the names of the two in one transaction."""

import re
import shlex
from dataclasses import dataclass
from typing import Any, Self

import psycopg
from psycopg.sql import SQL, Identifier, Literal

from stackwire_units.kit import Shell, exported
from stackwire_units.stores import DatabaseLoader
from stackwire_units.stores.kit.tls import ca_file_in_pod
from stackwire_units.stores.postgres.admin import PostgresAdmin, own_name
from stackwire_units.stores.postgres.scripts import COUNT_ROWS, PSQL, without_line
from stackwire_units.stores.postgres.server import tls_variables

# pg_restore reads no more than the table of contents for these.
_READ = """{dump} | pg_restore --list > contents
cat contents
{dump} | pg_restore --schema-only --file=-
"""
# A hosted server's administrator may lack the rights for these entries, and needs none of them.
_SPLIT = """optional='^[0-9]+; [0-9]+ [0-9]+ (DEFAULT ACL|COMMENT - EXTENSION) '
grep -Ev "$optional" contents > required
grep -E "$optional" contents > optional || true
"""
_RESTORE = "pg_restore --use-list=required --exit-on-error --dbname="
# The tools of 17 and later set a timeout that older servers do not know.
_WITHOUT_TIMEOUT = without_line("SET transaction_timeout", until="SET row_security")
_RESTORE_BEFORE_17 = (
    f"checked pg_restore --use-list=required --file=- | {_WITHOUT_TIMEOUT} | {PSQL}"
)
_RESTORE_OPTIONAL = "pg_restore --use-list=optional --dbname= 2> /dev/null || true"
# A grant on an object that the copy does not have fails, and that is as it should be.
_COPY_GRANTS = """pg_dump --format=custom --schema-only --file=live
pg_restore --list live | grep -E '^[0-9]+; [0-9]+ [0-9]+ (DEFAULT )?ACL ' > grants || true
pg_restore --use-list=grants --dbname="$COPY" live 2> /dev/null || true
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
_SETTINGS = """SELECT pg_get_userbyid(nullif(setrole, 0)), setdatabase <> 0, unnest(setconfig)
FROM pg_db_role_setting, pg_database d
WHERE datname = %s AND (setdatabase = d.oid OR (setdatabase = 0 AND setrole = datdba))"""
_GRANTS = """SELECT pg_get_userbyid(grantee), privilege_type
FROM pg_database, aclexplode(datacl) WHERE datname = %s AND grantee <> 0"""


@dataclass
class PostgresLoader(DatabaseLoader):
    """Loads as the administrator, so that objects keep their owners and their grants."""

    admin: PostgresAdmin
    shell: Shell
    extensions: list[str]

    def __post_init__(self) -> None:
        self._original = self.admin
        """Has the database whose locale, settings and grants the copy gets."""

    def size(self) -> int:
        return int(self.admin.value("SELECT pg_database_size(%s::name)"))

    def stop_writes(self) -> None:
        self.admin.stop_writes()

    def load_from(self, source: Self) -> None:
        self._original = source.admin
        dump = source._login(source._name) + "pg_dump --format=custom --compress=0"
        self.load(f"eval {shlex.quote(dump)}")

    def load(self, dump: str) -> None:
        admin = self.admin
        schema = self.shell.run("reading the dump", _READ.format(dump=dump))
        self._create_copy()
        for role in _roles_in(schema):
            if not admin.has_role(role):
                admin.create_placeholder(role)
        login = self._login(self._copy)
        restore = _RESTORE if admin.session.info.server_version >= 170000 else _RESTORE_BEFORE_17
        required = f"checked {dump} | {{\n{login}{restore}\n}}\n"
        optional = f"{dump} | {{\n{login}{_RESTORE_OPTIONAL}\n}}"
        self.shell.run("loading the dump", _SPLIT + required + optional)

        source = re.findall(r"^; +dbname: (.*)$", schema, re.MULTILINE)[0]
        with admin.connect(self._copy) as copy:
            if source != self._name and admin.has_role(source):
                self._hand_over(copy, source)
            copy.execute("ANALYZE")

    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        login = self._login(self._copy if of_copy else self._name)
        lines = self.shell.run("counting the rows", login + COUNT_ROWS).splitlines()
        return {table: int(rows) for table, _, rows in (line.rpartition("|") for line in lines)}

    def switch(self) -> None:
        admin = self.admin
        self._copy_grants()
        self._copy_settings()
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
        login = {"PGHOST": server.host, "PGPORT": server.port}
        authorities = ca_file_in_pod(server)
        if self.shell.is_local:
            host, login["PGPORT"] = self.admin.address
            login |= {"PGHOSTADDR": host} if host != server.host else {}
            authorities = self.admin.ca_file
        user = {"PGUSER": server.user, "PGPASSWORD": server.password, "PGDATABASE": database}
        settings = tls_variables(server.access.tls, authorities) | {
            "PGOPTIONS": "-c statement_timeout=0"
        }
        return exported({**login, **user, **settings})

    def _create_copy(self) -> None:
        """Create an empty database with the original's encoding and locale."""
        [[live]] = self._original.rows(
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
        with self.admin.connect(self._copy) as inside:
            self.admin.open_public_schema(inside)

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

    def _copy_grants(self) -> None:
        """Add the grants that the live database has gained since the dump, and those on itself."""
        admin = self.admin
        variables = self._login(self._name) + exported({"COPY": self._copy})
        self.shell.run("copying the grants", variables + _COPY_GRANTS)
        for role, privilege in self._original.rows(_GRANTS):
            if role != self._original.name and admin.has_role(role):
                parts = SQL(privilege), Identifier(self._copy), Identifier(role)
                admin.run("GRANT {} ON DATABASE {} TO {}", *parts)
        admin.provide_inside(self._copy, self.extensions)

    def _copy_settings(self) -> None:
        """Copy what `ALTER DATABASE … SET` and `ALTER ROLE … SET` have stored. No dump has that."""
        admin = self.admin
        for role, is_for_database, setting in self._original.rows(_SETTINGS):
            name, _, value = setting.partition("=")
            if role == self._original.name:
                role = self._name
            if (role and not admin.has_role(role)) or (not role and name == _READ_ONLY):
                continue
            subject = [SQL("ROLE {}").format(Identifier(role))] if role else []
            subject += [SQL("DATABASE {}").format(Identifier(self._copy))] * is_for_database
            with admin.session.transaction():
                admin.session.execute("SELECT set_config(%s, %s, true)", [name, value])
                admin.run(
                    "ALTER {} SET {} FROM CURRENT", SQL(" IN ").join(subject), Identifier(name)
                )


def _roles_in(schema: str) -> set[str]:
    """Return the roles that the statements of a dump name."""
    lists = (each[1] or each[2] for each in _ROLES_IN_A_STATEMENT.finditer(schema))
    names = (name for text in lists for name in re.findall(_ROLE, text) if name != "public")
    return {it[1:-1].replace('""', '"') if it.startswith('"') else it for it in names}
