"""What stands between a plan and its run: the policy's refusals, and the user's confirmation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stackwire_engine.plan.policy import Refusal
from stackwire_engine.reporting.events import Confirm, Outcome, Refused, Step
from stackwire_engine.session.session import Session


def refusal_text(refusals: Sequence[Refusal], command: str = "") -> str:
    """Return the causes and remedies, and then the flags that allow all, if there are such.

    `command` is the command that takes those flags, if the refused command does not.
    """
    lines = [line for each in refusals for line in (each.cause, each.remedy)]
    if all(each.flag for each in refusals):
        flags = " ".join(dict.fromkeys(each.flag for each in refusals))
        way = f"first run `{command} {flags}`" if command else f"add `{flags}`"
        lines.append(f"To accept the loss, {way}")
    return "\n".join(dict.fromkeys(filter(None, lines)))


def is_approved(
    session: Session,
    planned: Outcome,
    refusals: Sequence[Refusal],
    confirm: Confirm | None,
    command: str = "",
) -> bool:
    """Refuse the plan or ask whether to go on, and keep the state's key if so.

    Return False if there is nothing to do.
    """
    is_asked = confirm is not None and session.is_interactive
    if not all(is_asked and each.is_confirmable for each in refusals):
        raise Refused(refusal_text(refusals, command), plan=planned)
    if not any(step.ok and step.action != "none" for step in planned.instances.values()):
        return False
    if confirm and not confirm(planned):
        raise Refused("not confirmed; nothing was changed")
    session.key_copy = session.keyring.keep(session.key)
    return True


def as_done(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Return the steps of a plan that had nothing to do."""
    return {each: replace(step, result="done") if step.ok else step for each, step in steps.items()}
