"""Previews, runs and destroys graphs.

The names exported here are public. The submodules are not.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
