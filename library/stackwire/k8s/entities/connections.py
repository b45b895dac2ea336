import re
from urllib.parse import quote

from stackwire import Entity, Late, Secret, when_known
from stackwire.k8s.entities.routing import Service
from stackwire.net import PortNumber

CONNECTION_PARTS = ("url", "host", "port", "user", "password", "database")
CA_FOLDER = "/etc/stackwire/ca"
PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_ESCAPED_IN_URLS = ("user", "password", "database")


class Connection(Entity, type="k8s.connection"):
    """All that it takes to use a database, a cache, a bucket or a queue."""

    kind: str
    """Such as `postgres`."""
    host: str
    port: PortNumber
    user: Late[str]
    """Of S3, the access key."""
    password: Late[Secret]
    database: str
    """Of S3, the bucket. Of RabbitMQ, the virtual host."""
    url: Late[Secret]
    """Of S3, the endpoint, with no credentials."""
    service: Service | None = None
    """The way to it, if it is in a cluster."""
    ranges: list[str] = []
    """The addresses that its host name stands for, for network policies."""
    ca: str | None = None
    """The authorities that its certificate must come from, in PEM. Empty means the public ones.
    Workloads find them in `/etc/stackwire/ca/HOST.crt`.
    """

    def text(self, form: str) -> Late[Secret]:
        """Return one part, such as `host`, or a text with parts in braces.

        In a text that is a URL, the parts are escaped.
        """
        template = f"{{{form}}}" if form in CONNECTION_PARTS else form
        return filled(template, **{part: getattr(self, part) for part in CONNECTION_PARTS})


def ca_path(host: str) -> str:
    """Return where a workload's containers find the authorities of a connection to that host."""
    return f"{CA_FOLDER}/{host.replace(':', '_')}.crt"


def filled(template: str, **parts: object) -> Late[Secret]:
    """Return the text with these parts of a connection in it. A value is not scanned again."""

    def fill(*values: object) -> Secret:
        texts = {
            part: value.reveal() if isinstance(value, Secret) else str(value)
            for part, value in zip(parts, values, strict=True)
        }
        if "://" in template:
            texts |= {part: quote(texts[part], safe="") for part in _ESCAPED_IN_URLS}
            texts["host"] = f"[{texts['host']}]" if ":" in texts["host"] else texts["host"]
        return Secret(PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), template))

    return when_known(fill, *parts.values())
