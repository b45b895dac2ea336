from stackwire import DataSource, Model, Secret
from stackwire.k8s import Connection, ExposableWorkload, Namespace


class ServerAccess(Model):
    """How Stackwire itself gets at a server, and what it knows of one that it runs."""

    tls: bool | None = None
    """Whether connections are encrypted. None leaves it to the server."""
    region: str = ""
    """Of S3."""
    has_iam: bool = True
    """Of S3: whether each bucket gets a user of its own."""
    place: Namespace | None = None
    """Where it runs, or where it is reached from."""
    relay_image: str | None = None
    """If only the cluster can reach it: the image of a pod to go through."""
    pods: ExposableWorkload | None = None
    """If the graph runs it. Its volume claim has the same name."""
    image: str | None = None
    is_kept: bool = False
    """Whether the server's volume, databases and buckets outlast a destroy."""
    described_by: str = ""
    """For an existing server, the `GRAPH/ENVIRONMENT` in which its `id` is unique."""


class StoreServer(Connection, type="stores.server"):
    """A server, as its administrator connects to it."""

    id: str
    access: ServerAccess = ServerAccess()


class BackupLogin(Model):
    """A user who may read all of one database."""

    user: str
    password: Secret


class StoreTenant(Connection, type="stores.tenant"):
    """A database or a bucket, as its own user connects to it."""

    key: str
    """Of its claim."""
    incarnation: str = ""
    """Changes whenever it is made anew, and so is empty again."""
    first_address: tuple[str, int, str] | None = None
    """The host, the port and the name that this incarnation had at first. A move keeps them."""
    source: DataSource | None = None
    backup_login: BackupLogin | None = None
    """If the tenant's own user may not be able to read everything."""
    access: ServerAccess = ServerAccess()
