import json
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pymysql

from stackwire import Content, Context, Secret, StackwireError
from stackwire.stores import MysqlDatabase, MysqlDatabaseUnit
from stackwire_units.kit import ServerPod, offer_access, performed
from stackwire_units.stores import TenantClaim, TenantMark, password_for, reached
from stackwire_units.stores.mysql.server import MYSQL

_ACCOUNT = "%s@'%%'"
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

    def provide() -> None:
        with claim.admin() as admin:
            admin.provide()

    if claim.has_running_server and not ctx.is_offline:
        performed(ctx, provide)
    if pods := server.access.pods:
        offer_access(ctx, pods, client=["mysql", f"--database={claim.name}"])
    ctx.status("database", claim.name)
    fields = MYSQL.tenant_fields(server, claim.name, claim.name, password)
    return MysqlDatabaseUnit.Outputs(
        connection=MysqlDatabase(key=claim.key, incarnation=claim.incarnation, **fields)
    )


def databases_on(server: ServerPod) -> Iterator[Content]:
    """Yield the databases of a server that runs in the cluster."""
    for name, text in json.loads(server.run("mysql", "-NBre", _LIST_DATABASES)).items():
        yield TenantMark.parse(text or "").content(MYSQL.kind, server.server_id, "Database", name)


def quoted(name: str) -> str:
    """Return a name as an identifier."""
    return "`" + name.replace("`", "``") + "`"


class MysqlClaim(TenantClaim, type="mysql.database"):
    """A database and its user. An attribute of the user is the mark."""

    password: Secret

    @contextmanager
    def admin(self) -> Iterator["_Admin"]:
        server = self.server
        try:
            with (
                reached(server) as address,
                _connect(self, address, server.user, server.password) as session,
            ):
                yield _Admin(self, address, session)
        except pymysql.MySQLError as error:
            raise StackwireError(
                f"{self.label} on {server.host}:{server.port}: {error.args[-1]}",
                "Check that the server runs, and its administrator's password and rights.",
            ) from None


def _connect(
    claim: MysqlClaim,
    address: tuple[str, int],
    user: Any,
    password: Any,
    database: str | None = None,
) -> "pymysql.Connection[Any]":
    encrypted = None
    if claim.server.access.tls:
        encrypted = ssl.create_default_context()
        encrypted.check_hostname = False
        encrypted.verify_mode = ssl.CERT_NONE  # As MySQL's own `--ssl-mode=REQUIRED`.
    return pymysql.connect(
        host=address[0],
        port=address[1],
        user=user,
        password=password.reveal().encode(),
        database=database,
        ssl=encrypted,
        ssl_disabled=claim.server.access.tls is False,
        connect_timeout=15,
        autocommit=True,
    )


@dataclass
class _Admin:
    claim: MysqlClaim
    address: tuple[str, int]
    session: "pymysql.Connection[Any]"

    def mark(self) -> str | None:
        query = "SELECT attribute FROM information_schema.user_attributes "
        if row := self._run(query + "WHERE user = %s AND host = '%%'", self.claim.name):
            return str(json.loads(row[0] or "{}").get("stackwire", ""))
        return "" if self.has_data() else None

    def provide(self) -> None:
        name = self.claim.name
        login = (
            name,
            self.claim.password.reveal(),
            json.dumps({"stackwire": str(self.claim.mark)}),
        )
        self._run(f"CREATE USER IF NOT EXISTS {_ACCOUNT} IDENTIFIED BY %s ATTRIBUTE %s", *login)
        self._run(f"ALTER USER {_ACCOUNT} IDENTIFIED BY %s ACCOUNT UNLOCK ATTRIBUTE %s", *login)
        self._run(f"CREATE DATABASE IF NOT EXISTS {_in_a_statement(name)}")
        # Without partial revokes, `_` and `%` in a grant stand for other databases too.
        is_literal = self._run("SELECT 1 FROM DUAL WHERE @@partial_revokes")
        pattern = name if is_literal else re.sub(r"[_%\\]", r"\\\g<0>", name)
        self._run(f"GRANT ALL ON {_in_a_statement(pattern)}.* TO {_ACCOUNT}", name)

    def set_mark(self, mark: str) -> None:
        attribute = json.dumps({"stackwire": mark})
        self._run(f"ALTER USER {_ACCOUNT} ATTRIBUTE %s", self.claim.name, attribute)

    def drop(self) -> None:
        self._run(f"DROP DATABASE IF EXISTS {_in_a_statement(self.claim.name)}")
        self._run(f"DROP USER {_ACCOUNT}", self.claim.name)

    def faults(self) -> dict[str, str]:
        if not self.has_data():
            return {"database": "gone"}
        return {} if self.user_with(self.claim.password.reveal()) else {"login": "refused"}

    def user_with(self, password: str) -> str | None:
        name = self.claim.name
        try:
            _connect(self.claim, self.address, name, Secret(password), name).close()
        except pymysql.OperationalError:
            return None
        return name

    def has_data(self) -> bool:
        query = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
        return bool(self._run(query, self.claim.name))

    def _run(self, statement: str, *texts: str) -> Any:
        """Return the first row, if there is one."""
        with self.session.cursor() as cursor:
            cursor.execute(statement, texts)
            return cursor.fetchone()


def _in_a_statement(name: str) -> str:
    return quoted(name).replace("%", "%%")
