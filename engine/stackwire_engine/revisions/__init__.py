"""Revisions: a snapshot of the graph for each command that changes an environment."""
