"""Units for the Traefik proxy."""

from stackwire.k8s.entities.routing import Middleware
from stackwire.traefik.middleware import MiddlewareUnit

__all__ = ["Middleware", "MiddlewareUnit"]
