import stackwire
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
)


class RabbitmqServer(StoreServer, type="rabbitmq.server"):
    """A RabbitMQ server, as its administrator connects to it."""


class RabbitmqServerUnit(
    ServerUnit,
    type="rabbitmq.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.rabbitmq:program",
):
    """One RabbitMQ server, with a volume and a generated password. It is not highly available."""

    fixed_settings = (
        "listeners.tcp.default",
        "default_user",
        "default_pass",
        "definitions.local.path",
    )

    class Args(ServerArgs):
        version: Version = "4.2.5"
        """The tag of the official image. A change that the data cannot follow is refused."""

    class Inputs(ServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: RabbitmqServer


class ExistingRabbitmqServerUnit(
    ExistingStoreUnit,
    type="rabbitmq.existing-server",
    lookup=True,
    category=STORES_CATEGORY,
    program="stackwire_units.stores.rabbitmq:existing",
):
    """A RabbitMQ server that something else runs."""

    class Args(ExistingServerArgs):
        user: str
        """Whom to connect as."""
        database: str = "/"
        """The virtual host."""

    class Inputs(ExistingServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: RabbitmqServer
