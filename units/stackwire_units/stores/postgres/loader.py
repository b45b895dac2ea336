"""Loads a dump into a second database, and swaps the names of the two in one transaction."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import psycopg
from psycopg.sql import SQL, Identifier, Literal

from stackwire import StackwireError
from stackwire_units.kit import Shell, export_statements
from stackwire_units.stores import DatabaseLoader
from stackwire_units.stores.connections import ca_file_in_pod
from stackwire_units.stores.postgres.admin import PostgresAdmin, own_name
from stackwire_units.stores.postgres.server import (
    PSQL,
    USER_TABLES,
    count_rows,
    tls_variables,
    without_line,
)

# pg_restore reads only the start of the dump for these two commands.
_READ = """{dump} | pg_restore --list
{dump} | pg_restore --schema-only --file=-
"""
_RESTORE = "pg_restore --use-list=entries {flags} --exit-on-error --dbname="
# The tools of 17 and later set a timeout that older servers do not know.
_WITHOUT_TIMEOUT = without_line("SET transaction_timeout", until="SET row_security")
_TO_SQL = "checked pg_restore --use-list=entries {flags} --file=- | "
_PRINT_ERRORS = "psql -Xq --echo-errors --set=VERBOSITY=sqlstate 2>&1 > /dev/null"
_ERROR = re.compile(
    r"^(?:psql:\S* )?\S+:  (?!00|0100[^67])(\w{5})$(?:\n(?:psql:\S* )?STATEMENT:  (.*))?", re.M
)
# A grant or revoke by a role that has some privileges, but not the owner's, is only a warning.
_NO_PERMISSION = {"42501", "01006", "01007"}
_JOIN_THE_OWNER = "Make the server's administrator a member of each role that owns an object."
_OTHER_SUPERUSERS = """SELECT rolname FROM pg_roles
WHERE rolsuper AND NOT pg_has_role(oid, 'USAGE')"""
_NO_SUCH_OBJECT = {"3F000", "42703", "42704", "42809", "42883", "42P01"}
_LIST_LIVE_SCHEMA = "pg_dump --format=custom --schema-only --file=live && pg_restore --list live"
_ADMINISTRATORS = "rolsuper OR rolname = current_user OR rolname ~ '^pg_'"
_TABLE_OWNERS = f"""SELECT oid, rolname, {_ADMINISTRATORS} FROM pg_roles
WHERE oid IN (SELECT relowner FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE {USER_TABLES})"""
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
# REASSIGN OWNED and DROP OWNED also take databases and their grants. This query restores both.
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


@dataclass(frozen=True)
class _Entry:
    """A line of a dump's table of contents, such as `215; 1259 16386 TABLE public t orders`."""

    id: int
    description: str
    """The kind, the schema, the name and the owner."""

    def is_a(self, *kinds: str) -> bool:
        return self.description.startswith(tuple(f"{kind} " for kind in kinds))

    def is_in(self, schema: str) -> bool:
        return bool(re.match(f"[A-Z][A-Z ]* {re.escape(schema)} ", self.description))

    def owner_among(self, roles: Iterable[str]) -> str:
        owners = (role for role in roles if self.description.endswith(f" {role}"))
        return max(owners, key=len, default="")


@dataclass
class PostgresLoader(DatabaseLoader):
    """Restores a PostgreSQL database, and keeps the owners and the grants of its objects.

    Loading a table or planning a query runs functions that the table's owner wrote. So each role's
    objects are loaded and counted with that role's privileges, not with the administrator's.
    """

    admin: PostgresAdmin
    shell: Shell
    extensions: list[str]

    def __post_init__(self) -> None:
        self._original = self.admin
        """Manages the database from which the copy takes locale, settings and grants."""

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
        listing = self.shell.run("reading the dump", _READ.format(dump=dump))
        contents, _, schema = listing.partition("\n--\n")
        self._create_copy()
        for role in _roles_in(schema):
            if not admin.has_role(role):
                admin.create_placeholder(role)
        optional, required = _split(_entries_in(contents), "DEFAULT ACL", "COMMENT - EXTENSION")
        for owner, entries in self._by_owner(required):
            self._load_owned(dump, owner, entries)
        self._load_rights("loading the dump", dump, optional)

        source = re.findall(r"^; +dbname: (.*)$", contents, re.MULTILINE)[0]
        with admin.inside(self._copy) as copy:
            if source != self._name and admin.has_role(source):
                self._hand_over(copy, source)
            copy.execute("ANALYZE")

    def row_counts(self, *, of_copy: bool) -> dict[str, int]:
        database = self._copy if of_copy else self._name
        with self.admin.inside(database) as inside:
            owners = inside.execute(_TABLE_OWNERS).fetchall()
        lines = []
        for oid, owner, is_administrator in owners:
            with self._login_as(database, "" if is_administrator else owner) as login:
                script = login + count_rows(f"relowner = {oid}")
                lines += self.shell.run("counting the rows", script).splitlines()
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
        return export_statements({**login, **user, **settings})

    @contextmanager
    def _login_as(self, database: str, owner: str, entries: Sequence[_Entry] = ()) -> Iterator[str]:
        """Yield the lines that log a script in with `owner`'s privileges, or as the administrator.

        `SET ROLE` would not be safe, since a function could undo it with `RESET ROLE`.
        """
        if not owner:
            yield self._login(database)
            return

        def has_entries(schema: str) -> bool:
            return any(entry.is_in(schema) for entry in entries)

        with self.admin.temporary_role(database, owner, has_entries) as (user, password):
            yield self._login(database) + export_statements(
                {"PGUSER": user, "PGPASSWORD": password}
            )

    def _by_owner(self, entries: list[_Entry]) -> Iterator[tuple[str, list[_Entry]]]:
        """Group adjacent entries by their owner, which is empty for an administrator."""
        query = f"SELECT rolname, {_ADMINISTRATORS} FROM pg_roles"
        is_administrator = {"": True, **dict(self.admin.session.execute(query).fetchall())}

        def owner_of(entry: _Entry) -> str:
            owner = entry.owner_among(is_administrator)
            return "" if is_administrator[owner] or entry.is_a("SCHEMA") else owner

        ordered: list[_Entry] = []
        for is_data, group in groupby(entries, lambda entry: entry.is_a("TABLE DATA")):
            adjacent = list(group)
            # Each group reads the dump again, and the order of the tables' rows is free.
            ordered += sorted(adjacent, key=owner_of) if is_data else adjacent
        return ((owner, list(group)) for owner, group in groupby(ordered, owner_of))

    def _load_owned(self, dump: str, owner: str, entries: list[_Entry]) -> None:
        """Load one owner's entries. The administrator loads those that cannot run a function."""
        if owner:
            entries, objects = _split(entries, "ACL", "COMMENT", "SECURITY LABEL")
            self._load_entries(dump, objects, owner)
        self._load_entries(dump, entries)

    def _load_entries(self, dump: str, entries: list[_Entry], owner: str = "") -> None:
        if not entries:
            return
        flags = "--no-owner" if owner else ""
        restore = _RESTORE.format(flags=flags)
        if self.admin.session.info.server_version < 170000:
            restore = f"{_TO_SQL.format(flags=flags)}{_WITHOUT_TIMEOUT} | {PSQL}"
        with self._login_as(self._copy, owner, entries) as login:
            self.shell.run("loading the dump", _piped(dump, entries, login + restore))

    def _load_rights(
        self, activity: str, dump: str, entries: list[_Entry], tolerated: Set[str] = frozenset()
    ) -> None:
        """Load grants and default privileges, and fail if the administrator may not set one.

        A hosted server's superusers are exempt, since the provider manages their objects.
        """
        superusers = [role for (role,) in self.admin.session.execute(_OTHER_SUPERUSERS)]
        # An extension's comment has no owner.
        providers = [
            entry for entry in entries if entry.owner_among(superusers) or entry.is_a("COMMENT")
        ]
        own = [entry for entry in entries if entry not in providers]
        self._load_tolerating(tolerated | _NO_PERMISSION, activity, dump, providers)
        self._load_tolerating(tolerated, activity, dump, own)

    def _load_tolerating(
        self, sql_states: Set[str], activity: str, dump: str, entries: list[_Entry]
    ) -> None:
        """Load entries as the administrator, and skip the statements that fail with these codes."""
        if not entries:
            return
        restore = f"{_TO_SQL.format(flags='')}{_WITHOUT_TIMEOUT} | {_PRINT_ERRORS}"
        errors = self.shell.run(activity, _piped(dump, entries, self._login(self._copy) + restore))
        for sql_state, statement in _ERROR.findall(errors):
            if sql_state not in sql_states:
                cause = f"{activity} failed with SQLSTATE {sql_state}: {statement}"
                raise StackwireError(
                    cause.removesuffix(": "), _JOIN_THE_OWNER * (sql_state in _NO_PERMISSION)
                )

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
        with self.admin.inside(self._copy) as inside:
            self.admin.open_public_schema(inside)

    def _hand_over(self, copy: psycopg.Connection[Any], source: str) -> None:
        """Transfer the objects and grants of the dump's user `source` to this database's user."""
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
        """Give the copy the live database's grants, including those made after the dump."""
        admin = self.admin
        contents = self.shell.run("reading the grants", self._login(self._name) + _LIST_LIVE_SCHEMA)
        grants, _ = _split(_entries_in(contents), "ACL", "DEFAULT ACL")
        # The copy lacks the objects that were created after the dump.
        self._load_rights("copying the grants", "cat live", grants, _NO_SUCH_OBJECT)
        for role, privilege in self._original.rows(_GRANTS):
            if role != self._original.name and admin.has_role(role):
                parts = SQL(privilege), Identifier(self._copy), Identifier(role)
                admin.run("GRANT {} ON DATABASE {} TO {}", *parts)
        admin.provide_inside(self._copy, self.extensions)

    def _copy_settings(self) -> None:
        """Copy the settings of `ALTER DATABASE … SET` and `ALTER ROLE … SET`, which dumps lack."""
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


def _entries_in(contents: str) -> list[_Entry]:
    lines = re.findall(r"^(\d+); \d+ \d+ (.*)$", contents, re.MULTILINE)
    return [_Entry(int(number), description) for number, description in lines]


def _split(entries: list[_Entry], *kinds: str) -> tuple[list[_Entry], list[_Entry]]:
    """Return the entries of these kinds, and the other entries."""
    matching = [entry for entry in entries if entry.is_a(*kinds)]
    return matching, [entry for entry in entries if not entry.is_a(*kinds)]


def _piped(dump: str, entries: list[_Entry], script: str) -> str:
    """Return a script that pipes the dump to `script`, with the entries' ids in a file.

    pg_restore stops reading after the last of the entries, and fails if the dump ends earlier.
    """
    ids = " ".join(str(entry.id) for entry in entries)
    return f"printf '%s;\\n' {ids} > entries\n{dump} | {{\n{script}\n}}"


def _roles_in(schema: str) -> set[str]:
    """Return the roles that the statements of a dump name."""
    lists = (match[1] or match[2] for match in _ROLES_IN_A_STATEMENT.finditer(schema))
    names = (name for text in lists for name in re.findall(_ROLE, text) if name != "public")
    return {name[1:-1].replace('""', '"') if name.startswith('"') else name for name in names}
