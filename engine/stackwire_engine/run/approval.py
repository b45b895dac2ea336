"""What stands between a plan and its run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from stackwire import StackwireError
from stackwire_engine.reporting.events import Confirm, Outcome, Refused, Step
from stackwire_engine.session.session import Session


def refuse(faults: Iterable[StackwireError], plan: Outcome) -> None:
    if texts := list(dict.fromkeys(map(str, faults))):
        raise Refused("\n".join(texts), plan=plan)


def is_approved(session: Session, plan: Outcome, confirm: Confirm | None) -> bool:
    """Ask whether to go on, and keep the state's key if so.

    Return False if there is nothing to do.
    """
    if not any(step.ok and step.action != "none" for step in plan.instances.values()):
        return False
    if confirm and not confirm(plan):
        raise Refused("not confirmed; nothing was changed")
    session.key_copy = session.keyring.keep(session.key)
    return True


def as_done(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Return the steps of a plan that had nothing to do."""
    return {each: replace(step, result="done") if step.ok else step for each, step in steps.items()}
