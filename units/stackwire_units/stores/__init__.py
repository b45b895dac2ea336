"""The kit for programs of data servers, databases and backups. Only these exports are public."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
