"""Turns exceptions into the failure messages of instances."""

import sys
import traceback
from types import FrameType

from pydantic import ValidationError

from stackwire import Busy, Deferred, StackwireError
from stackwire.contract.errors import Throttled
from stackwire.contract.late import is_output

# Stack frames in these packages are hidden, because they do not help a unit's author.
_FRAMEWORK_PACKAGES = frozenset(
    {
        "stackwire",
        "stackwire_engine",
        "pulumi",
        "pydantic",
        "grpc",
        "lazy_loader",
    }
    | sys.stdlib_module_names
)


def describe_error(error: BaseException) -> str:
    """Return the message that tells the user why an instance failed.

    An unexpected exception, such as a bug in a unit's program, includes a traceback.
    """
    if isinstance(error, StackwireError):
        return str(error)
    if isinstance(error, ValidationError):
        problems = (
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
        )
        is_late = any(is_output(detail["input"]) for detail in error.errors())
        remedy = "\nA field that takes a Pulumi output must be declared `Late[T]`." * is_late
        return _with_frames(f"not a valid {error.title}: {'; '.join(problems)}{remedy}", error, 0)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return _with_frames(f"{type(error).__name__}: {error}", error, 4)


def _with_frames(text: str, error: BaseException, fallback_count: int) -> str:
    """Append the last stack frames of the unit author's code to an error message.

    If the traceback has no such frames, append its last `fallback_count` frames.
    """
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [frame for frame in frames if not _is_hidden(frame[0])]
    shown = own[-4:] or frames[len(frames) - min(fallback_count, len(frames)) :]
    return f"{text}\n{''.join(traceback.StackSummary.extract(iter(shown)).format())}".rstrip()


def _is_hidden(frame: FrameType) -> bool:
    """Whether a frame is in a framework package, or in one that declares its frames hidden."""
    package = str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__"))
    top = package.partition(".")[0]
    declarations = getattr(sys.modules.get(top), "__dict__", {})
    return top in _FRAMEWORK_PACKAGES or "__stackwire_hide_frames__" in declarations


def timeout_message(seconds: int, waiting_for: str) -> str:
    detail = f" ({waiting_for})" * bool(waiting_for)
    return f"timed out after {seconds}s{detail}\nIf the instance needs longer, raise its `timeout`."


def retry_class_of(error: BaseException) -> type[StackwireError]:
    """Return the error's base class that tells the engine whether and how to retry."""
    kinds = (
        error_class for error_class in (Deferred, Throttled, Busy) if isinstance(error, error_class)
    )
    return next(kinds, StackwireError)
