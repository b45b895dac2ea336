"""Records that are marked as a graph's own, and the drivers of zones."""
