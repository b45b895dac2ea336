"""The contract that units are written against, and the graph that wires them."""

from stackwire._claim import Claim, Ownership
from stackwire._context import Context
from stackwire._errors import Deferred, GraphError, Invalid, Problem, StackwireError
from stackwire._graph.builder import GraphBuilder
from stackwire._graph.load import load
from stackwire._graph.model import Graph, Instance, Wire
from stackwire._late import UNKNOWN, Late, when_known
from stackwire._model import Duration, Entity, Model
from stackwire._secret import Credential, Secret
from stackwire._terminal import Logs, Terminal
from stackwire._unit import Args, Inputs, Outputs, Unit

__all__ = [
    "UNKNOWN",
    "Args",
    "Claim",
    "Context",
    "Credential",
    "Deferred",
    "Duration",
    "Entity",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "Inputs",
    "Instance",
    "Invalid",
    "Late",
    "Logs",
    "Model",
    "Outputs",
    "Ownership",
    "Problem",
    "Secret",
    "StackwireError",
    "Terminal",
    "Unit",
    "Wire",
    "load",
    "when_known",
]
