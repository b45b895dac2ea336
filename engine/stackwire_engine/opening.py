"""Opens a session: finds the state, fetches the tools, and takes the lock."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

from stackwire import Graph, StackwireError
from stackwire._graph.model import SANDBOX_ENVIRONMENT
from stackwire_engine.cancellation import Cancellation
from stackwire_engine.events import Listener, Notice
from stackwire_engine.place import Place
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.session import Session
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.folder_backend import FolderBackend
from stackwire_engine.state.lock import locked, new_run_mark
from stackwire_engine.state.pulumi_cli import RUN_VARIABLE, PulumiCli
from stackwire_engine.state.store import Store
from stackwire_engine.tools.catalogue import PROVIDER, PULUMI, path_for
from stackwire_engine.tools.source import event_for
from stackwire_engine.upkeep import clean_state
from stackwire_engine.worker.pool import WorkerPool

Access = Literal["read", "look", "write"]
"""To read the state; to look at the world with Pulumi too; or to change either, under the lock."""


def find_place(graph: Graph, emit: Listener, *, start_sandbox: bool = False) -> Place:
    if graph.environment != SANDBOX_ENVIRONMENT:
        return Place(graph)
    from stackwire_engine.sandbox.environment import in_sandbox

    return in_sandbox(graph, emit, start=start_sandbox)


@contextmanager
def open_backend(place: Place, emit: Listener, *, runs_programs: bool) -> Iterator[Backend]:
    wanted = (PULUMI, PROVIDER) if runs_programs else () if place.state_folder else (PULUMI,)
    tools = tuple(tool.ensure(lambda step: emit(event_for(step))).path for tool in wanted)
    cli = PulumiCli(place.graph.name, place.url, Path(), new_run_mark(), tools)
    try:
        if place.state_folder:
            yield FolderBackend(cli)
        else:
            with tempfile.TemporaryDirectory(prefix="stackwire-") as folder:
                yield Backend(cli.within(Path(folder)))
    except OSError as error:
        cause = f"{error.filename or place.url}: {error.strerror or error}"
        raise StackwireError(
            cause, "Put that right and run again: the next run takes up where this one stopped."
        ) from None


@contextmanager
def open_session(
    place: Place, access: Access, emit: Listener, cancellation: Cancellation, parallel: int
) -> Iterator[Session]:
    graph = place.graph
    with ExitStack() as held:
        backend = held.enter_context(open_backend(place, emit, runs_programs=access != "read"))
        if access == "write" or not place.state_folder:
            place.prepare()
        if access == "write":
            held.enter_context(
                locked(backend, graph.environment, lambda message: emit(Notice(message)))
            )
        units = {instance.unit for instance in graph.instances.values()}
        modules = [unit.__module__ for unit in units] + [
            unit.program_location.partition(":")[0] for unit in units
        ]
        variables = place.variables | {RUN_VARIABLE: backend.cli.run_mark}
        if access != "read":
            variables["PATH"] = path_for(units, lambda step: emit(event_for(step)))
        workers = held.enter_context(closing(WorkerPool(variables, modules, cancellation)))
        store = Store(backend, graph.environment, place.cache)
        keyring = Keyring(graph, emit, place.sandbox_key)
        session = Session(
            graph, store, keyring, workers, cancellation, emit, parallel, place.confined
        )
        if access == "write" and (home := place.state_home):
            home.refuse_if_copy(store.state_id)
            home.settle(store.state_id)
        if access != "read":
            session.key  # noqa: B018 - a lost key stops the command here, before any thread asks for it.
        if access == "write" and (store.half_cleaned or store.suspects) and clean_state(session):
            session.store = Store(backend, graph.environment, place.cache)
        yield session
