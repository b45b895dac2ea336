"""The contract that units are written against, and the graph that wires them."""

from stackwire._claim import Claim, Ownership
from stackwire._composite import Composite, Parts
from stackwire._context import Context
from stackwire._errors import Deferred, GraphError, Invalid, Problem, StackwireError
from stackwire._graph.builder import GraphBuilder
from stackwire._graph.load import load
from stackwire._graph.model import Graph, Instance
from stackwire._late import UNKNOWN, Late, when_known
from stackwire._model import Duration, Entity, Model
from stackwire._secret import Credential, Secret
from stackwire._terminal import Logs, Terminal
from stackwire._unit import Args, Inputs, Outputs, Unit
from stackwire._wire import Wire

__all__ = [
    "UNKNOWN",
    "Args",
    "Claim",
    "Composite",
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
    "Parts",
    "Problem",
    "Secret",
    "StackwireError",
    "Terminal",
    "Unit",
    "Wire",
    "load",
    "when_known",
]
