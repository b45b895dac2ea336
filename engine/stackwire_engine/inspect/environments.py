"""The environments that have state, whether the file still declares them or not."""

from collections import Counter
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from stackwire import Graph
from stackwire.graph.model import SANDBOX_ENVIRONMENT, particulars_of
from stackwire_engine.reporting.events import Listener
from stackwire_engine.session.backends import open_backend
from stackwire_engine.session.state_location import StateLocation


@dataclass(frozen=True)
class DeployedEnvironment:
    name: str
    instances: int
    declared_as: str | None
    """Its own name or its pattern. None if the file no longer has it."""
    backend: str


def deployed_environments(graph: Graph, emit: Listener) -> list[DeployedEnvironment]:
    """Look into each backend that the file names."""
    backends = dict(particulars_of(graph).backends)
    backends.pop(SANDBOX_ENVIRONMENT, None)
    locations = (StateLocation(replace(graph, backend=url)) for url in backends.values())
    found = []
    for url, location in {each.url: each for each in locations}.items():
        with open_backend(location, emit, runs_programs=False) as backend:
            stacks = [each.split(".") for each in backend.stacks()]
        for name, count in Counter(each[0] for each in stacks if len(each) == 2).items():
            patterns = (key for key in backends if fnmatchcase(name, key))
            declared_as = name if name in backends else next(patterns, None)
            found.append(DeployedEnvironment(name, count, declared_as, url))
    return sorted(found, key=lambda each: each.name)
