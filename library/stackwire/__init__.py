"""The contract that units are written against, and the graph that wires them."""

from stackwire.contract.backups import Backup, BackupClaim, BackupReason, DataSource
from stackwire.contract.claim import (
    Claim,
    Content,
    Contents,
    ObjectStatus,
    Ownership,
    deployment_of,
)
from stackwire.contract.composite import Composite, Parts
from stackwire.contract.context import Context
from stackwire.contract.errors import (
    Busy,
    Deferred,
    GraphError,
    Invalid,
    Problem,
    StackwireError,
    suggest,
)
from stackwire.contract.flags import RunFlags
from stackwire.contract.health import Health, Lookout, Member
from stackwire.contract.late import UNKNOWN, Late, when_known
from stackwire.contract.model import Duration, Entity, Model
from stackwire.contract.provider import Provider, ProviderSettings
from stackwire.contract.review import OWN_INSTANCE, Remark
from stackwire.contract.secret import Credential, MayBeSensitive, Secret
from stackwire.contract.terminal import LiveField, Logs, Terminal
from stackwire.contract.unit import Args, Inputs, Outputs, Unit
from stackwire.contract.wire import Wire
from stackwire.graph.builder import GraphBuilder
from stackwire.graph.load import load
from stackwire.graph.model import Graph, Instance

__all__ = [
    "OWN_INSTANCE",
    "UNKNOWN",
    "Args",
    "Backup",
    "BackupClaim",
    "BackupReason",
    "Busy",
    "Claim",
    "Composite",
    "Content",
    "Contents",
    "Context",
    "Credential",
    "DataSource",
    "Deferred",
    "Duration",
    "Entity",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "Health",
    "Inputs",
    "Instance",
    "Invalid",
    "Late",
    "LiveField",
    "Logs",
    "Lookout",
    "MayBeSensitive",
    "Member",
    "Model",
    "ObjectStatus",
    "Outputs",
    "Ownership",
    "Parts",
    "Problem",
    "Provider",
    "ProviderSettings",
    "Remark",
    "RunFlags",
    "Secret",
    "StackwireError",
    "Terminal",
    "Unit",
    "Wire",
    "deployment_of",
    "load",
    "suggest",
    "when_known",
]
