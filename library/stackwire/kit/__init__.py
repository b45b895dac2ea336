"""The kit for declaring units: base classes, and validated names and quantities. It does not import
Pulumi.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A change to this package does not rerun the units that import it.
__stackwire_shared__ = True
