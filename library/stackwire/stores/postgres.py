"""The PostgreSQL units: servers, databases and backups."""

import stackwire
from stackwire.stores.backups import BackupArgs, BackupInputs, BackupUnit
from stackwire.stores.base import (
    STORES_CATEGORY,
    DatabaseArgs,
    DatabaseServerArgs,
    ExistingStoreUnit,
    ManagedServerInputs,
    ServerArgs,
    ServerInputs,
    ServerUnit,
    StoreServer,
    StoreTenant,
    TenantUnit,
    Version,
)

POSTGRES_VERSION = "18.6"


class PostgresServer(StoreServer, type="postgres.server"):
    """The administrator's connection to a PostgreSQL server."""


class PostgresDatabase(StoreTenant, type="postgres.database"):
    """The connection to a PostgreSQL database, with the credentials of its dedicated user."""


class PostgresServerUnit(
    ServerUnit,
    type="postgres.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.server:program",
    role="store",
):
    """A single PostgreSQL server, with a volume and a generated password. Not highly available."""

    oldest = "15"
    fixed_settings = (
        "port",
        "listen_addresses",
        "unix_socket_directories",
        "data_directory",
        "hba_file",
    )

    class Args(ServerArgs):
        version: Version = POSTGRES_VERSION
        """The tag of the official image. A version that cannot read the existing data is
        refused.
        """

    class Inputs(ServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: PostgresServer


class ExistingPostgresServerUnit(
    ExistingStoreUnit,
    type="postgres.existing-server",
    lookup=True,
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.server:existing",
    role="store",
):
    """A PostgreSQL server that runs outside the graph."""

    class Args(DatabaseServerArgs):
        user: str = "postgres"
        """The user to connect as. To create databases, the user must be allowed to create roles and
        databases.
        """
        database: str = "postgres"
        """The database to connect to."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: PostgresServer


class PostgresDatabaseUnit(
    TenantUnit,
    type="postgres.database",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.database:program",
    role="store",
):
    """A PostgreSQL database, with a dedicated user who cannot access other databases."""

    name_rule = (
        r"(?!pg_|(postgres|template[01]|public|none)$)[^\0-\x1f]+",
        63,
        "Use at most 63 bytes, and not a name that PostgreSQL reserves.",
    )

    class Args(DatabaseArgs):
        extensions: list[str] = []
        """The extensions to create, such as `pg_trgm`. They are created as the administrator.
        Removing an extension from this list does not drop it.
        """

    class Inputs(stackwire.Inputs):
        server: PostgresServer

    class Outputs(stackwire.Outputs):
        connection: PostgresDatabase


class PostgresBackupUnit(
    BackupUnit,
    type="postgres.backup",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.backup:program",
    role="supporting",
    icon=("↺", "violet"),
):
    """Dumps a PostgreSQL database to a bucket on a schedule, for `stackwire restore`."""

    class Args(BackupArgs):
        pass

    class Inputs(BackupInputs):
        database: PostgresDatabase
