"""The RabbitMQ server units."""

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
    """The administrator's connection to a RabbitMQ server."""


class RabbitmqServerUnit(
    ServerUnit,
    type="rabbitmq.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.rabbitmq:program",
    role="store",
    icon=("⇉", "violet"),
):
    """A single RabbitMQ server, with a volume and a generated password. Not highly available."""

    fixed_settings = (
        "listeners.tcp.default",
        "default_user",
        "default_pass",
        "definitions.local.path",
    )

    class Args(ServerArgs):
        version: Version = "4.2.5"
        """The tag of the official image. A version that cannot read the existing data is
        refused.
        """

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
    role="store",
    icon=("⇉", "violet"),
):
    """A RabbitMQ server that runs outside the graph."""

    class Args(ExistingServerArgs):
        user: str
        """The user to connect as."""
        database: str = "/"
        """The RabbitMQ virtual host to connect to."""

    class Inputs(ExistingServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: RabbitmqServer
