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
    """A PostgreSQL server, as its administrator connects to it."""


class PostgresDatabase(StoreTenant, type="postgres.database"):
    """A database, as its own user connects to it."""


class PostgresServerUnit(
    ServerUnit,
    type="postgres.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.server:program",
):
    """One PostgreSQL server, with a volume and a generated password. It is not highly available."""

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
        """The tag of the official image. A change that the data cannot follow is refused."""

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
):
    """A PostgreSQL server that something else runs."""

    class Args(DatabaseServerArgs):
        user: str = "postgres"
        """To make databases, one who may create roles and databases."""
        database: str = "postgres"
        """The one to connect to."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: PostgresServer


class PostgresDatabaseUnit(
    TenantUnit,
    type="postgres.database",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.database:program",
):
    """A PostgreSQL database, with a user of its own who can reach no other."""

    name_rule = (
        r"(?!pg_|(postgres|template[01]|public|none)$)[^\0-\x1f]+",
        63,
        "Use at most 63 bytes, and no name of PostgreSQL's own.",
    )

    class Args(DatabaseArgs):
        extensions: list[str] = []
        """Such as `pg_trgm`. The administrator creates them, and never drops one."""

    class Inputs(stackwire.Inputs):
        server: PostgresServer

    class Outputs(stackwire.Outputs):
        connection: PostgresDatabase


class PostgresBackupUnit(
    BackupUnit,
    type="postgres.backup",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.postgres.backup:program",
):
    """Dumps a PostgreSQL database to a bucket on a schedule, for `stackwire restore`."""

    class Args(BackupArgs):
        pass

    class Inputs(BackupInputs):
        database: PostgresDatabase
