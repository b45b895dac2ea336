"""Finds or fetches the programs that Stackwire runs, so that nobody installs one by hand."""
