"""Loads the driver that a DNS zone or a compute source names."""

from typing import Any

from stackwire import StackwireError
from stackwire.contract.entry_points import registered
from stackwire.contract.modules import import_location
from stackwire.migrations.records import current_driver_name


def driver_class(name: str) -> Any:
    """Return the driver with this name in the group `stackwire.drivers`, or at `MODULE:CLASS`."""
    entries = registered("drivers").get(current_driver_name(name))
    try:
        return entries[0].load() if entries else import_location(name)
    except (ImportError, AttributeError) as error:
        cause = f"the driver {name} cannot be loaded: {error}"
        raise StackwireError(cause, "Install the package that provides the driver.") from None
