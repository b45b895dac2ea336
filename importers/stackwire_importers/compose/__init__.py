"""Converts a Docker Compose project to a graph."""
