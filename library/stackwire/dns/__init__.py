"""DNS zones, their records, and what a pack writes to add another host of zones."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
