"""Units for the Traefik proxy."""

from stackwire.k8s.entities import Middleware
from stackwire.traefik.controller import ControllerUnit
from stackwire.traefik.middleware import MiddlewareUnit

__all__ = ["ControllerUnit", "Middleware", "MiddlewareUnit"]
