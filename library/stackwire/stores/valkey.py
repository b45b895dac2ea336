"""The Valkey server units."""

import stackwire
from stackwire.k8s import Resources
from stackwire.stores.base import (
    STORES_CATEGORY,
    ExistingServerArgs,
    ExistingServerInputs,
    ExistingStoreUnit,
    ServerArgs,
    ServerInputs,
    ServerUnit,
    StoreServer,
    Version,
    memory_resources,
)


class ValkeyServer(StoreServer, type="valkey.server"):
    """The administrator's connection to a Valkey server."""


class ValkeyServerUnit(
    ServerUnit,
    type="valkey.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.valkey:program",
    role="store",
    icon=("≈", "violet"),
):
    """A single Valkey server, with a volume and a generated password. Not highly available."""

    fixed_settings = ("port", "bind", "dir", "requirepass")

    class Args(ServerArgs):
        version: Version = "9.1.0"
        """The tag of the official image. A version that cannot read the existing data is
        refused.
        """
        resources: Resources = memory_resources("64Mi", "1Gi")
        """The CPU and memory requests and limits of the server's pod."""

    class Inputs(ServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: ValkeyServer


class ExistingValkeyServerUnit(
    ExistingStoreUnit,
    type="valkey.existing-server",
    lookup=True,
    category=STORES_CATEGORY,
    program="stackwire_units.stores.valkey:existing",
    role="store",
    icon=("≈", "violet"),
):
    """A Valkey or Redis server that runs outside the graph."""

    class Args(ExistingServerArgs):
        user: str = "default"
        """The user to connect as."""
        database: str = "0"
        """The number of the logical database to connect to."""

    class Inputs(ExistingServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: ValkeyServer
