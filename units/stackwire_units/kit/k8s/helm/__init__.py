"""Helm releases: Helm's records, a chart's objects, and the claims on those."""
