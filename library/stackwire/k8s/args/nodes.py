from typing import Annotated

from pydantic import Field

import stackwire
from stackwire import Model
from stackwire.kit import Bytes


class NodeSize(Model):
    cpus: Annotated[int, Field(gt=0)] = 2
    """The fewest CPUs."""
    memory: Bytes = "2Gi"
    """The least memory. A tenth may be missing, as the kernel keeps some."""


class NodeArgs(stackwire.Args):
    node_size: NodeSize = NodeSize()
    """What each server must have."""
    storage_size: Bytes = "20Gi"
    """The least size of the file system that holds /var/lib. A tenth may be missing."""
    ignore_preflight_errors: list[str] = []
    """Checks of kubeadm's that may fail, like `Swap`."""
