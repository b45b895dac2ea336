import stackwire
from stackwire.k8s.names import DnsLabel


class ObjectArgs(stackwire.Args):
    """The args of every unit that makes objects."""

    name: DnsLabel | None = None
    """The object's name. By default, the instance's id."""
