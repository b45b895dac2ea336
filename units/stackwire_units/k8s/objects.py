"""Where release 0.1.0 had these. New code takes them from `stackwire_units.kit`."""

from stackwire_units.kit.k8s.objects import Applied, Objects

__all__ = ["Applied", "Objects"]
