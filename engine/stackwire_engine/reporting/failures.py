"""Says why an instance failed."""

import sys
import traceback
from types import FrameType

from pydantic import ValidationError

from stackwire import Busy, Deferred, StackwireError
from stackwire.contract.errors import Throttled
from stackwire.contract.late import is_output

# The code around a unit's own, whose frames tell its author nothing.
_FRAMEWORK_PACKAGES = frozenset(
    {
        "stackwire",
        "stackwire_engine",
        "stackwire_units",
        "pulumi",
        "pydantic",
        "grpc",
        "lazy_loader",
    }
    | sys.stdlib_module_names
)


def describe_error(error: BaseException) -> str:
    """Return why an instance failed.

    Only a fault in a unit's own code comes with a traceback, for its author.
    """
    if isinstance(error, StackwireError):
        return str(error)
    if isinstance(error, ValidationError):
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        is_late = any(is_output(each["input"]) for each in error.errors())
        remedy = "\nA field that takes a Pulumi output must be declared `Late[T]`." * is_late
        return _with_frames(f"not a valid {error.title}: {'; '.join(faults)}{remedy}", error, 0)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return _with_frames(f"{type(error).__name__}: {error}", error, 4)


def _with_frames(text: str, error: BaseException, otherwise: int) -> str:
    """Add the last frames of the author's own code, or else that many of any."""
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [each for each in frames if _package_of(each[0]) not in _FRAMEWORK_PACKAGES]
    shown = own[-4:] or frames[len(frames) - min(otherwise, len(frames)) :]
    return f"{text}\n{''.join(traceback.StackSummary.extract(iter(shown)).format())}".rstrip()


def _package_of(frame: FrameType) -> str:
    package = str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__"))
    return package.partition(".")[0]


def timeout_message(seconds: int, waiting_for: str) -> str:
    detail = f" ({waiting_for})" * bool(waiting_for)
    return (
        f"timed out after {seconds}s{detail}\nRaise the instance's `timeout`, if it needs longer."
    )


def retry_class_of(error: BaseException) -> type[StackwireError]:
    """Return the class of error that tells the engine whether to try again."""
    kinds = (each for each in (Deferred, Throttled, Busy) if isinstance(error, each))
    return next(kinds, StackwireError)
