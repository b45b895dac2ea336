"""Opens a session: finds the state, fetches the tools, and takes the lock."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from stackwire import Graph, StackwireError, Unit
from stackwire.contract.modules import import_path, plain_name
from stackwire.graph.model import catalogue_of
from stackwire_engine.reporting.events import Listener, Notice
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.session.leak_cleanup import clean_state
from stackwire_engine.session.session import Session
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.folder_backend import FolderBackend
from stackwire_engine.state.lock import locked, new_run_mark
from stackwire_engine.state.pulumi_cli import RUN_VARIABLE, PulumiCli
from stackwire_engine.state.store import Store
from stackwire_engine.system.cancellation import Cancellation
from stackwire_engine.tools.catalogue import PROVIDER, PULUMI, path_for
from stackwire_engine.tools.source import event_for
from stackwire_engine.worker.pool import WorkerPool, Workers

Access = Literal["read", "look", "write"]
"""To read the state; to look at the world with Pulumi too; or to change either, under the lock."""


@contextmanager
def open_backend(
    location: StateLocation, emit: Listener, *, runs_programs: bool
) -> Iterator[Backend]:
    """Open the state's backend, and fetch the tools that it takes."""
    wanted = [PULUMI] if runs_programs or not location.state_folder else []
    if runs_programs:
        wanted.append(PROVIDER)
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
        raise StackwireError(
            cause, "Put that right and run again: the next run takes up where this one stopped."
        ) from None


@contextmanager
def open_session(
    location: StateLocation,
    access: Access,
    emit: Listener,
    cancellation: Cancellation,
    parallel: int,
    *,
    backend: Backend | None = None,
    workers: Workers | None = None,
) -> Iterator[Session]:
    """Open a session. With a backend and workers handed in, it needs no Pulumi."""
    graph = location.graph
    with ExitStack() as held:
        if backend is None:
            backend = held.enter_context(
                open_backend(location, emit, runs_programs=access != "read")
            )
        if access == "write" or not location.state_folder:
            location.prepare()
        if access == "write":
            held.enter_context(locked(backend, graph.environment, lambda text: emit(Notice(text))))
        if workers is None:
            variables = location.variables | {RUN_VARIABLE: backend.cli.run_mark}
            if access != "read":
                variables["PATH"] = path_for(_units_of(graph), lambda step: emit(event_for(step)))
            workers = held.enter_context(closing(_pool_for(graph, variables, cancellation)))
        store = Store(backend, graph.environment, location.cache)
        keyring = Keyring(graph, emit, location.sandbox_key)
        session = Session(
            graph, store, keyring, workers, cancellation, emit, parallel, location.confined
        )
        if access == "write" and (home := location.state_home):
            home.refuse_if_copy(store.state_id)
            home.settle(store.state_id)
        if access != "read":
            # A lost key stops the command here, before any thread asks for it.
            session.key  # noqa: B018
        if access == "write" and (store.half_cleaned or store.suspects) and clean_state(session):
            session.store = Store(backend, graph.environment, location.cache)
        yield session


def _units_of(graph: Graph) -> set[type[Unit]]:
    return {instance.unit for instance in graph.instances.values()}


def _pool_for(graph: Graph, variables: dict[str, str], cancellation: Cancellation) -> WorkerPool:
    declarations = [plain_name(unit.__module__) for unit in _units_of(graph)]
    programs = [unit.program_location.partition(":")[0] for unit in _units_of(graph)]
    path = import_path(catalogue_of(graph).folders)
    return WorkerPool(variables, path, [*declarations, *programs], cancellation)
