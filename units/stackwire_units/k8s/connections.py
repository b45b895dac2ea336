"""The variables that a workload gets from its connections."""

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
    """Give every container `NAME_URL` and so on, of each connection that no variable reads."""
    read = {
        source.connection
        for container in containers_of(args, "").values()
        for source in container.env.values()
        if isinstance(source, EnvSource)
    }
    usual = {
        re.sub(r"\W", "_", f"{name}_{part}").upper(): EnvSource(connection=name, value=part)
        for name in connections
        if name not in read
        for part in CONNECTION_PARTS
    }
    return _for_each_container(args, lambda container: {"env": usual | container.env})


def with_ca_files(
    objects: Objects,
    place: Placement,
    name: str,
    args: WorkloadUnit.Args,
    inputs: WorkloadUnit.Inputs,
) -> tuple[WorkloadUnit.Args, WorkloadUnit.Inputs, list[Applied]]:
    """Give every container the files with which it verifies its connections' certificates."""
    verified = {
        PurePosixPath(ca_path(each.host)).name: each
        for each in inputs.connections.values()
        if each.ca is not None
    }
    if not verified:
        return args, inputs, []
    files = {file: trusted_certificates(each) for file, each in verified.items()}
    applied = objects.apply(manifest("v1", "ConfigMap", place.namespace, name, data=files))
    # A new list of public authorities is no reason to restart a pod.
    digest = checksum({file: each.ca for file, each in verified.items()})
    config = ConfigMap(**place.located(name), keys=list(files), checksum=digest)
    mounts = {CA_FOLDER: Mount(source=CA_VOLUME)}
    return (
        _for_each_container(args, lambda container: {"mounts": mounts | container.mounts}),
        inputs.model_copy(update={"config": {**inputs.config, CA_VOLUME: config}}),
        [applied],
    )


def trusted_certificates(connection: Connection) -> str:
    """Return the authorities that a connection trusts, in PEM."""
    return connection.ca or re.sub(r"(?m)^(#.*)?\n", "", certifi.contents())


def _for_each_container(
    args: WorkloadUnit.Args, changes: Callable[[Container], dict[str, Any]]
) -> WorkloadUnit.Args:
    def changed(container: C) -> C:
        return container.model_copy(update=changes(container))

    others = {
        "containers": {name: changed(each) for name, each in args.containers.items()},
        "init_containers": {name: changed(each) for name, each in args.init_containers.items()},
    }
    return changed(args).model_copy(update=others)


def connection_variables(
    args: WorkloadUnit.Args, main: str, connections: Mapping[str, Connection]
) -> dict[str, Late[Secret]]:
    """Return their values, by their keys in the workload's Secret."""
    return {
        secret_key(name, variable): connections[source.connection].text(source.value)
        for name, container in containers_of(args, main).items()
        for variable, source in container.env.items()
        if isinstance(source, EnvSource) and source.connection
    }


def non_secret_keys(args: WorkloadUnit.Args, main: str) -> list[str]:
    """Return the keys in the workload's Secret whose values have no connection's password."""
    return [
        secret_key(name, variable)
        for name, container in containers_of(args, main).items()
        for variable, source in container.env.items()
        if isinstance(source, EnvSource) and source.connection
        if {"url", "password"}.isdisjoint([source.value, *PLACEHOLDER.findall(source.value)])
    ]


def without_credentials(connections: Mapping[str, Connection]) -> dict[str, Connection]:
    """Return them as far as a Job cares.

    A new password or address is no reason to run a Job again. A database made anew is a reason.
    """

    def bare(connection: Connection) -> Connection:
        incarnation = getattr(connection, "incarnation", "")
        present = connection.host, connection.port, connection.database
        host, port, database = getattr(connection, "first_address", None) or present
        url = Secret(f"{host}:{port}/{database} {incarnation}")
        login = {"user": incarnation, "password": Secret(incarnation), "url": url}
        return connection.model_copy(
            update={"host": host, "port": port, "database": database} | login
        )

    return {name: bare(each) for name, each in connections.items()}


def require_same_cluster(connections: Mapping[str, Connection], cluster: Cluster) -> None:
    for name, connection in connections.items():
        if connection.service and connection.service.cluster.id != cluster.id:
            raise StackwireError(
                f"the connection '{name}' leads to a service in another cluster",
                "Expose it there, and describe it here as an existing server.",
            )
