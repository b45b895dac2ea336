"""The MySQL units: servers, databases and backups."""

import stackwire
from stackwire.k8s import Resources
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
    memory_resources,
)

MYSQL_VERSION = "8.4.10"


class MysqlServer(StoreServer, type="mysql.server"):
    """The administrator's connection to a MySQL server."""


class MysqlDatabase(StoreTenant, type="mysql.database"):
    """The connection to a MySQL database, with the credentials of its dedicated user."""


class MysqlServerUnit(
    ServerUnit,
    type="mysql.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.mysql.server:program",
    role="store",
):
    """A single MySQL server, with a volume and a generated password. It is not highly available."""

    oldest = "8.0.21"
    fixed_settings = ("port", "bind_address", "socket", "datadir", "init_file")

    class Args(ServerArgs):
        version: Version = MYSQL_VERSION
        """The tag of the official image. A version that cannot read the existing data is
        refused.
        """
        resources: Resources = memory_resources("512Mi", "2Gi")
        """The CPU and memory requests and limits of the server's pod."""

    class Inputs(ServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: MysqlServer


class ExistingMysqlServerUnit(
    ExistingStoreUnit,
    type="mysql.existing-server",
    lookup=True,
    category=STORES_CATEGORY,
    program="stackwire_units.stores.mysql.server:existing",
    role="store",
):
    """A MySQL server that runs outside the graph."""

    class Args(DatabaseServerArgs):
        user: str = "root"
        """The user to connect as. To create databases, the user must be allowed to create users and
        to grant all privileges on a database.
        """
        database: str = ""
        """The database to connect to."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: MysqlServer


class MysqlDatabaseUnit(
    TenantUnit,
    type="mysql.database",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.mysql.database:program",
    role="store",
):
    """A MySQL database, with a dedicated user who cannot access other databases."""

    name_rule = (
        r"(?!(root|sys|mysql(\..*)?|(information|performance)_schema)$)[ -\uffff]*[!-\uffff]",
        32,
        "Use at most 32 bytes, with no space at the end, and not a name that MySQL reserves.",
    )

    class Args(DatabaseArgs):
        pass

    class Inputs(stackwire.Inputs):
        server: MysqlServer

    class Outputs(stackwire.Outputs):
        connection: MysqlDatabase


class MysqlBackupUnit(
    BackupUnit,
    type="mysql.backup",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.mysql.backup:program",
    role="supporting",
    icon=("↺", "violet"),
):
    """Dumps a MySQL database to a bucket on a schedule, for `stackwire restore`."""

    class Args(BackupArgs):
        pass

    class Inputs(BackupInputs):
        database: MysqlDatabase
