"""Generates unit definitions from providers, CRDs and Helm charts, for `stackwire add`."""
