"""The graph and its file: text → nodes → checked instances."""
