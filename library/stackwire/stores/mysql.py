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
    """A MySQL server, as its administrator connects to it."""


class MysqlDatabase(StoreTenant, type="mysql.database"):
    """A database, as its own user connects to it."""


class MysqlServerUnit(
    ServerUnit,
    type="mysql.server",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.mysql.server:program",
):
    """One MySQL server, with a volume and a generated password. It is not highly available."""

    oldest = "8.0.21"
    fixed_settings = ("port", "bind_address", "socket", "datadir", "init_file")

    class Args(ServerArgs):
        version: Version = MYSQL_VERSION
        """The tag of the official image. A change that the data cannot follow is refused."""
        resources: Resources = memory_resources("512Mi", "2Gi")
        """Requests and limits."""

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
):
    """A MySQL server that something else runs."""

    class Args(DatabaseServerArgs):
        user: str = "root"
        """To make databases, one who may create users and grant all on a database."""
        database: str = ""
        """The one to connect to."""

    class Inputs(ManagedServerInputs):
        pass

    class Outputs(stackwire.Outputs):
        connection: MysqlServer


class MysqlDatabaseUnit(
    TenantUnit,
    type="mysql.database",
    category=STORES_CATEGORY,
    program="stackwire_units.stores.mysql.database:program",
):
    """A MySQL database, with a user of its own who can reach no other."""

    name_rule = (
        r"(?!(root|sys|mysql(\..*)?|(information|performance)_schema)$)[ -\uffff]*[!-\uffff]",
        32,
        "Use at most 32 bytes, with no space at the end, and no name of MySQL's own.",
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
):
    """Dumps a MySQL database to a bucket on a schedule, for `stackwire restore`."""

    class Args(BackupArgs):
        pass

    class Inputs(BackupInputs):
        database: MysqlDatabase
