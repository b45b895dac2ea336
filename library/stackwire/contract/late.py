"""Late values: fields that only a deploy can tell."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Final, TypeAlias, TypeVar, cast

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from stackwire.contract.errors import StackwireError

T = TypeVar("T")

_PRINTED_OUTPUT = "Calling __str__ on an Output[T] is not supported"


class Unknown:
    # Not an enum, which pydantic would take for text in a field that is not late.
    def __repr__(self) -> str:
        return "(known after apply)"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Final = Unknown()
"""What a preview reports for a late value. A program sees an unknown Pulumi output instead."""


def is_output(value: object) -> bool:
    """Whether this is a Pulumi output, told without importing Pulumi."""
    return hasattr(type(value), "apply") and hasattr(type(value), "is_known")


def refuse_stringified_outputs(values: Iterable[object]) -> None:
    """Raise if a text holds what Pulumi prints in place of an output's value."""
    if any(isinstance(each, str) and _PRINTED_OUTPUT in each for each in values):
        remedy = 'Compute the text with `when_known("http://{}".format, value)`.'
        raise StackwireError("the unit puts a late value into a text, as an f-string does", remedy)


def _admit_pending(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return value if value is UNKNOWN or is_output(value) else validate(value)


if TYPE_CHECKING:
    from pulumi import Output

    Late: TypeAlias = T | Output[T]
else:
    Late = Annotated[T, WrapValidator(_admit_pending)]
    """A field that only a deploy can tell. It takes a literal, or a Pulumi output."""


def when_known(compute: Callable[..., T], *values: Any) -> "Late[T]":
    """Compute from late values: at once if all are literals, else as soon as they are known.

    For example:

        url = when_known("http://{}:{}".format, endpoint.host, endpoint.port)
    """
    if any(value is UNKNOWN for value in values):
        return cast("Late[T]", UNKNOWN)
    for value in values:
        if is_output(value):
            return cast("Late[T]", type(value).all(*values).apply(lambda known: compute(*known)))
    return compute(*values)
