"""A cluster that makes its own machines, and changes them one at a time."""
