"""The variables that a workload gets from its connections."""

import re
from collections.abc import Mapping
from typing import TypeVar

from stackwire import Late, Secret, StackwireError
from stackwire.k8s import Cluster, Connection, Container, EnvSource, WorkloadUnit
from stackwire.k8s.entities.connections import CONNECTION_PARTS
from stackwire_units.k8s.manifests.container import secret_key
from stackwire_units.k8s.manifests.pod import containers_of

C = TypeVar("C", bound=Container)


def with_usual_variables(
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

    def given(container: C) -> C:
        return container.model_copy(update={"env": usual | container.env})

    others = {
        "containers": {name: given(each) for name, each in args.containers.items()},
        "init_containers": {name: given(each) for name, each in args.init_containers.items()},
    }
    return given(args).model_copy(update=others)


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


def require_within_reach(connections: Mapping[str, Connection], cluster: Cluster) -> None:
    for name, connection in connections.items():
        if connection.service and connection.service.cluster.id != cluster.id:
            raise StackwireError(
                f"the connection '{name}' leads to a service in another cluster",
                "Expose it there, and describe it here as an existing server.",
            )
