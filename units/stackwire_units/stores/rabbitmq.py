"""The programs of `rabbitmq.server` and `rabbitmq.existing-server`."""

import json
from dataclasses import replace

from stackwire import Context
from stackwire.stores import ExistingRabbitmqServerUnit, RabbitmqServer, RabbitmqServerUnit
from stackwire_units.stores import Dialect, Recipe, password_for, serve
from stackwire_units.stores.connections import existing_connection, uses_tls


def _url(tls: bool | None) -> str:
    return ("amqps" if tls else "amqp") + "://{user}:{password}@{host}:{port}/{database}"


RABBITMQ = Dialect("rabbitmq", 5672, _url)

_SETTINGS = {
    # The definitions are imported at every start, which updates an existing user's password.
    "definitions.import_backend": "local_filesystem",
    "definitions.local.path": "/etc/server/definitions.json",
    "distribution.listener.interface": "127.0.0.1",
    "log.console": "true",
    "log.file": "false",
}
_ENV = {
    "HOME": "/tmp",
    "ERL_EPMD_ADDRESS": "127.0.0.1",
    "RABBITMQ_NODENAME": "rabbit@localhost",
    "RABBITMQ_CONFIG_FILE": "/etc/server/rabbitmq.conf",
    "RABBITMQ_ENABLED_PLUGINS_FILE": "/etc/server/plugins",
    "RABBITMQ_MNESIA_BASE": "/data/rabbitmq",
    "RABBITMQ_LOG_BASE": "/tmp",
}
_WAY_TO_UPGRADE = (
    "RabbitMQ cannot downgrade, and upgrades to 4 only from 3.13. Before "
    "an upgrade, run `rabbitmqctl enable_feature_flag all` in the server's terminal."
)


def program(ctx: Context[RabbitmqServerUnit]) -> RabbitmqServerUnit.Outputs:
    password = password_for(ctx)
    everything = dict.fromkeys(("configure", "write", "read"), ".*")
    definitions = {
        "users": [{"name": "admin", "password": password.reveal(), "tags": ["administrator"]}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "admin", "vhost": "/", **everything}],
    }
    settings = _SETTINGS | ctx.args.settings
    recipe = Recipe(
        dialect=RABBITMQ,
        image="rabbitmq",
        uid=999,
        user="admin",
        password=password,
        database="/",
        start="exec rabbitmq-server",
        files={
            "rabbitmq.conf": "".join(f"{name} = {value}\n" for name, value in settings.items()),
            "definitions.json": json.dumps(definitions),
            "plugins": "[].\n",
        },
        env=_ENV,
        # rabbitmqctl is not interactive, so the terminal opens a shell.
        client=["sh", "-c", "rabbitmqctl list_queues; exec sh"],
        can_follow=_can_follow,
        way_to_upgrade=_WAY_TO_UPGRADE,
    )
    return RabbitmqServerUnit.Outputs(connection=serve(ctx, RabbitmqServer, recipe))


def existing(ctx: Context[ExistingRabbitmqServerUnit]) -> ExistingRabbitmqServerUnit.Outputs:
    dialect = replace(RABBITMQ, port=5671) if uses_tls(ctx) else RABBITMQ
    return ExistingRabbitmqServerUnit.Outputs(
        connection=existing_connection(ctx, RabbitmqServer, dialect)
    )


def _can_follow(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
    if old[0] == new[0]:
        return old <= new
    return old >= (3, 13) and new[0] == old[0] + 1
