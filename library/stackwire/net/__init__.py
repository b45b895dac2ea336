"""Network entities."""

from stackwire.net.endpoints import L3Endpoint, L4Endpoint, L7Endpoint, Protocol, Visibility, visibility_of

__all__ = ["L3Endpoint", "L4Endpoint", "L7Endpoint", "Protocol", "Visibility", "visibility_of"]
