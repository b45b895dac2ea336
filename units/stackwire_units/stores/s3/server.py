"""The programs of `s3.server` and `s3.existing-server`."""

import json

from stackwire import Context, StackwireError
from stackwire.k8s import Probe
from stackwire.stores import ExistingS3ServerUnit, S3Server, S3ServerUnit
from stackwire_units.stores import Dialect, Recipe, password_for, serve
from stackwire_units.stores.connections import existing_connection, port_of, uses_tls

PORT = 8333
_HTTPS_PORT = 443
S3 = Dialect("s3", _HTTPS_PORT, lambda tls: ("https" if tls else "http") + "://{host}:{port}")

_SETTINGS = {
    "dir": "/data",
    # Only the S3 API authenticates callers, so SeaweedFS's other services listen on loopback.
    "ip": "127.0.0.1",
    "ip.bind": "127.0.0.1",
    "s3": "true",
    "s3.ip.bind": "0.0.0.0",
    "s3.port": str(PORT),
    "s3.port.iceberg": "0",
    "s3.config": "/etc/server/s3.json",
    "s3.iam.readOnly": "false",
    "master.peers": "none",
    "master.telemetry": "false",
    # Each bucket needs its own volume files, so smaller files leave room for more buckets.
    "master.volumeSizeLimitMB": "256",
    "volume.max": "0",
    "volume.preStopSeconds": "0",
}


def program(ctx: Context[S3ServerUnit]) -> S3ServerUnit.Outputs:
    password = password_for(ctx)
    admin = {
        "name": "admin",
        "credentials": [{"accessKey": "admin", "secretKey": password.reveal()}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    recipe = Recipe(
        dialect=Dialect(S3.kind, PORT, S3.url),
        image="chrislusf/seaweedfs",
        uid=1000,
        user="admin",
        password=password,
        start='cd /data; exec weed -logtostderr=true server "$@"',
        arguments=[f"-{name}={value}" for name, value in (_SETTINGS | ctx.args.settings).items()],
        files={"s3.json": json.dumps({"identities": [admin]})},
        env={"HOME": "/tmp", "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
        probe=Probe(path="/healthz"),
        client=["weed", "shell", "-master=127.0.0.1:9333"],
        has_private_ports=True,
    )
    return S3ServerUnit.Outputs(connection=serve(ctx, S3Server, recipe))


def existing(ctx: Context[ExistingS3ServerUnit]) -> ExistingS3ServerUnit.Outputs:
    args = ctx.args
    tls = bool(uses_tls(ctx) or (args.tls is None and port_of(ctx, S3) == _HTTPS_PORT))
    host = args.host or (None if ctx.inputs.service else f"s3.{args.region}.amazonaws.com")
    if tls and (args.through_cluster or ctx.inputs.service):
        raise StackwireError(
            "Stackwire cannot verify the S3 server's TLS certificate when it connects through "
            "the cluster",
            "Set a `host` that is directly reachable, or set `tls: false` and a `port` without "
            "TLS.",
        )
    through_cluster = False if tls else args.through_cluster
    connection = existing_connection(
        ctx, S3Server, S3, host=host, tls=tls, through_cluster=through_cluster
    )
    return ExistingS3ServerUnit.Outputs(connection=connection)
