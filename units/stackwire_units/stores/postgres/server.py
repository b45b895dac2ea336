"""The programs of `postgres.server` and `postgres.existing-server`."""

from stackwire import Context
from stackwire.k8s import Probe
from stackwire.stores import ExistingPostgresServerUnit, PostgresServer, PostgresServerUnit
from stackwire_units.stores import Dialect, Recipe, Upgrade, password_for, serve
from stackwire_units.stores.connections import existing_connection

PSQL = "psql -Xq --set=ON_ERROR_STOP=on > /dev/null"
# An extension fills its own tables, and another version of the extension may add other rows.
USER_TABLES = """relkind = 'r' AND relpersistence <> 't'
  AND nspname NOT IN ('pg_catalog', 'information_schema')
  AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')"""


def count_rows(condition: str = "true") -> str:
    """Return a script that prints `TABLE|ROWS` for the tables that meet an SQL condition."""
    return rf"""psql -XAtq --set=ON_ERROR_STOP=on <<'SQL'
SET search_path = pg_catalog;
SET row_security = off;
SELECT format('SELECT %L, count(*) FROM ONLY %1$s', format('%I.%I', nspname, relname))
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE {USER_TABLES} AND {condition}
ORDER BY 1 \gexec
SQL
"""


def without_line(start: str, *, until: str) -> str:
    """Return a shell filter that drops lines beginning with `start`, up to the line `until`."""
    return f"""{{
  while IFS= read -r line; do
    case $line in '{start}'*) ;; *) printf '%s\\n' "$line" ;; esac
    case $line in '{until}'*) break ;; esac
  done
  cat
}}"""


_SSL_MODES = {None: "prefer", True: "require", False: "disable"}


def tls_settings(tls: bool | None, ca_file: str | None) -> dict[str, str]:
    """Return libpq's TLS connection parameters."""
    if ca_file:
        return {"sslmode": "verify-full", "sslrootcert": ca_file}
    return {"sslmode": _SSL_MODES[tls]}


def tls_variables(tls: bool | None, ca_file: str | None) -> dict[str, str]:
    return {f"PG{name.upper()}": value for name, value in tls_settings(tls, ca_file).items()}


def _url(tls: bool | None) -> str:
    query = "" if tls is None else f"?sslmode={_SSL_MODES[tls]}"
    return "postgresql://{user}:{password}@{host}:{port}/{database}" + query


POSTGRES = Dialect("postgres", 5432, _url, "sslmode=verify-full&sslrootcert={ca}")

_INITDB = """  rm -rf /data/new
  initdb --pgdata=/data/new --username=postgres --auth=reject --encoding=UTF8 \\
    --locale=C.UTF-8 --locale-provider=icu --icu-locale=en-US"""
# initdb writes to another folder, so an interrupted first start leaves no half-created PGDATA.
_START = f"""if [ ! -d "$PGDATA" ]; then
{_INITDB}
  mv /data/new "$PGDATA"
fi
chmod 0700 "$PGDATA"
postgres --single -c exit_on_error=on -c config_file=/etc/server/postgresql.conf postgres \\
  < /etc/server/start.sql > /dev/null
exec postgres -c config_file=/etc/server/postgresql.conf
"""
# The password is read from a file, so that no log of statements has it.
_START_SQL = (
    "DO $$ BEGIN EXECUTE format('ALTER ROLE postgres PASSWORD %L', "
    "pg_read_file('/etc/server/password')); END $$;\n"
    "REVOKE ALL ON DATABASE postgres, template1 FROM PUBLIC;\n"
)
_WAY_TO_UPGRADE = (
    "To go back to an older major version, add a second server, wire each database to that server, "
    "and run with `--move-data DATABASE`."
)
_LOCAL_ONLY = "-c config_file=/etc/server/postgresql.conf -c listen_addresses="
_CLOSED_DATABASES = (
    "SELECT datname FROM pg_database WHERE NOT (datallowconn OR datname = 'template0')"
)
_COUNT_ALL_ROWS = f"""count_rows() {{
  checked psql -XAtc 'SELECT datname FROM pg_database WHERE datallowconn ORDER BY 1' |
    while IFS= read -r name; do
      echo "$name"
      PGDATABASE=$name {count_rows()}    done
}}
"""
_UPGRADE = Upgrade(
    start_old=f"""chmod 0700 "$PGDATA"
pg_ctl start --timeout=3600 --log=/tmp/old.log --options='{_LOCAL_ONLY}' || cat /tmp/old.log >&2
pg_isready
""",
    load=f"""closed=$(psql -XAtc "{_CLOSED_DATABASES}")
[ -z "$closed" ] || {{ echo "databases that allow no connections: $closed" >&2; exit 1; }}
{_COUNT_ALL_ROWS}{_INITDB}
pg_ctl start --pgdata=/data/new --log=/tmp/new.log --options='{_LOCAL_ONLY} -p 5433' ||
  {{ cat /tmp/new.log >&2; exit 1; }}
checked pg_dumpall | {without_line("CREATE ROLE postgres;", until="CREATE ROLE postgres;")} |
  PGPORT=5433 {PSQL}
count_rows > /tmp/old.rows
export PGPORT=5433
count_rows > /tmp/new.rows
[ "$(cat /tmp/old.rows)" = "$(cat /tmp/new.rows)" ] ||
  {{ echo 'the copy has other rows' >&2; exit 1; }}
vacuumdb --all --analyze-only --quiet
pg_ctl stop --pgdata=/data/new --timeout=3600
cp "$PGDATA/postgresql.auto.conf" /data/new
""",
    stop_old="pg_ctl stop --timeout=3600",
    switch="""if [ -d /data/new ]; then
  [ ! -d "$PGDATA" ] || mv "$PGDATA" /data/old
  mv /data/new "$PGDATA"
  sync
fi
rm -rf /data/old
""",
    discard="rm -rf /data/new",
)


def program(ctx: Context[PostgresServerUnit]) -> PostgresServerUnit.Outputs:
    password = password_for(ctx)
    settings = {
        "listen_addresses": "*",
        "unix_socket_directories": "/tmp",
        "hba_file": "/etc/server/pg_hba.conf",
        **ctx.args.settings,
    }
    lines = [f"{name} = {_quoted(value)}" for name, value in settings.items()]
    recipe = Recipe(
        dialect=POSTGRES,
        image="postgres",
        uid=70 if "alpine" in (ctx.args.image or ctx.args.version).rpartition(":")[2] else 999,
        user="postgres",
        password=password,
        database="postgres",
        start=_START,
        files={
            "password": password.reveal(),
            "start.sql": _START_SQL,
            "postgresql.conf": "\n".join(["include '/data/postgres/postgresql.conf'", *lines, ""]),
            "pg_hba.conf": "local all all trust\nhost all all all scram-sha-256\n",
        },
        env={"PGDATA": "/data/postgres", "PGHOST": "/tmp", "PGUSER": "postgres", "HOME": "/tmp"},
        probe=Probe(command=["pg_isready", "--host=127.0.0.1"]),
        client=["psql"],
        can_follow=lambda old, new: old[0] == new[0],
        upgrade=_UPGRADE,
        way_to_upgrade=_WAY_TO_UPGRADE,
    )
    return PostgresServerUnit.Outputs(connection=serve(ctx, PostgresServer, recipe))


def existing(ctx: Context[ExistingPostgresServerUnit]) -> ExistingPostgresServerUnit.Outputs:
    return ExistingPostgresServerUnit.Outputs(
        connection=existing_connection(ctx, PostgresServer, POSTGRES)
    )


def _quoted(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace("'", "''")
    return f"'{escaped}'"
