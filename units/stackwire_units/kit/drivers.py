"""Finds the drivers that entities name, as a compute and a zone do."""

from typing import Any

from stackwire import StackwireError
from stackwire.contract.modules import import_location


def driver_class(location: str) -> Any:
    try:
        return import_location(location)
    except (ImportError, AttributeError) as error:
        cause = f"the driver {location} cannot be loaded: {error}"
        raise StackwireError(cause, "Install its package again.") from None
