"""Kubernetes entities, unit declarations, and the models that their args use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
