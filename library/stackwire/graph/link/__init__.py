"""The third stage of loading a graph: resolves each wire to the output that it starts at."""
