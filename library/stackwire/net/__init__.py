"""Endpoints, and the units that give and filter them."""

from stackwire.net.endpoints import L3Endpoint, L4Endpoint, L7Endpoint
from stackwire.net.units import EndpointFilterUnit, EndpointUnit

__all__ = ["EndpointFilterUnit", "EndpointUnit", "L3Endpoint", "L4Endpoint", "L7Endpoint"]
