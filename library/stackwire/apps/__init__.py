"""Composites: whole applications, made of the other units."""

from stackwire.apps.infinispan import InfinispanUnit, Sites
from stackwire.apps.web_app import WebAppUnit

__all__ = ["InfinispanUnit", "Sites", "WebAppUnit"]
