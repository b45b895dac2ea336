import traceback

from pydantic import ValidationError

from stackwire import StackwireError
from stackwire.contract.late import is_output


def explain(error: BaseException) -> str:
    """Return why an instance failed.

    Only a fault in a unit's own code comes with a traceback, for its author.
    """
    if isinstance(error, StackwireError):
        return str(error)
    if isinstance(error, ValidationError):
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        is_late = any(is_output(each["input"]) for each in error.errors())
        remedy = "\nA field that takes a Pulumi output must be declared `Late[T]`." * is_late
        return f"not a valid {error.title}: {'; '.join(faults)}{remedy}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames)).rstrip()}"
