"""Reads, edits and writes text files and YAML, keeping line numbers and comments."""
