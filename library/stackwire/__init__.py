"""The public API for declaring units, and for loading or building a graph of their instances."""

from stackwire.contract.claim import (
    Backup,
    BackupClaim,
    BackupReason,
    Claim,
    Content,
    Contents,
    DataSource,
    ObjectStatus,
    Ownership,
    deployment_of,
)
from stackwire.contract.context import Context, LiveField, Logs, Terminal
from stackwire.contract.errors import (
    Busy,
    Deferred,
    GraphError,
    Invalid,
    Problem,
    StackwireError,
    suggest,
)
from stackwire.contract.exec import ExecContext
from stackwire.contract.flags import RunFlags
from stackwire.contract.health import Health, Lookout, Member
from stackwire.contract.late import UNKNOWN, Late, when_known
from stackwire.contract.model import Duration, Entity, Model
from stackwire.contract.provider import Provider, ProviderSettings
from stackwire.contract.sandbox import SandboxInfo
from stackwire.contract.secret import Credential, MayBeSensitive, Secret
from stackwire.contract.unit import (
    FROM_ARGS,
    OWN_INSTANCE,
    Args,
    Composite,
    Inputs,
    Outputs,
    Parts,
    Remark,
    Unit,
)
from stackwire.contract.wire import Wire
from stackwire.graph.builder import GraphBuilder
from stackwire.graph.load import load
from stackwire.graph.model import Graph, Instance

__all__ = [
    "FROM_ARGS",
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
    "ExecContext",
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
    "SandboxInfo",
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
