"""Finds the drivers that computes name."""

from stackwire import StackwireError
from stackwire.compute import Compute, ComputeDriver
from stackwire.contract.modules import import_location


def driver_of(compute: Compute) -> ComputeDriver:
    try:
        driver: type[ComputeDriver] = import_location(compute.driver)
    except (ImportError, AttributeError) as error:
        cause = f"the driver {compute.driver} cannot be loaded: {error}"
        raise StackwireError(cause, "Install its package again.") from None
    return driver(compute)


def is_made_yet(compute: Compute) -> bool:
    """Whether machines can be there. They cannot in the preview of a network that is to be made."""
    return all(isinstance(each, str) for each in compute.place.values())
