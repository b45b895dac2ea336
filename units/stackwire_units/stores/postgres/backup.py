from stackwire import Context
from stackwire.stores import PostgresBackupUnit
from stackwire.stores.postgres import POSTGRES_VERSION
from stackwire_units.stores.kit.backups import Dumper, back_up
from stackwire_units.stores.postgres.server import SSL_MODES

_DUMP = """pg_dump --format=custom --file=/tmp/dump
psql --tuples-only --no-align --output=/tmp/tables --command='SELECT relid FROM pg_stat_user_tables'
"""
# In one transaction, so that a restore that fails changes nothing. An extension's comment is its
# owner's, who is the administrator.
_LOAD = """pg_restore --list /tmp/dump > /tmp/all
grep -v ' COMMENT - EXTENSION ' /tmp/all > /tmp/wanted
pg_restore --no-owner --no-privileges --use-list=/tmp/wanted --file=/tmp/dump.sql /tmp/dump
psql --quiet --output=/dev/null --single-transaction --set=ON_ERROR_STOP=on \\
  --command="SET lock_timeout = '60s'" --command='DROP OWNED BY CURRENT_USER CASCADE' \\
  --command='CREATE SCHEMA IF NOT EXISTS public' --file=/tmp/dump.sql
"""


def program(ctx: Context[PostgresBackupUnit]) -> None:
    dumper = Dumper(
        image=f"postgres:{POSTGRES_VERSION}",
        uid=999,
        parts={
            "PGHOST": "host",
            "PGPORT": "port",
            "PGUSER": "user",
            "PGPASSWORD": "password",
            "PGDATABASE": "database",
        },
        env={"PGSSLMODE": SSL_MODES[ctx.inputs.database.access.tls]},
        probe="pg_isready --quiet",
        dump=_DUMP,
        load=_LOAD,
        suffix="dump",
    )
    back_up(ctx, dumper)
