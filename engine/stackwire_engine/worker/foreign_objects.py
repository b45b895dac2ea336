"""What is said of objects that an instance would make, and that are there already."""

from collections.abc import Sequence

from stackwire import Claim, StackwireError, deployment_of
from stackwire_engine.worker.job import Target


def refusal_to_take(foreign: Sequence[Claim], target: Target) -> StackwireError:
    cause = f"{_labels(foreign)} already exists, and does not belong to this graph"
    if makers := _makers(foreign, target.owner):
        cause += f": it was made by {makers}"
    remedy = (
        "Give yours another name or namespace, or take it over with "
        f"`--adopt {target.intent.name}`. Do not take it if it is another environment's."
    )
    return StackwireError(cause, remedy)


def news_of_taking(foreign: Sequence[Claim], target: Target) -> str:
    news = f"{target.intent.name} takes over {_labels(foreign)}."
    makers = _makers(foreign, target.owner)
    return f"{news} It was made by {makers}." if makers else news


def _labels(claims: Sequence[Claim]) -> str:
    return ", ".join(claim.label for claim in claims)


def _makers(claims: Sequence[Claim], owner: str) -> str:
    """Return in words whose marks the objects bear. Empty if they bear none."""
    marks = {claim.observe().owner for claim in claims}
    return " and ".join(sorted({_in_words(mark, owner) for mark in marks if deployment_of(mark)}))


def _in_words(mark: str, owner: str) -> str:
    if mark == owner:
        return "an instance that has been forgotten"
    if deployment_of(mark) == deployment_of(owner):
        return "this environment, from a state that has been destroyed, is lost or lies elsewhere"
    graph, _, environment = deployment_of(mark).partition("/")
    return f"the graph '{graph}' in the environment '{environment}'"
