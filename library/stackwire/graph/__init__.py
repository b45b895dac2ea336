"""Turns a graph file into a validated `Graph`.

`load` is the entry point, and `assembly` runs these stages for each environment:

1. `read` reads the YAML nodes, and validates the file's own keys and its environments.
2. `expand` evaluates expressions, unrolls loops, applies overrides and expands composites.
3. `link` resolves each wire to the output that it starts at.
4. `check` validates each instance's args, and then reviews the instances together.

`expand` imports `link`, because it fills the symbol table in which `link` looks names up.

`model` defines the result. `builder` creates a graph in Python, and `rewrite` edits a graph's file.
"""
