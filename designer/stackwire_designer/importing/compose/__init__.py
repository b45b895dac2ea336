"""Turns a Compose project into a graph."""
