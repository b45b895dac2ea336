"""The programs of `valkey.server` and `valkey.existing-server`."""

import time
from collections.abc import Mapping
from functools import partial

from stackwire import Context, StackwireError
from stackwire.k8s import Probe
from stackwire.stores import ExistingValkeyServerUnit, ValkeyServer, ValkeyServerUnit
from stackwire_units.kit import ServerPod
from stackwire_units.stores import Dialect, Recipe, password_for, serve
from stackwire_units.stores.connections import existing_connection


def _url(tls: bool | None) -> str:
    return ("rediss" if tls else "redis") + "://{user}:{password}@{host}:{port}/{database}"


VALKEY = Dialect("valkey", 6379, _url)


def program(ctx: Context[ValkeyServerUnit]) -> ValkeyServerUnit.Outputs:
    password = password_for(ctx)
    escaped = "".join(f"\\x{byte:02x}" for byte in password.reveal().encode())
    settings = {"dir": "/data", "appendonly": "yes", "requirepass": f'"{escaped}"'}
    # A value may be several words, as for `save`. An empty one must be quoted.
    settings |= {name: value or '""' for name, value in ctx.args.settings.items()}
    recipe = Recipe(
        dialect=VALKEY,
        image="valkey/valkey",
        uid=999,
        user="default",
        password=password,
        database="0",
        start="exec valkey-server /etc/server/valkey.conf",
        files={"valkey.conf": "".join(f"{name} {value}\n" for name, value in settings.items())},
        env={"REDISCLI_AUTH": password, "HOME": "/tmp"},
        probe=Probe(command=["valkey-cli", "-e", "ping"]),
        client=["valkey-cli"],
        before_change=partial(_persist_keys, ctx, settings),
    )
    return ValkeyServerUnit.Outputs(connection=serve(ctx, ValkeyServer, recipe))


def _persist_keys(
    ctx: Context[ValkeyServerUnit],
    settings: Mapping[str, str],
    server: ServerPod | None,
    files: Mapping[str, str],
) -> None:
    """Before `appendonly` changes, write the keys to the file that the restarted server will read.

    That file is the append-only log if `appendonly` is on, and otherwise the snapshot. The file
    that was not in use may be outdated.
    """
    uses_log = _uses_log(settings)
    old = dict(line.split(" ", 1) for line in files["valkey.conf"].splitlines())
    if uses_log == _uses_log(old):
        return
    if not server:
        raise StackwireError(
            "`appendonly` can change only while the server runs, or keys would be lost",
            "Undo the change, run until the server is ready, and then change `appendonly` again.",
        )
    if uses_log:
        server.run("valkey-cli", "-e", "CONFIG", "SET", "appendonly", "yes")
        busy = ("aof_rewrite_in_progress:1", "aof_rewrite_scheduled:1")
        while any(
            flag in (info := server.run("valkey-cli", "INFO", "persistence")) for flag in busy
        ):
            ctx.progress("writing the keys to the append-only log")
            time.sleep(0.2)
        if "aof_last_bgrewrite_status:ok" not in info:
            raise StackwireError(
                "Valkey could not write its keys to the append-only log", "Check the server's logs."
            )
    else:
        # With a snapshot rule set, the server also saves when it stops.
        server.run("valkey-cli", "-e", "CONFIG", "SET", "save", "3600 1")
        server.run("valkey-cli", "-e", "SAVE")


def _uses_log(settings: Mapping[str, str]) -> bool:
    values = [value for name, value in settings.items() if name.lower() == "appendonly"]
    return values[-1].strip("\"'").lower() == "yes"


def existing(ctx: Context[ExistingValkeyServerUnit]) -> ExistingValkeyServerUnit.Outputs:
    return ExistingValkeyServerUnit.Outputs(
        connection=existing_connection(ctx, ValkeyServer, VALKEY)
    )
