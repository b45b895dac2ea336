"""The environment variables and CA files that a workload gets from its wired connections."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, TypeVar

import certifi

from stackwire import Late, Secret, StackwireError
from stackwire.k8s import Cluster, ConfigMap, Connection, Container, EnvSource, Mount, WorkloadUnit
from stackwire.k8s.entities import CA_FOLDER, CONNECTION_PARTS, PLACEHOLDER, ca_path
from stackwire_units.k8s.pod_template import containers_of, secret_key
from stackwire_units.kit import Applied, Objects, Placement, checksum, manifest

C = TypeVar("C", bound=Container)
CA_VOLUME = "stackwire-ca"


def with_default_variables(
    args: WorkloadUnit.Args, connections: Mapping[str, Connection]
) -> WorkloadUnit.Args:
    """Return the args with `NAME_URL`, `NAME_HOST` and so on added to every container, for each
    connection that no variable refers to.
    """
    read = {
        source.connection
        for container in containers_of(args, "").values()
        for source in container.env.values()
        if isinstance(source, EnvSource)
    }
    defaults = {
        re.sub(r"\W", "_", f"{name}_{part}").upper(): EnvSource(connection=name, value=part)
        for name in connections
        if name not in read
        for part in CONNECTION_PARTS
    }
    return _for_each_container(args, lambda container: {"env": defaults | container.env})


def with_ca_files(
    objects: Objects,
    place: Placement,
    name: str,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
) -> tuple[WorkloadUnit.Args, WorkloadUnit.Inputs, list[Applied]]:
    """Create a ConfigMap with the CA certificates of a workload's connections, and mount it in
    every container.

    Returns the updated args and inputs, and the applied ConfigMap, if any.
    """
    verified = {
        PurePosixPath(ca_path(connection.host)).name: connection
        for connection in inputs.connections.values()
        if connection.ca is not None
    }
    if not verified:
        return args, inputs, []
    files = {file: trusted_certificates(connection) for file, connection in verified.items()}
    applied = objects.apply(manifest("v1", "ConfigMap", place.namespace, name, data=files))
    # The checksum leaves out the public CA bundle, so that a newer bundle does not restart pods.
    digest = checksum({file: connection.ca for file, connection in verified.items()})
    config = ConfigMap(**place.located(name), keys=list(files), checksum=digest)
    mounts = {CA_FOLDER: Mount(source=CA_VOLUME)}
    return (
        _for_each_container(args, lambda container: {"mounts": mounts | container.mounts}),
        inputs.model_copy(update={"config": {**inputs.config, CA_VOLUME: config}}),
        [applied],
    )


def trusted_certificates(connection: Connection) -> str:
    """Return the CA certificates that verify a connection's server, in PEM format."""
    return connection.ca or re.sub(r"(?m)^(#.*)?\n", "", certifi.contents())


def connection_variables(
    args: WorkloadUnit.Args, main: str, connections: Mapping[str, Connection]
) -> dict[str, Late[Secret]]:
    """Return the values of the environment variables that come from connections, by their keys in
    the workload's Secret.
    """
    return {
        secret_key(name, variable): connections[source.connection].text(source.value)
        for name, container in containers_of(args, main).items()
        for variable, source in container.env.items()
        if isinstance(source, EnvSource) and source.connection
    }


def non_secret_keys(args: WorkloadUnit.Args, main: str) -> list[str]:
    """Return the keys of connection variables in the workload's Secret whose values contain no
    password.
    """
    return [
        secret_key(name, variable)
        for name, container in containers_of(args, main).items()
        for variable, source in container.env.items()
        if isinstance(source, EnvSource) and source.connection
        if {"url", "password"}.isdisjoint([source.value, *PLACEHOLDER.findall(source.value)])
    ]


def without_credentials(connections: Mapping[str, Connection]) -> dict[str, Connection]:
    """Return the connections with stable placeholders for credentials and addresses, for a Job's
    checksum.

    A new password or address must not rerun a Job, but a recreated database must.
    """

    def normalized(connection: Connection) -> Connection:
        incarnation = getattr(connection, "incarnation", "")
        current = connection.host, connection.port, connection.database
        host, port, database = getattr(connection, "first_address", None) or current
        url = Secret(f"{host}:{port}/{database} {incarnation}")
        credentials = {"user": incarnation, "password": Secret(incarnation), "url": url}
        return connection.model_copy(
            update={"host": host, "port": port, "database": database} | credentials
        )

    return {name: normalized(connection) for name, connection in connections.items()}


def require_same_cluster(connections: Mapping[str, Connection], cluster: Cluster) -> None:
    for name, connection in connections.items():
        if connection.service and connection.service.cluster.id != cluster.id:
            raise StackwireError(
                f"the connection '{name}' leads to a Service in another cluster",
                "Expose the Service outside its cluster, and declare it here as an existing "
                "server.",
            )


def _for_each_container(
    args: WorkloadUnit.Args, changes: Callable[[Container], dict[str, Any]]
) -> WorkloadUnit.Args:
    def changed(container: C) -> C:
        return container.model_copy(update=changes(container))

    others = {
        "containers": {name: changed(container) for name, container in args.containers.items()},
        "init_containers": {
            name: changed(container) for name, container in args.init_containers.items()
        },
    }
    return changed(args).model_copy(update=others)
