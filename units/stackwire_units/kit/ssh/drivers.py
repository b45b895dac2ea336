"""The way to a compute's machines."""

from stackwire.compute import Compute, ComputeDriver
from stackwire_units.kit.drivers import driver_class


def driver_of(compute: Compute) -> ComputeDriver:
    driver: type[ComputeDriver] = driver_class(compute.driver)
    return driver(compute)


def is_made_yet(compute: Compute) -> bool:
    """Whether machines can be there. They cannot in the preview of a network that is to be made."""
    return all(isinstance(each, str) for each in compute.place.values())
