"""Where an environment's state lies, and what else is kept beside the graph."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from stackwire import Graph, Instance, ProviderSettings
from stackwire.contract.wire import wires_in
from stackwire.document.files import write_atomically
from stackwire.graph.model import is_overridden, particulars_of
from stackwire_engine.reporting.events import Listener
from stackwire_engine.state.home import Home
from stackwire_engine.state.store import Store


@dataclass(frozen=True)
class StateLocation:
    graph: Graph
    sandbox_id: str | None = None
    sandbox_key: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """For the environment that programs run in."""
    redirected: Callable[[Graph], Graph] = lambda graph: graph
    """Points a graph at the sandbox."""
    accompanied: Callable[[Listener], AbstractContextManager[None]] = lambda _: nullcontext()
    """Reports what the sandbox does for a command that changes things, and waits for that."""

    def graph_to_run(self, store: Store) -> Graph:
        """Return the graph with the vars that only the state knows, pointed at where it runs."""
        graph = self.graph
        particulars = particulars_of(graph)
        if particulars.open_vars and particulars.with_deployed_vars:
            graph = particulars.with_deployed_vars(store.notebook.deployed_vars(store.records))
        return self.redirected(graph)

    def confined(self, graph: Graph) -> frozenset[str]:
        """Return the ids of the instances that may reach nothing but the sandbox."""
        instances = graph.instances.values() if self.sandbox_key else ()
        return frozenset(each.id for each in instances if not _is_directed(graph, each))

    @property
    def home(self) -> Path:
        return self.graph.path.parent / ".stackwire"

    @property
    def cache(self) -> Path:
        return self.home / "cache" / f"{self.graph.name}.{self.graph.environment}"

    @property
    def runs(self) -> Path:
        return self.home / "runs" / f"{self.graph.name}.{self.graph.environment}"

    @property
    def state_folder(self) -> Path | None:
        """None for a remote backend."""
        if self.sandbox_id:
            return self.home / "sandbox" / self.sandbox_id
        if self.graph.backend is None:
            return self.home / "state"
        if self.graph.backend.startswith("file://"):
            written = Path(unquote(self.graph.backend.removeprefix("file://").partition("?")[0]))
            return (self.graph.path.parent / written.expanduser()).resolve()
        return None

    @property
    def url(self) -> str:
        return (
            f"file://{quote(str(self.state_folder))}"
            if self.state_folder
            else str(self.graph.backend)
        )

    @property
    def state_home(self) -> Home | None:
        folder = self.state_folder
        return Home(folder, self.graph.name, self.graph.environment) if folder else None

    def prepare(self) -> None:
        if not (ignore := self.home / ".gitignore").exists():
            write_atomically(ignore, b"*\n")
        # The state of an earlier sandbox describes a cluster that is gone.
        for folder in (self.home / "sandbox").glob("*") if self.sandbox_id else ():
            if folder != self.state_folder:
                shutil.rmtree(folder, ignore_errors=True)

    def remove_traces(self) -> None:
        """Remove what is kept beside the state of an environment that has none left."""
        for folder in (self.cache, self.runs):
            shutil.rmtree(folder, ignore_errors=True)
        if self.state_home:
            self.state_home.leave()


def _is_directed(graph: Graph, instance: Instance) -> bool:
    """Whether the environment says where the instance may go.

    Of one that takes a provider's settings, only those say it.
    """
    ports = instance.unit.input_ports.values()
    wirings = [
        list(wires_in(instance.inputs.get(port.name)))
        for port in ports
        if issubclass(port.entity, ProviderSettings)
    ]
    if not wirings:
        return is_overridden(graph, instance.name)
    sources = (wire.instance for wires in wirings for wire in wires)
    return all(wirings) and all(is_overridden(graph, each) for each in sources)
