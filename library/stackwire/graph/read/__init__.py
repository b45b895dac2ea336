"""The first stage of loading a graph: reads the file's YAML nodes, and validates its own keys."""
