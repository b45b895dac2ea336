"""Units that create virtual machines and clusters on them, and the API for compute drivers."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
