"""The second stage of loading a graph: expands expressions, loops, overrides and composites."""
