"""State from release 0.1.0 names this class by this module."""

from stackwire_units.kit.k8s.claim import ObjectClaim

__all__ = ["ObjectClaim"]
