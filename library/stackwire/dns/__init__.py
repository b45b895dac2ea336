"""DNS zones and records, and the API for adding a driver for another DNS provider."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
