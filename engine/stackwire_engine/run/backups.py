"""Takes backups before a loss, lists an instance's backups, and restores a backup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Lock

from stackwire import Invalid, StackwireError, suggest
from stackwire.contract.backups import Backup
from stackwire.graph.dag import dag_of
from stackwire_engine.plan.plan import Plan
from stackwire_engine.plan.policy import lost_objects
from stackwire_engine.reporting.events import Confirm, ObjectChange, Refused, Started, Step
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session
from stackwire_engine.session.targets import target_of
from stackwire_engine.worker.job import BackupJob
from stackwire_engine.worker.replies import Deletion


@dataclass(frozen=True)
class _Pair:
    """An instance that takes backups, and the one whose object it takes them of."""

    taker: str
    subject: str
    label: str


class BackupsBeforeLoss:
    """Has each backup instance take one backup, if the plan deletes or moves its source."""

    def __init__(self, session: Session, resolver: Resolver, plan: Plan) -> None:
        self._session = session
        self._resolver = resolver
        self._plan = plan
        self._lock = Lock()
        claims = plan.inventory.claims.values()
        self._sources = {taker: claim.restores for taker, claim in claims if claim.restores}

    def take(self, instance_id: str, deletions: Sequence[Deletion]) -> None:
        """Call this before an instance changes: it may delete a source, or stop backing one up."""
        with self._lock:
            if instance_id in self._plan.facts.going:
                self._sources.pop(instance_id, None)  # Its claim takes a last backup.
            for taker, source in list(self._sources.items()):
                doomed = self._plan.deletions if taker == instance_id else {instance_id: deletions}
                lost = lost_objects(self._plan.facts, doomed)
                present = (it for it in lost if it.action != "missing" or it.deletion.has_successor)
                if any(each.object.key == source for each in present):
                    self._take(taker)
                    del self._sources[taker]

    def _take(self, taker: str) -> None:
        session = self._session
        name = session.name(taker)
        try:
            target = target_of(session, self._resolver, taker)
            session.perform(BackupJob(target, take=True)).unless_failed()
        except StackwireError as error:
            if name not in self._plan.options.allow_data_loss:
                remedy = f"Fix {name}, or add `--allow-data-loss {name}` to go on without."
                raise StackwireError(f"{name}: {error.cause}", remedy) from None
            session.notify(f"{name}: {error.cause}")


def backups_of(session: Session, name: str) -> list[Backup]:
    return _listed(session, _pair(session, name))


def restore(
    session: Session, name: str, backup: str | None, confirm: Confirm | None
) -> dict[str, Step]:
    """Restore the backup of that name, or else the newest."""
    pair = _pair(session, name)
    if session.is_protected(pair.subject):
        raise Refused(
            f"'{session.name(pair.subject)}' is protected, and this would replace its data",
            "Remove its `protect: true` first.",
        )
    listed = _listed(session, pair)
    stored = [each.name for each in listed]
    regular = [each.name for each in listed if not each.is_before_restore]
    if not (regular or backup):
        raise StackwireError(f"there is no backup of {pair.label}", "None has been taken yet.")
    if backup is not None and backup not in stored:
        raise Invalid(f"{pair.label} has no backup {backup!r}", suggest(backup, stored))

    chosen = backup or regular[0]
    change = ObjectChange(pair.label, "replace", holds_data=True)
    step = session.step(pair.subject, "update", "planned", f"from the backup {chosen}", (change,))
    if confirm and not confirm(session.outcome({pair.subject: step})):
        raise Refused("not confirmed; nothing was changed")

    def put_back(_: str) -> Step:
        session.emit(Started(step.instance, "update"))
        target = target_of(session, Resolver(session), pair.taker)
        session.perform(BackupJob(target, chosen)).unless_failed()
        return replace(step, result="done")

    return session.phase("apply", dag_of([pair.subject]), put_back, lambda _: "update")


def _listed(session: Session, pair: _Pair) -> list[Backup]:
    job = BackupJob(target_of(session, Resolver(session), pair.taker))
    return list(session.perform(job).unless_failed().backups)


def _pair(session: Session, name: str) -> _Pair:
    """Return the pair that has the instance, on either side."""
    meant = session.ids([name])
    claims = session.store.claims()
    pairs = [
        _Pair(taker, claims[claim.restores][0], claims[claim.restores][1].label)
        for taker, claim in claims.values()
        if claim.restores in claims
    ]
    fitting = [each for each in pairs if meant & {each.taker, each.subject}]
    if not fitting:
        raise Invalid(
            f"'{name}' is neither a backup that is deployed, nor a database that has one",
            "Wire a backup unit to the database, and run the graph.",
        )
    if len(fitting) > 1:
        takers = ", ".join(sorted(session.name(each.taker) for each in fitting))
        raise Invalid(f"'{name}' has several sets of backups", f"Name one of: {takers}.")
    return fitting[0]
