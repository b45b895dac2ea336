"""The program of `postgres.backup`."""

from stackwire import Context
from stackwire.stores import PostgresBackupUnit
from stackwire.stores.postgres import POSTGRES_VERSION
from stackwire_units.stores import Dumper, back_up
from stackwire_units.stores.connections import ca_file_in_pod
from stackwire_units.stores.postgres.server import tls_variables

# A new pod's network policies take a moment to take effect.
_PRINT_VERSION = """for try in $(seq 30); do pg_isready --quiet && break; sleep 1; done
psql -XAtc 'SHOW server_version' | cut -d ' ' -f 1
"""
_PRINT_MARK = """psql -XAtc "SELECT shobj_description(datdba, 'pg_authid') FROM pg_database
WHERE datname = current_database()"
"""
# Objects that an extension has made, or that every database has, do not count.
_IS_EMPTY = """count=$(psql -XAtc "SELECT count(*) FROM (
  SELECT oid FROM pg_class UNION ALL SELECT oid FROM pg_proc UNION ALL SELECT oid FROM pg_type
  WHERE typtype IN ('d', 'e') UNION ALL SELECT oid FROM pg_largeobject_metadata
) AS objects WHERE oid >= 16384 AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')")
[ "$count" = 0 ]
"""


def program(ctx: Context[PostgresBackupUnit]) -> None:
    database = ctx.inputs.database
    parts = {"PGHOST": "host", "PGPORT": "port", "PGDATABASE": "database"}
    env: dict[str, object] = {**tls_variables(database.access.tls, ca_file_in_pod(database))}
    if login := database.backup_login:
        env |= {"PGUSER": login.user, "PGPASSWORD": login.password}
    else:
        parts |= {"PGUSER": "user", "PGPASSWORD": "password"}
    env |= {name: {"connection": "data", "value": part} for name, part in parts.items()}
    dumper = Dumper(
        image=ctx.args.image or database.access.image or f"postgres:{POSTGRES_VERSION}",
        uid=999,
        env=env,
        dump="pg_dump --format=custom",
        print_version=_PRINT_VERSION,
        print_mark=_PRINT_MARK,
        is_empty=_IS_EMPTY,
    )
    back_up(ctx, database, dumper)
