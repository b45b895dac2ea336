"""Builds units from the definitions that `stackwire add` has written."""
