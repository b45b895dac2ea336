"""The designer: a node editor for the terminal."""
