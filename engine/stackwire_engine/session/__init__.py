"""What all parts of one command share: the graph, the state, values, workers and the scheduler."""
