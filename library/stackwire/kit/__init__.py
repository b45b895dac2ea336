"""The kit for declaring units: placement, and types for names and amounts. It needs no Pulumi."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
