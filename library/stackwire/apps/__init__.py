"""Composite units that deploy whole applications from other units."""

from stackwire.apps.infinispan import Exposure, InfinispanUnit, Sites
from stackwire.apps.web_app import WebAppUnit

__all__ = ["Exposure", "InfinispanUnit", "Sites", "WebAppUnit"]
