"""Databases, caches, buckets and queues. The names here are public; the modules below are not."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
