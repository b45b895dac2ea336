"""The programs of `mysql.server` and `mysql.existing-server`."""

from pymysql.converters import escape_string

from stackwire import Context, Secret
from stackwire.k8s import Probe
from stackwire.stores import ExistingMysqlServerUnit, MysqlServer, MysqlServerUnit
from stackwire_units.stores import Dialect, Recipe, password_for, serve
from stackwire_units.stores.connections import existing_connection


def _url(tls: bool | None) -> str:
    return "mysql://{user}:{password}@{host}:{port}/{database}" + "?ssl-mode=REQUIRED" * bool(tls)


MYSQL = Dialect("mysql", 3306, _url, "ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}")

# Initialise in a temporary folder, so that an interrupted first start is not taken for complete.
_START = """if [ ! -d /data/mysql ]; then
  rm -rf /data/new
  mysqld --defaults-file=/etc/server/my.cnf --initialize-insecure --datadir=/data/new
  mv /data/new /data/mysql
fi
rm -f /tmp/mysql.sock.lock
exec mysqld --defaults-file=/etc/server/my.cnf --init-file=/etc/server/start.sql
"""
_START_SQL = """SET sql_mode = '';
CREATE USER IF NOT EXISTS 'root'@'%';
ALTER USER 'root'@'%' IDENTIFIED BY '{password}', 'root'@'localhost' IDENTIFIED BY '{password}';
GRANT ALL ON *.* TO 'root'@'%' WITH GRANT OPTION;
"""
_SETTINGS = {
    "datadir": "/data/mysql",
    "socket": "/tmp/mysql.sock",
    "pid_file": "/tmp/mysql.pid",
    "secure_file_priv": "NULL",
    "skip_name_resolve": "ON",
    "mysqlx": "OFF",
}
_WAY_TO_UPGRADE = (
    "MySQL cannot downgrade, and must upgrade from 8.0 through 8.4. For any other change, "
    "add a second server, wire each database to that server, and run with `--move-data DATABASE`."
)


def program(ctx: Context[MysqlServerUnit]) -> MysqlServerUnit.Outputs:
    password = password_for(ctx)
    # Without a replica, the binary log only fills the volume. Setting `log_bin` enables it again.
    server = ["[mysqld]", "skip_log_bin", *_options(_SETTINGS | ctx.args.settings)]
    recipe = Recipe(
        dialect=MYSQL,
        image="mysql",
        uid=999,
        user="root",
        password=password,
        start=_START,
        files={
            "my.cnf": "\n".join([*server, *client_options("root", password)]),
            "start.sql": _START_SQL.format(password=escape_string(password.reveal())),
        },
        env={"MYSQL_HOME": "/etc/server", "HOME": "/tmp"},
        probe=Probe(command=["mysql", "--host=127.0.0.1", "--execute=DO 1"]),
        client=["mysql"],
        can_follow=_can_follow,
        way_to_upgrade=_WAY_TO_UPGRADE,
    )
    return MysqlServerUnit.Outputs(connection=serve(ctx, MysqlServer, recipe))


def existing(ctx: Context[ExistingMysqlServerUnit]) -> ExistingMysqlServerUnit.Outputs:
    return ExistingMysqlServerUnit.Outputs(connection=existing_connection(ctx, MysqlServer, MYSQL))


def client_options(user: str, password: Secret) -> list[str]:
    """Return the lines of an option file with which a client in the server's pod logs in."""
    login = {"user": user, "password": password.reveal(), "socket": _SETTINGS["socket"]}
    login["default_character_set"] = "utf8mb4"  # The pod has no locale to infer it from.
    return ["[client]", *_options(login), ""]


def _can_follow(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
    skips_a_series = old < (8, 4) and new[0] > 8
    return old <= new and new[0] - old[0] <= 1 and not skips_a_series


def _options(settings: dict[str, str]) -> list[str]:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
    return [f'{name}="{value.translate(escapes)}"' for name, value in settings.items()]
