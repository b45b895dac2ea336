"""Converts args and entities to plain trees, and keeps their secrets out of displayed text."""
