"""The last stage of loading a graph: validates args, and reviews the instances together."""
