from stackwire import Context, Secret, StackwireError
from stackwire.stores import MysqlBackupUnit
from stackwire.stores.mysql import MYSQL_VERSION
from stackwire_units.stores.kit.backups import Dumper, back_up
from stackwire_units.stores.mysql.database import quoted

_LOGIN = (
    '--host="$HOST" --port="$PORT" --user="$NAME" --ssl-mode="$SSL_MODE" '
    "--default-character-set=utf8mb4"
)
_DUMP = f"""mysqldump {_LOGIN} --single-transaction --routines --events \\
  --no-tablespaces --set-gtid-purged=OFF --result-file=/tmp/dump.sql -- "$NAME"
gzip < /tmp/dump.sql > /tmp/dump
mysql {_LOGIN} --database="$NAME" --execute="SHOW TABLES" > /tmp/tables
"""
# Unpacked first, so that a damaged backup drops nothing.
_LOAD = f"""gzip -d < /tmp/dump > /tmp/dump.sql
mysql {_LOGIN} --execute="$EMPTY_IT"
mysql {_LOGIN} --database="$NAME" < /tmp/dump.sql
"""


def program(ctx: Context[MysqlBackupUnit]) -> None:
    database = ctx.inputs.database
    # It escapes these once too often as it looks for routines, and every backup would fail.
    if set(database.database) & set("'\"\\"):
        cause = "mysqldump cannot dump a database with a quote or a backslash in its name"
        raise StackwireError(cause, "Give the database another name.")
    name = quoted(database.database)
    dumper = Dumper(
        image=f"mysql:{MYSQL_VERSION}",
        uid=999,
        parts={"HOST": "host", "PORT": "port", "NAME": "database", "MYSQL_PWD": "password"},
        env={
            "SSL_MODE": "REQUIRED" if database.access.tls else "PREFERRED",
            # From a Secret, where Kubernetes leaves a `$(…)` in the name alone.
            "EMPTY_IT": Secret(f"DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name}"),
        },
        probe=f"mysqladmin {_LOGIN} ping > /dev/null 2>&1",
        dump=_DUMP,
        load=_LOAD,
        suffix="sql.gz",
    )
    back_up(ctx, dumper)
