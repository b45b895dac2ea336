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
    """A Valkey server, as its administrator connects to it."""


class ValkeyServerUnit(
    ServerUnit,
    type="valkey.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.valkey:program",
):
    """One Valkey server, with a volume and a generated password. It is not highly available."""

    fixed_settings = ("port", "bind", "dir", "requirepass")

    class Args(ServerArgs):
        version: Version = "9.1.0"
        """The tag of the official image. A change that the data cannot follow is refused."""
        resources: Resources = memory_resources("64Mi", "1Gi")
        """Requests and limits."""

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
):
    """A Valkey or Redis server that something else runs."""

    class Args(ExistingServerArgs):
        user: str = "default"
        """Whom to connect as."""
        database: str = "0"
        """Its number."""

    class Inputs(ExistingServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: ValkeyServer
