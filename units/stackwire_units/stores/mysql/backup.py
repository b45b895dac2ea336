"""The program of `mysql.backup`."""

from stackwire import Context, StackwireError
from stackwire.stores import MysqlBackupUnit
from stackwire.stores.mysql import MYSQL_VERSION
from stackwire_units.stores import Dumper, back_up
from stackwire_units.stores.connections import ca_file_in_pod
from stackwire_units.stores.mysql.database import CLIENT_FLAGS, DUMP, tls_variables

# Wait for the server: a new pod's network policies take a moment to apply.
_PRINT_VERSION = f"""for try in $(seq 30); do
  mysqladmin {CLIENT_FLAGS} ping > /dev/null 2>&1 && break
  sleep 1
done
mysql {CLIENT_FLAGS} -NBe 'SELECT version()'
"""
_PRINT_MARKER = f"""mysql {CLIENT_FLAGS} -NBe "SELECT attribute->>'\\$.stackwire'
FROM information_schema.user_attributes WHERE concat(user, '@', host) = current_user()"
"""
_IS_EMPTY = f"""found=$(mysql {CLIENT_FLAGS} --database="$DATABASE" -NBe "SHOW TABLES; SHOW EVENTS;
SELECT 1 FROM information_schema.routines WHERE routine_schema = database()")
[ -z "$found" ]
"""


def program(ctx: Context[MysqlBackupUnit]) -> None:
    database = ctx.inputs.database
    # mysqldump escapes these characters twice when it looks for routines.
    if set(database.database) & set("'\"\\"):
        cause = "mysqldump cannot dump a database with a quote or a backslash in its name"
        raise StackwireError(cause, "Rename the database.")
    parts = {
        "HOST": "host",
        "PORT": "port",
        "LOGIN": "user",
        "MYSQL_PWD": "password",
        "DATABASE": "database",
    }
    env = {name: {"connection": "data", "value": part} for name, part in parts.items()}
    dumper = Dumper(
        image=ctx.args.image or database.access.image or f"mysql:{MYSQL_VERSION}",
        uid=999,
        env={**env, **tls_variables(database.access.tls, ca_file_in_pod(database))},
        dump=DUMP,
        print_version=_PRINT_VERSION,
        print_mark=_PRINT_MARKER,
        is_empty=_IS_EMPTY,
    )
    back_up(ctx, database, dumper)
