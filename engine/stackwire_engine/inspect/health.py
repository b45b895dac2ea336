"""Watches the health of the deployed instances."""

from collections.abc import Callable, Mapping
from functools import partial
from threading import Lock, Thread
from typing import Any

from stackwire import Health, Lookout, StackwireError
from stackwire.contract.health import NOT_YET_REPORTED, Watchtower, combined_health
from stackwire.contract.unit import function_of
from stackwire.graph.dag import Dag, in_order
from stackwire.graph.model import catalogue_of
from stackwire.values.redaction import redact
from stackwire.values.tree import from_tree
from stackwire_engine.reporting.failures import describe_error
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session, base_target
from stackwire_engine.worker.stored_claims import load_claim

OnHealth = Callable[[str, Health | None], None]
"""Called from any thread with an instance's name and health, or None if it reports no health."""

_RETRY_SECONDS = 5
_START = "$start"


class HealthMonitor:
    """Reports each deployed instance as `unknown` at first, and then each change of its health."""

    def __init__(self, session: Session, on_health: OnHealth) -> None:
        self._session = session
        self._on_health = on_health
        self._lock = Lock()
        self._reports: dict[str, dict[str, Health]] = {
            instance_id: {} for instance_id in session.store.records
        }
        self._watchtower = Watchtower(session.find_tool)
        for instance_id in self._reports:
            self._report(instance_id, _START, NOT_YET_REPORTED)
        Thread(target=self._start_all, daemon=True).start()

    def close(self) -> None:
        self._watchtower.stopping.set()
        self._watchtower.cleanup.close()

    def _start_all(self) -> None:
        waiting = list(self._reports)
        while waiting and not self._watchtower.stopping.is_set():
            resolver = Resolver(self._session)  # A new resolver looks up the clusters again.
            waiting = [
                instance_id for instance_id in waiting if not self._start(resolver, instance_id)
            ]
            self._watchtower.stopping.wait(_RETRY_SECONDS if waiting else 0)

    def _start(self, resolver: Resolver, instance_id: str) -> bool:
        """Start watching an instance. Return whether that succeeded."""
        session = self._session
        if self._watchtower.stopping.is_set():
            return False
        try:
            self._watch_claims(resolver, instance_id)
            instance = session.instances.get(instance_id)
            function = instance and function_of(instance.unit, "health")
            if instance and function and session.completion(instance_id):
                tree = resolver.with_credentials(resolver.recorded(instance_id))
                folders = catalogue_of(session.graph).folders
                lookout = self._lookout(
                    instance_id, from_tree(instance.unit.Outputs, tree, folders)
                )
                self._report(instance_id, "", NOT_YET_REPORTED)
                work = partial(self._call_until_success, instance_id, function, lookout, tree)
                Thread(target=work, daemon=True).start()
        except Exception as error:
            cause = error.cause if isinstance(error, StackwireError) else describe_error(error)
            self._report(instance_id, _START, Health("unknown", cause=cause))
            return False
        self._report(instance_id, _START, None)
        return True

    def _watch_claims(self, resolver: Resolver, instance_id: str) -> None:
        stored = self._session.store.records[instance_id].holdings.claims
        if watchable := [claim for claim in stored if not claim.is_tracked_by_id]:
            credentials = resolver.credentials(instance_id, None)
            target = base_target(self._session, instance_id, credentials)
            for claim in (load_claim(claim, target) for claim in watchable):
                if claim:
                    claim.watch_health(self._lookout(instance_id, None))

    def _lookout(self, instance_id: str, outputs: object) -> Lookout[Any]:
        return Lookout(self._watchtower, outputs, partial(self._report, instance_id))

    def _call_until_success(
        self,
        instance_id: str,
        function: Callable[[Any], object],
        lookout: Lookout[Any],
        secrets: object,
    ) -> None:
        """Call a unit's health function, and retry until it returns without raising."""
        failure = NOT_YET_REPORTED
        while not self._watchtower.stopping.is_set():
            try:
                function(lookout)
            except Exception as error:
                failure = Health("unknown", cause=redact(describe_error(error), secrets))
                self._report(instance_id, "", failure)
                self._watchtower.stopping.wait(_RETRY_SECONDS)
            else:
                if self._reports[instance_id].get("") is failure:
                    self._report(instance_id, "", None)  # The function reports under other keys.
                return

    def _report(self, instance_id: str, about: str, health: Health | None) -> None:
        with self._lock:
            reports = self._reports[instance_id]
            if health is None:
                reports.pop(about, None)
            else:
                reports[about] = health
            if not self._watchtower.stopping.is_set():
                self._on_health(
                    self._session.name(instance_id), combined_health(list(reports.values()))
                )


class HealthPropagation:
    """Works out how each instance's health affects the instances that depend on it."""

    def __init__(self, dag: Dag) -> None:
        self._sources = {name: list(dag.predecessors(name)) for name in in_order(dag)}

    def with_inherited(self, healths: Mapping[str, Health]) -> dict[str, Health]:
        """Mark instances with no health of their own as `unknown`, if a dependency is."""
        found = dict(healths)
        for name, sources in self._sources.items():
            for source in () if name in healths else sources:
                if source in found and found[source].condition == "unknown":
                    found.setdefault(name, Health("unknown", cause=found[source].cause))
        return found

    def sources_down(self, healths: Mapping[str, Health]) -> dict[str, str]:
        """Map each instance that depends, even indirectly, on a down instance to that instance."""
        down = {name for name, health in healths.items() if health.is_down}
        found: dict[str, str] = {}
        for name, sources in self._sources.items():
            for source in sources:
                if failed_source := source if source in down else found.get(source):
                    found.setdefault(name, failed_source)
        return found
