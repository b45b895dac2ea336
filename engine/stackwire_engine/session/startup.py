"""Opens a session: finds the state, fetches the tools, and takes the lock."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Literal

from stackwire import Graph, StackwireError, Unit
from stackwire.contract.modules import import_path, plain_name
from stackwire.contract.steward import STEWARD_MODULES
from stackwire.graph.model import catalogue_of
from stackwire_engine.reporting.events import Listener
from stackwire_engine.secrets.keyring import Keyring
from stackwire_engine.session.backends import Exporters, open_backend
from stackwire_engine.session.leak_cleanup import clean_sensitive_values, clean_state
from stackwire_engine.session.reencryption import encrypt_anew
from stackwire_engine.session.session import Session, WayBack
from stackwire_engine.session.state_location import StateLocation
from stackwire_engine.state.backend import Backend
from stackwire_engine.state.lock import EnvironmentLock
from stackwire_engine.state.pulumi_cli import RUN_VARIABLE
from stackwire_engine.state.store import Store
from stackwire_engine.system.cancellation import Cancellation
from stackwire_engine.tools.catalogue import path_for
from stackwire_engine.tools.providers import ProviderShelf
from stackwire_engine.tools.source import event_for
from stackwire_engine.worker.pool import WorkerPool, Workers

Access = Literal["read", "look", "write"]
"""To read the state; to look at the world with Pulumi too; or to change either, under the lock."""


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
    lock_timeout: float = 0,
) -> Iterator[Session]:
    """Open a session. With a backend and workers handed in, it needs no Pulumi."""
    environment = location.graph.environment
    with ExitStack() as held:
        if backend is None:
            backend = held.enter_context(
                open_backend(location, emit, runs_programs=access != "read")
            )
        if access == "write" or not location.state_folder:
            location.prepare()
        listing = None
        if access == "write":
            held.enter_context(location.accompanied(emit))
            lock = EnvironmentLock(backend, environment, emit, cancellation.stop.set)
            listing = held.enter_context(lock.held(lock_timeout))
        store = Store(backend, environment, location.cache, listing)
        graph = location.graph_to_run(store)
        if workers is None:
            pool = _pool_for(graph, location, store, cancellation, emit, access)
            workers = held.enter_context(closing(pool))
        session = Session(
            graph,
            store,
            Keyring(graph, emit, location.sandbox_key),
            Exporters(location, emit, held),
            workers,
            cancellation,
            emit,
            parallel,
            location,
            location.confined(graph),
        )
        if access == "write" and (home := location.state_home):
            home.refuse_if_copy(store.state_id)
            home.settle(store.state_id)
        if access != "read":
            # A lost key stops the command here, before any thread asks for it.
            session.key  # noqa: B018
        if access == "write" and (store.half_cleaned or store.suspects) and clean_state(session):
            session.store = Store(backend, environment, location.cache)
        if access == "write" and encrypt_anew(session):
            session.store = Store(backend, environment, location.cache)
        if access == "write":
            clean_sensitive_values(session)  # The last run may have been killed.
        yield session
        if access == "write":
            clean_sensitive_values(session)


@contextmanager
def turned_back(session: Session, graph: Graph, way_back: WayBack | None) -> Iterator[Session]:
    """Yield a session for an earlier graph, under the same lock. The first does no more jobs."""
    session.workers.close()
    location = session.location
    pool = _pool_for(graph, location, session.store, session.cancellation, session.emit, "write")
    with closing(pool):
        confined = location.confined(graph)
        turned = replace(session, graph=graph, workers=pool, confined=confined, way_back=way_back)
        turned.key = session.key
        yield turned


def _units_of(graph: Graph) -> set[type[Unit]]:
    return {instance.unit for instance in graph.instances.values()}


def _recorded_units(graph: Graph, store: Store) -> set[type[Unit]]:
    """Return the units that are deployed and no longer used. Their claims may need their tools."""
    types = {record.intent.unit for record in store.records.values()}
    units = set()
    for unit_type in types - {unit.unit_type for unit in _units_of(graph)}:
        with suppress(StackwireError):
            units.add(catalogue_of(graph).unit(unit_type))
    return units


def _pool_for(
    graph: Graph,
    location: StateLocation,
    store: Store,
    cancellation: Cancellation,
    emit: Listener,
    access: Access,
) -> WorkerPool:
    variables = location.variables | {RUN_VARIABLE: store.backend.cli.run_mark}
    if access != "read":
        units = _units_of(graph) | _recorded_units(graph, store)
        variables["PATH"] = path_for(units, lambda step: emit(event_for(step)))
    declarations = [plain_name(unit.__module__) for unit in _units_of(graph)]
    programs = [unit.program_location.partition(":")[0] for unit in _units_of(graph)]
    path = import_path(catalogue_of(graph).folders)
    preload = [*declarations, *programs, *STEWARD_MODULES]
    return WorkerPool(variables, path, preload, ProviderShelf(graph.path.parent), cancellation)
