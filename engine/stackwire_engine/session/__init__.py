"""What the parts of one command share: graph, state, values, workers and scheduler."""
