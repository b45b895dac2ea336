"""Network endpoints, and the units that declare, filter and load-balance endpoints."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
