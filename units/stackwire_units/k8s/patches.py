"""State from release 0.1.0 names this class by this module."""

from stackwire_units.kit.k8s.patches import PatchClaim

__all__ = ["PatchClaim"]
