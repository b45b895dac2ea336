"""The commands that plan or change a whole environment, each from its plan to its outcome."""

from collections.abc import Collection
from dataclasses import replace

from stackwire import StackwireError
from stackwire.graph.model import particulars_of
from stackwire_engine.inspect.status import news_of_a_rollback, news_of_an_unfinished_rollback
from stackwire_engine.plan import refusals
from stackwire_engine.plan.digest import digest_of, require_a_digest, require_the_same
from stackwire_engine.plan.exports import announced
from stackwire_engine.plan.plan import Plan, TeardownPlan
from stackwire_engine.plan.planner import make_plan
from stackwire_engine.plan.settling import Settlements
from stackwire_engine.reporting.events import Confirm, Outcome, Refused
from stackwire_engine.reporting.options import Options
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.run.applier import Applier
from stackwire_engine.run.approval import as_done, is_approved, refuse
from stackwire_engine.run.destroyer import Destroyer
from stackwire_engine.run.notekeeper import Notekeeper
from stackwire_engine.run.rollback import SafetyNet
from stackwire_engine.run.state_edits import forget_stacks, plan_forgetting
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session


def preview(session: Session, options: Options) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    plan, outcome = _planned(session, resolver, options, diffs=True)
    refuse(refusals.collisions(session, plan), outcome)
    objections = tuple(dict.fromkeys(map(str, refusals.destruction(session, plan))))
    for objection in objections:
        session.notify(f"A run would be refused: {objection}")
    return replace(outcome, digest=digest_of(session, resolver, plan), objections=objections)


def run(session: Session, options: Options, confirm: Confirm | None, command: str) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    diffs = confirm is not None or options.plan is not None
    plan, planned = _planned(session, resolver, options, diffs=diffs)
    refuse([*refusals.collisions(session, plan), *refusals.destruction(session, plan)], planned)
    if options.atomic and not planned.ok:
        failed = (each for each in planned.instances.values() if not each.ok)
        refuse((StackwireError(f"{each.instance}: {each.reason}") for each in failed), planned)
    notekeeper = Notekeeper(session)
    if not is_approved(session, planned, confirm):
        if planned.ok and not options.only:
            notekeeper.note_rollback(None)
        notekeeper.after_run(as_done(plan.steps))
        return session.outcome(as_done(plan.steps))

    chronicle = Chronicle(session)
    settlements = Settlements(session, options.adopt)
    adopters = sorted({*settlements.adopting, *settlements.ids})
    net = SafetyNet(session, chronicle, plan, adopters) if options.atomic else None
    with chronicle.revision(
        lambda: chronicle.intended(plan.dag),
        plan.steps,
        plan.dag if options.only else plan.steps,
        command=command,
        vars=particulars_of(session.graph).outside_vars,
        adopters=adopters,
    ) as steps:
        if not options.only:
            notekeeper.note_rollback(None)
        notekeeper.before_run()
        steps |= announced(Applier(session, resolver, plan).apply(), plan.exports)
        notekeeper.after_run(steps)
    outcome = session.unless_interrupted(replace(session.outcome(steps), revision=chronicle.number))
    return net.catch(outcome) if net and not outcome.ok else outcome


def destroy(
    session: Session, resolver: Resolver, plan: TeardownPlan, confirm: Confirm | None
) -> Outcome:
    planned = session.unless_interrupted(session.outcome(plan.steps))
    refuse(refusals.destruction(session, plan), planned)
    notekeeper = Notekeeper(session)
    chronicle = Chronicle(session)
    steps = as_done(plan.steps)
    if is_approved(session, planned, confirm):
        with chronicle.removal("destroy", plan.steps) as done:
            done |= Destroyer(session, resolver, plan, "destroyed").destroy()
        steps |= done
    notekeeper.after_removal()
    return replace(session.outcome(steps), revision=chronicle.number)


def forget(session: Session, names: Collection[str], confirm: Confirm | None) -> Outcome:
    notekeeper = Notekeeper(session)
    chronicle = Chronicle(session)
    planned = plan_forgetting(session, names)
    if confirm and not confirm(session.outcome(planned)):
        raise Refused("not confirmed; nothing was changed")
    with chronicle.removal("forget", planned) as done:
        forget_stacks(session, planned)
        done |= as_done(planned)
    notekeeper.after_removal()
    return replace(session.outcome(done), revision=chronicle.number)


def _planned(
    session: Session, resolver: Resolver, options: Options, *, diffs: bool
) -> tuple[Plan, Outcome]:
    if options.plan is not None:
        require_a_digest(options.plan)
    if news := news_of_an_unfinished_rollback(session):
        session.notify(news)
    plan = make_plan(session, resolver, options, diffs=diffs)
    outcome = session.unless_interrupted(session.outcome(plan.steps))
    unchanged = [each for each, step in plan.steps.items() if step.ok and step.action == "none"]
    if news := news_of_a_rollback(session, unchanged):
        session.notify(news)
    if options.plan is not None:
        require_the_same(options.plan, digest_of(session, resolver, plan))
    return plan, outcome
