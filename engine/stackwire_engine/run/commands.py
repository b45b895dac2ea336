"""The commands that plan or change a whole environment, each from its plan to its outcome."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from stackwire import StackwireError
from stackwire.graph.dag import dag_of
from stackwire.graph.model import particulars_of
from stackwire_engine.inspect.status import news_of_a_rollback, news_of_an_unfinished_rollback
from stackwire_engine.plan.digest import digest_of, require_a_digest, require_the_same
from stackwire_engine.plan.exports import announced
from stackwire_engine.plan.forecast import Forecast
from stackwire_engine.plan.plan import Plan
from stackwire_engine.plan.planner import Planner
from stackwire_engine.plan.policy import Refusal
from stackwire_engine.plan.selection import for_destroy, for_run, rotated_ids
from stackwire_engine.plan.settling import Settlements
from stackwire_engine.reporting.events import Confirm, Outcome, Refused, Step
from stackwire_engine.reporting.options import Options
from stackwire_engine.revisions.chronicle import Chronicle
from stackwire_engine.run.applier import Applier
from stackwire_engine.run.approval import as_done, is_approved, refusal_text
from stackwire_engine.run.notekeeper import Notekeeper
from stackwire_engine.run.pausing import PausedWorkloads
from stackwire_engine.run.rollback import SafetyNet
from stackwire_engine.run.rotation import refusals_of_edits
from stackwire_engine.run.state_edits import forget_stacks, plan_forgetting
from stackwire_engine.session.resolver import Resolver
from stackwire_engine.session.session import Session


def preview(session: Session, options: Options) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    plan, outcome = _planned(session, resolver, options, diffs=True)
    if plan.collisions:
        raise Refused(refusal_text(plan.collisions), plan=outcome)
    objections = (refusal_text(plan.refusals),) if plan.refusals else ()
    for objection in objections:
        session.notify(f"A run would be refused: {objection}")
    outcome = plan.with_unchecked(session, outcome)
    return replace(outcome, digest=digest_of(session, resolver, plan), objections=objections)


def run(session: Session, options: Options, confirm: Confirm | None, command: str) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    diffs = confirm is not None or options.plan is not None
    plan, planned = _planned(session, resolver, options, diffs=diffs)
    refusals = [*plan.collisions, *plan.refusals]
    if options.rotate and options.only:
        refusals += refusals_of_edits(session, options)
    if options.atomic:
        failed = ((each, step) for each, step in plan.steps.items() if not step.ok)
        refusals += (Refusal(each, f"{step.instance}: {step.reason}") for each, step in failed)

    notekeeper = Notekeeper(session)
    if not is_approved(session, planned, refusals, confirm, "run-graph" if options.rotate else ""):
        if planned.ok and not options.only:
            notekeeper.note_rollback(None)
        notekeeper.after_run(as_done(plan.steps))
        PausedWorkloads(session, resolver).recover()
        return plan.with_unchecked(session, session.outcome(as_done(plan.steps)))

    rotated = rotated_ids(session, options)
    notekeeper.note_rotation(begun=rotated & _succeeded(plan.steps))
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
        notekeeper.note_retained(plan.retained(), plan.lost_keys())
        steps |= announced(Applier(session, resolver, plan).apply(), plan.exports)
        notekeeper.note_rotation(finished=rotated & _succeeded(steps))
        notekeeper.after_run(steps)
    outcome = session.unless_interrupted(
        replace(plan.outcome(session, steps), revision=chronicle.number)
    )
    return net.catch(outcome) if net and not outcome.ok else plan.with_unchecked(session, outcome)


def _succeeded(steps: Mapping[str, Step]) -> set[str]:
    return {instance_id for instance_id, step in steps.items() if step.ok}


def destroy(session: Session, options: Options, confirm: Confirm | None) -> Outcome:
    resolver = Resolver(session, accept_rebuilt=options.accept_rebuilt)
    selection = for_destroy(session, options)
    for instance_id in selection.going:
        try:
            resolver.credentials(instance_id, None)
        except Refused:
            raise  # The cluster has become another.
        except StackwireError:
            pass  # A cluster that is only out of reach fails its own instances, later.
    plan = Planner(session, resolver, options).plan(selection)
    planned = session.unless_interrupted(plan.outcome(session, plan.steps))
    if not session.store.stamps:
        _require_nothing_deployed(session, resolver)
    notekeeper = Notekeeper(session)
    chronicle = Chronicle(session)
    steps = as_done(plan.steps)
    if is_approved(session, planned, plan.refusals, confirm):
        with chronicle.removal("destroy", plan.steps) as done:
            notekeeper.note_retained(plan.retained(), plan.lost_keys())
            done |= Applier(session, resolver, plan).apply()
        steps |= done
    notekeeper.after_removal()
    return replace(plan.outcome(session, steps), revision=chronicle.number)


def _require_nothing_deployed(session: Session, resolver: Resolver) -> None:
    """Say that the environment has no state, and raise if objects bear its mark even so."""
    location = session.location
    graph = session.graph
    news = f"there is no state of the environment '{graph.environment}' of '{graph.name}'"
    forecast = Forecast(session, resolver, Options(), dag_of(()), diffs=False)
    if location.sandbox_key or not location.sandbox_id:  # A sandbox that is down holds nothing.
        session.for_each(session.dag, forecast.foresee)
    if forecast.orphans:
        raise Refused(
            f"{news}, but these objects bear its mark: {', '.join(sorted(forecast.orphans))}",
            "Destroy it from the checkout or the backend that has its state. "
            "If that is lost, first run the graph with `--adopt '*'`.",
        )
    session.notify(f"Nothing to destroy: {news}. Check the name, and the graph's `backend`.")


def forget(session: Session, names: Collection[str], confirm: Confirm | None) -> Outcome:
    notekeeper = Notekeeper(session)
    chronicle = Chronicle(session)
    planned = plan_forgetting(session, names)
    if confirm and not confirm(session.outcome(planned)):
        raise Refused("not confirmed; nothing was changed")
    with chronicle.removal("forget", planned) as done:
        claims = session.store.claims().items()
        notekeeper.note_retained(key for key, (holder, _) in claims if holder in planned)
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
    plan = Planner(session, resolver, options).plan(for_run(session, options), diffs=diffs)
    outcome = session.unless_interrupted(plan.outcome(session, plan.steps))
    unchanged = [each for each, step in plan.steps.items() if step.ok and step.action == "none"]
    if news := news_of_a_rollback(session, unchanged):
        session.notify(news)
    if options.plan is not None:
        require_the_same(options.plan, digest_of(session, resolver, plan))
    return plan, outcome
