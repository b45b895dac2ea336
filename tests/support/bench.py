"""Plans and applies graphs with no Pulumi, for tests of the engine's own logic.

The workers that are handed in run no program. They take an instance's `text` for a list of the
objects that it makes, and keep a record of them. An object whose name ends in ! holds data.
"""

from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from stackwire import Deferred, load
from stackwire.contract.context import ProgramResult
from stackwire_engine import Options
from stackwire_engine.plan.decisions import select_for_run
from stackwire_engine.plan.planner import Planner
from stackwire_engine.run.applier import Applier
from stackwire_engine.session.location import StateLocation
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import open_session
from stackwire_engine.state.backend import FolderBackend
from stackwire_engine.state.checkpoint import Checkpoint
from stackwire_engine.state.pulumi_cli import PulumiCli
from stackwire_engine.state.record import (
    COMPLETION_TYPE,
    INTENT_TYPE,
    Completion,
    Inventory,
    StoredClaim,
)
from stackwire_engine.system import Cancellation
from stackwire_engine.worker.protocol import (
    CleanupJob,
    Deletion,
    DestroyJob,
    DriftJob,
    ProgramJob,
    Reply,
    UpdateJob,
)


class Bench:
    def __init__(self, project):
        self.project = project
        self.jobs = []
        self.deleted = []
        self.deferring = set()
        """The instances that cannot be planned before anything has been applied."""

    @contextmanager
    def session(self):
        location = StateLocation(load(self.project.folder))
        backend = FolderBackend(PulumiCli(location.graph.name, location.url, Path(), "bench"))
        with open_session(
            location, "write", lambda _: None, Cancellation(), 1, backend=backend, workers=self
        ) as session:
            session.key_copy = session.keyring.keep(session.key)
            yield session

    def plan(self, **options):
        """Return the plan, and why it would be refused."""
        with self.session() as session:
            plan = _plan(session, Resolver(session), Options(**options))
            faults = [*plan.collisions, *plan.refusals]
            return plan, [fault.cause for fault in faults]

    def run(self, **options):
        self.jobs = []
        with self.session() as session:
            resolver = Resolver(session)
            plan = _plan(session, resolver, Options(**options))
            return Applier(session, resolver, plan).apply()

    @property
    def updated(self):
        return [job.target.intent.id for job in self.jobs if isinstance(job, UpdateJob)]

    def perform(self, job, timeout, hear):
        self.jobs.append(job)
        target = job.target
        held = [each for each in target.intent.holdings.claims if each.key not in target.released]
        if type(job) is CleanupJob:
            self.deleted += sorted(job.permitted)
        if isinstance(job, DestroyJob):
            self.deleted += [claim.key for claim in held]
            target.backend.remove(target.stack, print)
        if isinstance(job, DriftJob):
            return Reply()
        if not isinstance(job, ProgramJob):
            return Reply(deletions=tuple(map(_deletion, held)))
        args = job.call.args
        if target.intent.id in self.deferring and not self.updated:
            return Reply(failure="its kind is yet to come", failure_type=Deferred)
        if args["fault"] == "refuse" or (args["fault"] and isinstance(job, UpdateJob)):
            return Reply(failure="it was told to fail")
        claims = [_claim(name, target.intent.serial) for name in args["text"].split()]
        dropped = [claim for claim in held if claim.key not in args["text"].split()]
        result = ProgramResult({"note": {"$type": "test.note", "text": args["unseen"]}})
        if isinstance(job, UpdateJob):
            assert {claim.key for claim in dropped} <= job.permitted | job.postponed
            self.deleted += [claim.key for claim in dropped if claim.key in job.permitted]
            _record(job, result, claims + [each for each in dropped if each.key in job.postponed])
        return Reply(result, claims, deletions=tuple(map(_deletion, dropped)))


def _plan(session, resolver, options):
    return Planner(session, resolver, options).plan(select_for_run(session, options))


def _claim(name, serial):
    fields = {"key": name, "label": name, "resource": name, "holds_data": name.endswith("!")}
    return StoredClaim(location="", fields=fields, serial=serial)


def _deletion(claim):
    return Deletion(claim.content(""))


def _record(job, result, claims):
    target = job.target
    call = job.call
    completion = Completion(
        attempt=target.intent.attempt,
        finished=datetime.now(UTC),
        fingerprint=call.spec.fingerprint,
        spec=call.spec,
        holdings=Inventory(depends_on=call.depends_on, claims=claims),
        outputs=result.outputs,
        postponed=sorted(job.postponed),
    )
    resources = [
        {"urn": kind, "type": kind, "parent": "", "inputs": {"record": record.model_dump_json()}}
        for kind, record in ((INTENT_TYPE, target.intent), (COMPLETION_TYPE, completion))
    ]
    target.backend.create(target.stack, Checkpoint({"resources": resources}))
