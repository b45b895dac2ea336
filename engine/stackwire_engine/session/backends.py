"""Opens the backends that a command needs: its own, and those of the graphs it imports from."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock

from stackwire import Graph, StackwireError
from stackwire.contract.imported import ImportUnit
from stackwire.graph.model import particulars_of
from stackwire_engine.reporting.events import Listener
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.folder_backend import FolderBackend
from stackwire_engine.state.lock import new_run_mark
from stackwire_engine.state.notes import Notebook
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.tools.catalogue import PULUMI
from stackwire_engine.tools.source import event_for


@contextmanager
def open_backend(
    location: StateLocation, emit: Listener, *, runs_programs: bool
) -> Iterator[Backend]:
    """Open the state's backend, and fetch Pulumi if it takes that."""
    wanted = [PULUMI] if runs_programs or not location.state_folder else []
    tools = tuple(tool.ensure(lambda step: emit(event_for(step))).path for tool in wanted)
    cli = PulumiCli(location.graph.name, location.url, Path(), new_run_mark(), tools)
    try:
        if location.state_folder:
            yield FolderBackend(cli)
        else:
            with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
                yield Backend(cli.within(Path(folder)))
    except OSError as error:
        cause = f"{error.filename or location.url}: {error.strerror or error}"
        raise StackwireError(cause, "Put that right, and give the same command again.") from None


class Exporters:
    """The graphs that one imports from. The state of each is opened once, when it is needed."""

    def __init__(self, reader: StateLocation, emit: Listener, held: ExitStack) -> None:
        self._reader = reader
        self._emit = emit
        self._held = held
        self._notebooks: dict[tuple[str, str, str], Notebook] = {}
        self._lock = Lock()

    def notebook(self, source: ImportUnit.Args) -> Notebook:
        with self._lock:
            location = replace(self._reader, graph=self._graph(source))
            key = location.url, location.graph.name, source.environment
            if key not in self._notebooks:
                opening = open_backend(location, self._emit, runs_programs=False)
                backend = self._held.enter_context(opening)
                self._notebooks[key] = Notebook(backend, source.environment, backend.stacks())
            return self._notebooks[key]

    def _graph(self, source: ImportUnit.Args) -> Graph:
        reader = self._reader.graph
        open_exporter = particulars_of(reader).open_exporter
        if source.graph and open_exporter:
            return open_exporter(source.graph, source.environment)
        if self._reader.sandbox_id:
            raise StackwireError(
                f"{source.backend} holds real state, which the sandbox does not read",
                "In the `sandbox` environment, import it with `graph: PATH`.",
            )
        return Graph(source.name or "", reader.path, source.environment, source.backend, {})
