from stackwire import DataSource, Late
from stackwire.k8s.entities.cluster import Namespaced


class KeyValues(Namespaced, type="k8s.key-values"):
    """Something that a container can read as variables or as files."""

    keys: list[str]
    checksum: Late[str]
    """Changes with the content, and tells nothing of it."""
    may_have_other_keys: bool = False
    """Whether something else may yet make it, or add to it."""


class ConfigMap(KeyValues, type="k8s.config-map"):
    pass


class SecretObject(KeyValues, type="k8s.secret"):
    """A Kubernetes Secret. The values themselves stay off the wire."""


class Certificate(SecretObject, type="k8s.certificate"):
    hosts: list[str]
    pem: Late[str]
    """The certificate, for clients to trust."""


class Volume(Namespaced, type="k8s.volume"):
    """A persistent volume claim."""

    source: DataSource | None = None
    access_modes: list[str] = ["ReadWriteOnce"]
