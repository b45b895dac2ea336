"""Values that are unknown until after a deploy, such as a load balancer's address."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Final, TypeAlias, TypeVar, cast

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from stackwire.contract.errors import StackwireError

T = TypeVar("T")

_PRINTED_OUTPUT = "Calling __str__ on an Output[T] is not supported"


class Unknown:
    # Not an enum, which pydantic would accept as text in a field that is not `Late`.
    def __repr__(self) -> str:
        return "(known after apply)"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Final = Unknown()
"""The placeholder in a preview for a value that is known only after deploy.

A program gets an unknown Pulumi output instead.
"""


def is_output(value: object) -> bool:
    """Whether the value is a Pulumi `Output`. Uses duck typing, to avoid importing Pulumi."""
    return hasattr(type(value), "apply") and hasattr(type(value), "is_known")


def refuse_stringified_outputs(values: Iterable[object]) -> None:
    """Raise if a string was built from a Pulumi `Output` with `str()` or an f-string."""
    if any(isinstance(value, str) and _PRINTED_OUTPUT in value for value in values):
        raise StackwireError(
            "the unit's program converts a Pulumi output to a string, as an f-string does",
            'Build the string with `when_known("http://{}".format, value)` instead.',
        )


def _admit_pending(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return value if value is UNKNOWN or is_output(value) else validate(value)


if TYPE_CHECKING:
    from pulumi import Output

    Late: TypeAlias = T | Output[T]
else:
    Late = Annotated[T, WrapValidator(_admit_pending)]
    """The type of a field that may be known only after deploy: a plain value or a Pulumi output."""


def when_known(compute: Callable[..., T], *values: Any) -> "Late[T]":
    """Call `compute` on values that may be unknown until deploy, like Pulumi's `Output.apply`.

    If all the values are plain, `compute` is called at once. For example:

        url = when_known("http://{}:{}".format, endpoint.host, endpoint.port)
    """
    if any(value is UNKNOWN for value in values):
        return cast("Late[T]", UNKNOWN)
    for value in values:
        if is_output(value):
            return cast("Late[T]", type(value).all(*values).apply(lambda known: compute(*known)))
    return compute(*values)
