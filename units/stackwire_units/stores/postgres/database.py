import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier, Literal

from stackwire import Content, Context, Secret, StackwireError
from stackwire.stores import PostgresDatabase, PostgresDatabaseUnit
from stackwire_units.kit import ServerPod, offer_access, performed
from stackwire_units.stores import TenantClaim, TenantMark, password_for, reached
from stackwire_units.stores.postgres.server import POSTGRES, SSL_MODES

_LIST_DATABASES = """SELECT coalesce(json_object_agg(datname,
  CASE WHEN pg_get_userbyid(datdba) = datname
  THEN shobj_description(datdba, 'pg_authid') END), '{}')
FROM pg_database WHERE NOT datistemplate AND datname <> 'postgres'"""


def program(ctx: Context[PostgresDatabaseUnit]) -> PostgresDatabaseUnit.Outputs:
    server = ctx.inputs.server
    claim = PostgresClaim.of(ctx, "Database", password=Secret(""))
    password = password_for(ctx, recover=lambda: claim.recovered_password(ctx))
    declared = {"password": password, "extensions": ctx.args.extensions or None}
    claim = claim.model_copy(update={"password": password, "declared": declared})
    ctx.claim(claim)

    def provide() -> None:
        with claim.admin() as admin:
            admin.provide(ctx.args.extensions)

    if claim.has_running_server and not ctx.is_offline:
        performed(ctx, provide)
    if pods := server.access.pods:
        login = {"PGUSER": claim.name, "PGDATABASE": claim.name}
        offer_access(ctx, pods, client=["psql"], variables=login)
    ctx.status("database", claim.name)
    fields = POSTGRES.tenant_fields(server, claim.name, claim.name, password)
    return PostgresDatabaseUnit.Outputs(
        connection=PostgresDatabase(key=claim.key, incarnation=claim.incarnation, **fields)
    )


def databases_on(server: ServerPod) -> Iterator[Content]:
    """Yield the databases of a server that runs in the cluster."""
    for name, text in json.loads(server.run("psql", "-XAtc", _LIST_DATABASES)).items():
        yield TenantMark.parse(text or "").content(
            POSTGRES.kind, server.server_id, "Database", name
        )


class PostgresClaim(TenantClaim, type="postgres.database"):
    """A database and its role. The role's comment is the mark."""

    password: Secret

    @contextmanager
    def admin(self) -> Iterator["_Admin"]:
        server = self.server
        try:
            with (
                reached(server) as address,
                _connect(self, address, server.user, server.password, server.database) as session,
            ):
                yield _Admin(self, address, session)
        except psycopg.Error as error:
            why = error.diag.message_primary or str(error).strip().rpartition("failed: ")[2]
            raise StackwireError(
                f"{self.label} on {server.host}:{server.port}: {why}",
                "Check that the server runs, and its administrator's password and rights.",
            ) from None


def _connect(
    claim: PostgresClaim, address: tuple[str, int], user: Any, password: Any, database: str
) -> psycopg.Connection[Any]:
    host, port = address
    return psycopg.connect(
        # Through a tunnel, TLS is still for the server's own name.
        host=claim.server.host,
        hostaddr=None if host == claim.server.host else host,
        port=port,
        user=user,
        password=password.reveal(),
        dbname=database,
        sslmode=SSL_MODES[claim.server.access.tls],
        client_encoding="utf8",
        connect_timeout=15,
        autocommit=True,
    )


@dataclass
class _Admin:
    claim: PostgresClaim
    address: tuple[str, int]
    session: psycopg.Connection[Any]

    def mark(self) -> str | None:
        comment = self._role_comment()
        owner = self._database_owner()
        return comment if owner in (None, self.claim.name) else ""

    def provide(self, extensions: list[str]) -> None:
        claim = self.claim
        server = claim.server
        # Hashed here, so that no log of statements has the password.
        verifier = self.session.pgconn.encrypt_password(
            claim.password.reveal().encode(), claim.name.encode(), b"scram-sha-256"
        )
        with self.session.transaction():
            if self._role_comment() is None:
                self._run("CREATE ROLE {name}")
            self._run("ALTER ROLE {name} LOGIN PASSWORD {}", verifier.decode())
            self._run("COMMENT ON ROLE {name} IS {}", str(claim.mark))
            if self.session.info.parameter_status("is_superuser") != "on":
                self._run("GRANT {name} TO CURRENT_USER")  # It takes that to give it a database.

        if self._database_owner() is None:
            self._run("CREATE DATABASE {name} OWNER {name} TEMPLATE template0")
        self._run("ALTER DATABASE {name} OWNER TO {name}")
        self._run("REVOKE ALL ON DATABASE {name} FROM PUBLIC")
        if extensions:
            with _connect(claim, self.address, server.user, server.password, claim.name) as inside:
                for each in extensions:
                    statement = SQL("CREATE EXTENSION IF NOT EXISTS {} CASCADE")
                    inside.execute(statement.format(Identifier(each)))

    def set_mark(self, mark: str) -> None:
        self._run("COMMENT ON ROLE {name} IS {}", mark)

    def has_data(self) -> bool:
        return self._database_owner() is not None

    def user_with(self, password: str) -> str | None:
        name = self.claim.name
        try:
            _connect(self.claim, self.address, name, Secret(password), name).close()
        except psycopg.OperationalError:
            return None
        return name

    def drop(self) -> None:
        self._run("DROP DATABASE IF EXISTS {name} WITH (FORCE)")
        self._run("DROP ROLE {name}")

    def faults(self) -> dict[str, str]:
        claim = self.claim
        if not self.has_data():
            return {"database": "gone"}
        faults = {}
        if self._value("SELECT has_database_privilege('public', %s, 'CONNECT')"):
            faults["access"] = "open to every user"
        if not self.user_with(claim.password.reveal()):
            faults["login"] = "refused"
        return faults

    def _role_comment(self) -> str | None:
        return self._value(
            "SELECT coalesce(shobj_description(oid, 'pg_authid'), '') "
            "FROM pg_roles WHERE rolname = %s"
        )

    def _database_owner(self) -> str | None:
        return self._value("SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = %s")

    def _value(self, query: str) -> str | None:
        """Return the answer to a query about the name, if there is one."""
        row = self.session.execute(query, [self.claim.name]).fetchone()
        return row[0] if row else None

    def _run(self, statement: str, *texts: str) -> None:
        name = Identifier(self.claim.name)
        self.session.execute(SQL(statement).format(*map(Literal, texts), name=name))
