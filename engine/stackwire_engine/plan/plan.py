"""Plans: finished values that say what a command would do. Instances go by id."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from stackwire.graph.dag import Dag
from stackwire_engine.plan.exports import ExportChange
from stackwire_engine.reporting.events import Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.state.record import StoredClaim
from stackwire_engine.worker.replies import Deletion

Deletions = Mapping[str, tuple[Deletion, ...]]
"""What each instance would delete or replace, or pass on to another."""


class Fate(NamedTuple):
    """What a run does with an instance that is deployed, and that its graph does not have."""

    goes: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Wants:
    """What the graph and the user want, as far as deletions go.

    Objects go by their claims' keys.
    """

    consents: Collection[str]
    """The instances that may lose data."""
    going: Collection[str]
    """The instances that the command destroys."""
    makers: Mapping[str, str] = field(default_factory=dict)
    """For each object that the graph is known to want, the instance that makes it."""
    users: Mapping[str, str] = field(default_factory=dict)
    """For each object that the graph looks up, an instance that does."""
    idle: Collection[str] = ()
    """The instances that do not run, or have failed, and so take nothing over."""
    unplanned: Collection[str] = ()
    """The instances of which nobody can say what they would make."""

    def remaining(self, instance_id: str, deletions: Iterable[Deletion]) -> tuple[Deletion, ...]:
        """Return the deletions, except of objects that pass to another instance."""
        return tuple(
            each for each in deletions if self.makers.get(each.key, instance_id) == instance_id
        )

    def made_by_others(self, instance_id: str) -> dict[str, str]:
        return {key: maker for key, maker in self.makers.items() if maker != instance_id}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run would do."""

    options: Options
    dag: Dag
    """The instances that run."""
    steps: Mapping[str, Step]
    wants: Wants
    deletions: Deletions
    claims: Mapping[str, tuple[StoredClaim, ...]]
    """Of every instance in the file: as planned, or else as recorded."""
    surveyed: frozenset[str]
    """The instances whose claims come from their programs, and not from the state."""
    reviewed: Mapping[str, str]
    """Of those that run, the fingerprint with which each was surveyed or previewed."""
    forcing: Mapping[str, str]
    """Why an instance runs even if it is unchanged."""
    gaps: Mapping[str, tuple[str, ...]]
    """By instance, warnings that it renames an object which its readers still use."""
    deferred: tuple[str, ...]
    """The instances that can be planned only once the run gets to them. Deletions wait for them."""
    recreated: frozenset[str]
    pruned: tuple[str, ...]
    exports: tuple[ExportChange, ...]


@dataclass(frozen=True)
class TeardownPlan:
    """What destroying the `going` instances would do."""

    steps: Mapping[str, Step]
    wants: Wants
    deletions: Deletions
