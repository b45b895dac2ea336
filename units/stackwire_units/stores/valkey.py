from stackwire import Context
from stackwire.k8s import Probe
from stackwire.stores import ExistingValkeyServerUnit, ValkeyServer, ValkeyServerUnit
from stackwire_units.stores import Dialect, Recipe, password_for, serve
from stackwire_units.stores.kit.existing import described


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
    )
    return ValkeyServerUnit.Outputs(connection=serve(ctx, ValkeyServer, recipe))


def existing(ctx: Context[ExistingValkeyServerUnit]) -> ExistingValkeyServerUnit.Outputs:
    return ExistingValkeyServerUnit.Outputs(connection=described(ctx, ValkeyServer, VALKEY))
