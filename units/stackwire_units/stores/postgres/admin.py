"""Creates, inspects and drops a PostgreSQL database and its roles as the administrator."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Composable, Identifier, Literal

from stackwire import Secret
from stackwire.stores import StoreServer
from stackwire_units.kit import random_text
from stackwire_units.stores.postgres.server import tls_settings

_PLACEHOLDER = "made for the grants in a dump that was loaded into "
_CLOSE_POLLS = 100
_IS_IN_USE = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND datname = %s"
_OTHERS_SCHEMAS = """SELECT DISTINCT nspname FROM pg_namespace n
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND relkind IN ('r', 'p', 'm', 'S')
WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND NOT (pg_has_role(%(name)s, nspowner, 'USAGE')
    AND coalesce(pg_has_role(%(name)s, relowner, 'USAGE'), true))"""
# An owner may have revoked its own privileges, and an administrator may have given the owner's
# table a schema, a trigger or a foreign key that the owner could not have used itself.
_MISSING_PRIVILEGES = """WITH schemas AS (
  SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema')
SELECT format('%%s ON SCHEMA %%I', privilege, nspname)
FROM schemas, unnest('{USAGE,CREATE}'::text[]) AS privilege
WHERE (privilege = 'USAGE' OR nspname = ANY (%(schemas)s::text[]))
  AND NOT has_schema_privilege(%(role)s, oid, privilege)
UNION ALL SELECT format('%%s ON %%s', privilege, c.oid::regclass)
FROM pg_class c JOIN schemas ON schemas.oid = relnamespace,
  unnest('{SELECT,INSERT,UPDATE,REFERENCES,TRIGGER}'::text[]) AS privilege
WHERE (relkind IN ('r', 'p', 'v', 'm') OR (relkind = 'S' AND privilege = 'UPDATE'))
  AND (pg_get_userbyid(relowner) = %(owner)s OR (privilege = 'REFERENCES' AND relkind <> 'S'))
  AND NOT has_table_privilege(%(role)s, c.oid, privilege)
UNION ALL SELECT format('EXECUTE ON FUNCTION %%s', p.oid::regprocedure)
FROM pg_proc p JOIN schemas ON schemas.oid = pronamespace
WHERE prorettype = 'trigger'::regtype
  AND NOT has_function_privilege(%(role)s, p.oid, 'EXECUTE')"""


def own_name(purpose: str, database: str) -> str:
    """Return the name of a helper role or helper database for a user's database."""
    return f"stackwire_{purpose}_{sha256(database.encode()).hexdigest()[:12]}"


@dataclass
class PostgresAdmin:
    """An administrator's connection that manages the database `name` and the role of that name.

    `run` replaces `{name}` in a statement with the name, and `rows` replaces `%s` in a query.
    """

    server: StoreServer
    address: tuple[str, int]
    ca_file: str | None
    name: str
    password: Secret
    """The password of the database's own user."""

    def __post_init__(self) -> None:
        self.session = self.connect(self.server.database)

    def close(self) -> None:
        self.session.close()

    def connect(
        self, database: str, user: str | None = None, password: str | None = None
    ) -> psycopg.Connection[Any]:
        """Open another session, by default as the administrator."""
        server = self.server
        assert isinstance(server.password, Secret)
        host, port = self.address
        session = psycopg.connect(
            make_conninfo("", **tls_settings(server.access.tls, self.ca_file)),
            # Through a tunnel, the certificate must still match the server's host name.
            host=server.host,
            hostaddr=None if host == server.host else host,
            port=port,
            user=user or str(server.user),
            password=password or server.password.reveal(),
            dbname=database,
            client_encoding="utf8",
            connect_timeout=15,
            autocommit=True,
        )
        # Otherwise a function that the database's user has created could replace a built-in.
        session.execute("SET search_path = pg_catalog")
        return session

    @contextmanager
    def inside(self, database: str) -> Iterator[psycopg.Connection[Any]]:
        """Open a session in a database, in which the administrator can write after `stop_writes`.

        Waits until the server has ended the session. Terminating a session that is still closing
        resets its connection, and then `kubectl port-forward` drops all its other connections.
        """
        with self.connect(database) as session:
            session.execute("SET default_transaction_read_only = off")
            [[pid]] = session.execute("SELECT pg_backend_pid()").fetchall()
            yield session
        # A connection pooler keeps the session, so the wait must end.
        for _ in range(_CLOSE_POLLS):
            if not self.session.execute(_IS_IN_USE, [pid, database]).fetchone():
                break
            time.sleep(0.02)

    @contextmanager
    def temporary_role(
        self, database: str, owner: str, creates_in: Callable[[str], bool]
    ) -> Iterator[tuple[str, Secret]]:
        """Yield the name and password of a role with the privileges of `owner` and of the tenant.

        The role can also create objects in the schemas for which `creates_in` is true. Afterwards
        `owner` gets the objects that the role has created in `database`.
        """
        role = own_name("load", self.name)
        password = Secret(random_text())

        def finish() -> None:
            for group in {owner, self.name}:
                self._grant(group, role)

        self._provide_roles({role: password}, finish)
        self._try_to_bypass_row_security(role)
        with self.inside(database) as inside:
            schemas = [name for (name,) in inside.execute("SELECT nspname FROM pg_namespace")]
            names = {"role": role, "owner": owner, "schemas": list(filter(creates_in, schemas))}
            for (privilege,) in inside.execute(_MISSING_PRIVILEGES, names).fetchall():
                with suppress(psycopg.errors.InsufficientPrivilege):
                    inside.execute(SQL("GRANT {} TO {}").format(SQL(privilege), Identifier(role)))
        yield role, password
        self._drop_temporary_role(database, heir=owner)

    def run(self, statement: str, *parts: str | Composable) -> None:
        composed = (Literal(part) if isinstance(part, str) else part for part in parts)
        self.session.execute(SQL(statement).format(*composed, name=Identifier(self.name)))

    def rows(self, query: str) -> list[Any]:
        return self.session.execute(query, [self.name]).fetchall()

    def value(self, query: str) -> Any:
        return next((row[0] for row in self.rows(query)), None)

    def mark(self) -> str | None:
        comment: str | None = self.value(
            "SELECT coalesce(shobj_description(oid, 'pg_authid'), '') "
            "FROM pg_roles WHERE rolname = %s"
        )
        return comment if self._database_owner() in (None, self.name) else ""

    def set_mark(self, mark: str) -> None:
        self.run("COMMENT ON ROLE {name} IS {}", mark)

    def has_data(self) -> bool:
        return self._database_owner() is not None

    def has_role(self, role: str) -> bool:
        query = "SELECT 1 FROM pg_roles WHERE rolname = %s"
        return bool(self.session.execute(query, [role]).fetchone())

    def provide(self, mark: str, backup_password: Secret) -> None:
        """Create or update the database, the role that owns the database, and the backup role."""
        backup_role = own_name("backup", self.name)

        def finish() -> None:
            self.set_mark(mark)
            self._grant(self.name, backup_role)

        self._provide_roles({self.name: self.password, backup_role: backup_password}, finish)
        self._try_to_bypass_row_security(backup_role)

        if not self.has_data():
            self.run("CREATE DATABASE {name} OWNER {name} TEMPLATE template0")
        self.run("ALTER DATABASE {name} OWNER TO {name}")
        self.run("REVOKE ALL ON DATABASE {name} FROM PUBLIC")

    def provide_inside(self, database: str, extensions: Iterable[str]) -> None:
        """Create the extensions, and let backups read what the database's user does not own."""
        role = Identifier(own_name("backup", self.name))
        with self.inside(database) as inside:
            if not self.open_public_schema(inside):
                # A schema of the user's own name comes first in the default search path.
                statement = SQL("CREATE SCHEMA IF NOT EXISTS {0} AUTHORIZATION {0}")
                inside.execute(statement.format(Identifier(self.name)))
            for extension in extensions:
                with inside.transaction():
                    # The first schema of the usual search path receives the extension.
                    inside.execute("SET LOCAL search_path TO DEFAULT")
                    statement = SQL("CREATE EXTENSION IF NOT EXISTS {} CASCADE")
                    inside.execute(statement.format(Identifier(extension)))
            for rights in ("USAGE ON SCHEMAS", "SELECT ON TABLES", "SELECT ON SEQUENCES"):
                statement = SQL("ALTER DEFAULT PRIVILEGES GRANT {} TO {}")
                inside.execute(statement.format(SQL(rights), role))
            for (schema,) in inside.execute(_OTHERS_SCHEMAS, {"name": self.name}).fetchall():
                for rights in ("USAGE ON", "SELECT ON ALL TABLES IN", "SELECT ON ALL SEQUENCES IN"):
                    with suppress(psycopg.errors.InsufficientPrivilege):
                        statement = SQL("GRANT {} SCHEMA {} TO {}")
                        inside.execute(statement.format(SQL(rights), Identifier(schema), role))

    def open_public_schema(self, inside: psycopg.Connection[Any]) -> bool:
        """Let the database's user make tables in `public`. Return False if that is not allowed.

        On some hosted servers, such as Azure's, the schema belongs to a role of the provider.
        """
        query = (
            "SELECT 1 FROM pg_namespace WHERE nspname = 'public' "
            "AND NOT has_schema_privilege(%s, oid, 'CREATE')"
        )
        if inside.execute(query, [self.name]).fetchone():
            with suppress(psycopg.errors.InsufficientPrivilege):
                inside.execute(
                    SQL("GRANT ALL ON SCHEMA public TO {}").format(Identifier(self.name))
                )
        return not inside.execute(query, [self.name]).fetchone()

    def stop_writes(self) -> None:
        """Lock the database's user out, and make the sessions of other users read-only."""
        with self.session.transaction():
            self.run("ALTER ROLE {name} NOLOGIN")
            self.run("ALTER DATABASE {name} SET default_transaction_read_only = on")
        self.disconnect_clients()

    def allow_writes(self) -> None:
        """Undo `stop_writes`. Does nothing if writes are not stopped."""
        if self.has_data() and not self.value(
            "SELECT rolcanlogin FROM pg_roles WHERE rolname = %s"
        ):
            with self.session.transaction():
                self.run("ALTER DATABASE {name} ALLOW_CONNECTIONS true")
                self.run("ALTER DATABASE {name} RESET default_transaction_read_only")
                self.run("ALTER ROLE {name} LOGIN")

    def disconnect_clients(self) -> None:
        self.rows(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE datname = %s AND usesysid IS NOT NULL"
        )

    def user_with(self, password: str) -> str | None:
        try:
            self.connect(self.name, self.name, password).close()
        except psycopg.OperationalError:
            return None
        return self.name

    def drop_copies(self) -> None:
        for purpose in ("copy", "old"):
            name = Identifier(own_name(purpose, self.name))
            self.run("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)
        if self.has_role(own_name("load", self.name)):
            try:
                self.run("DROP ROLE {}", Identifier(own_name("load", self.name)))
            except psycopg.errors.DependentObjectsStillExist:
                self._drop_temporary_role(self.name, heir=self.name)
        self.drop_unused_placeholders()

    def create_placeholder(self, role: str) -> None:
        """Create a role without login that a dump names, so that the dump's grants load."""
        with self.session.transaction():
            self._create_role(role)
            self.run("COMMENT ON ROLE {} IS {}", Identifier(role), _PLACEHOLDER + self.name)

    def drop_unused_placeholders(self) -> None:
        for (role,) in self.rows(
            "SELECT rolname FROM pg_roles WHERE NOT rolcanlogin "
            f"AND shobj_description(oid, 'pg_authid') = '{_PLACEHOLDER}' || %s"
        ):
            with suppress(psycopg.errors.DependentObjectsStillExist):
                self.run("DROP ROLE {}", Identifier(role))

    def drop(self) -> None:
        self.run("DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        self.drop_copies()
        self.run("DROP ROLE IF EXISTS {}", Identifier(own_name("backup", self.name)))
        self.run("DROP ROLE {name}")

    def drift(self) -> dict[str, str]:
        if not self.has_data():
            return {"database": "gone"}
        drift = {}
        if self.value("SELECT has_database_privilege('public', %s, 'CONNECT')"):
            drift["access"] = "open to every user"
        if not self.user_with(self.password.reveal()):
            drift["login"] = "refused"
        return drift

    def _drop_temporary_role(self, database: str, heir: str) -> None:
        statement = SQL("REASSIGN OWNED BY {0} TO {1}; DROP OWNED BY {0}; DROP ROLE {0}")
        role = own_name("load", self.name)
        with self.inside(database) as inside:
            inside.execute(statement.format(Identifier(role), Identifier(heir)))

    def _provide_roles(self, passwords: dict[str, Secret], finish: Callable[[], None]) -> None:
        """Create or update roles that can log in, and call `finish` in the same transaction."""

        def provide(encoded: Callable[[str, str], str]) -> None:
            with self.session.transaction():
                for role, password in passwords.items():
                    if self.has_role(role):
                        self._join(role)
                    else:
                        self._create_role(role)
                    statement = "ALTER ROLE {} LOGIN PASSWORD {}"
                    self.run(statement, Identifier(role), encoded(role, password.reveal()))
                finish()

        try:
            provide(self._verifier)
        except psycopg.Error as error:
            # Some hosted servers, such as Neon, accept no hashed password.
            if not re.search("plain ?text", str(error)):
                raise
            provide(lambda _, password: password)

    def _grant(self, role: str, member: str) -> None:
        self.run("GRANT {} TO {}", Identifier(role), Identifier(member))

    def _try_to_bypass_row_security(self, role: str) -> None:
        """Give a role BYPASSRLS. Most hosted servers do not let their administrator do so."""
        with suppress(psycopg.errors.InsufficientPrivilege):
            self.run("ALTER ROLE {} BYPASSRLS", Identifier(role))

    def _verifier(self, role: str, password: str) -> str:
        """Hash a password, so that the server's statement log never has the plain text."""
        return self.session.pgconn.encrypt_password(
            password.encode(), role.encode(), b"scram-sha-256"
        ).decode()

    def _create_role(self, role: str) -> None:
        self.run("CREATE ROLE {}", Identifier(role))
        self._join(role)

    def _join(self, role: str) -> None:
        """Join a role. Without superuser rights, only a member can make the role an owner."""
        if self.session.info.parameter_status("is_superuser") != "on":
            self.run("GRANT {} TO CURRENT_USER", Identifier(role))

    def _database_owner(self) -> str | None:
        owner: str | None = self.value(
            "SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = %s"
        )
        return owner
