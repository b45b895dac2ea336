"""The program and the claim of `postgres.database`."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager

import psycopg

from stackwire import Content, Context, Secret, StackwireError
from stackwire.stores import BackupLogin, PostgresDatabase, PostgresDatabaseUnit
from stackwire_units.kit import ServerPod, Shell, offer_access, performed, random_text
from stackwire_units.stores import TenantClaim, TenantMarker, open_tunnel, password_for
from stackwire_units.stores.connections import ca_file, remedy_for
from stackwire_units.stores.postgres.admin import PostgresAdmin, own_name
from stackwire_units.stores.postgres.loader import PostgresLoader
from stackwire_units.stores.postgres.server import POSTGRES

_LIST_DATABASES = """SELECT coalesce(json_object_agg(datname,
  CASE WHEN pg_get_userbyid(datdba) = datname
  THEN shobj_description(datdba, 'pg_authid') END), '{}')
FROM pg_database WHERE NOT datistemplate AND datname <> 'postgres'"""


def program(ctx: Context[PostgresDatabaseUnit]) -> PostgresDatabaseUnit.Outputs:
    server = ctx.inputs.server
    claim = PostgresClaim.of(ctx, "Database", password=Secret(""))
    password = password_for(ctx, recover=lambda: claim.recovered_password(ctx))
    # A derived password survives a loss of the state, and rotates with the database's password.
    derived = ctx.derived_secret(f"backup password {claim.name} {password.reveal()}")
    backup_password = derived or ctx.generated("backup password", random_text)
    extensions = ctx.args.extensions
    declared = {"password": password, "extensions": extensions or None}
    settings = {"password": password, "backup_password": backup_password, "extensions": extensions}
    claim = claim.model_copy(update={**settings, "declared": declared})
    ctx.claim(claim)

    if claim.has_running_server and not ctx.is_offline:
        performed(ctx, claim.provide)
    if pods := server.access.pods:
        login = {"PGUSER": claim.name, "PGDATABASE": claim.name}
        offer_access(ctx, pods, client=["psql"], variables=login)
    ctx.status("database", claim.name)
    fields = POSTGRES.tenant_fields(server, claim.name, claim.name, password)
    backup_login = BackupLogin(user=own_name("backup", claim.name), password=backup_password)
    return PostgresDatabaseUnit.Outputs(
        connection=PostgresDatabase(backup_login=backup_login, **claim.entity_fields(ctx), **fields)
    )


def databases_on(server: ServerPod) -> Iterator[Content]:
    """Yield the databases of a server that runs in the cluster."""
    for name, text in json.loads(server.run("psql", "-XAtc", _LIST_DATABASES)).items():
        yield TenantMarker.parse(text or "").content(
            POSTGRES.kind, server.server_id, "Database", name
        )


class PostgresClaim(TenantClaim, type="postgres.database"):
    """A PostgreSQL database and its role. The role's comment is the ownership marker."""

    password: Secret
    backup_password: Secret = Secret("")
    extensions: list[str] = []
    move_tools = ("pg_dump",)

    @contextmanager
    def admin(self) -> Iterator[PostgresAdmin]:
        server = self.server
        try:
            with (
                open_tunnel(server) as address,
                ca_file(server) as authorities,
                closing(
                    PostgresAdmin(server, address, authorities, self.name, self.password)
                ) as admin,
            ):
                yield admin
        except psycopg.Error as error:
            why = error.diag.message_primary or str(error).strip().rpartition("failed: ")[2]
            raise StackwireError(
                f"{self.label} on {server.host}:{server.port}: {why}",
                remedy_for(str(error)),
            ) from None

    def provide(self) -> None:
        with self.admin() as admin:
            admin.allow_writes()
            admin.provide(str(self.mark), self.backup_password)
            admin.provide_inside(self.name, self.extensions)

    @contextmanager
    def loader(self, shell: Shell) -> Iterator[PostgresLoader]:
        with self.admin() as admin:
            yield PostgresLoader(admin, shell, self.extensions)
