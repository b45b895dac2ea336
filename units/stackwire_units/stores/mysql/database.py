import json
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pymysql

from stackwire import Content, Context, Secret, StackwireError
from stackwire.stores import MysqlDatabase, MysqlDatabaseUnit
from stackwire_units.kit import ServerPod, Shell, offer_access, performed
from stackwire_units.stores import TenantClaim, TenantMark, password_for, reached
from stackwire_units.stores.kit.tls import ca_file, remedy_for
from stackwire_units.stores.mysql.admin import MysqlAdmin
from stackwire_units.stores.mysql.loader import MysqlLoader
from stackwire_units.stores.mysql.server import MYSQL, client_options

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
        # What the administrator defined here, the database's own user could not back up.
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
        yield TenantMark.parse(text or "").content(MYSQL.kind, server.server_id, "Database", name)


class MysqlClaim(TenantClaim, type="mysql.database"):
    """A database and its user. An attribute of the user is the mark."""

    password: Secret
    move_tools = ("mysqldump",)

    @contextmanager
    def admin(self) -> Iterator[MysqlAdmin]:
        server = self.server
        try:
            with (
                reached(server) as address,
                ca_file(server) as authorities,
                closing(
                    MysqlAdmin(server, address, authorities, self.name, self.password)
                ) as admin,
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
