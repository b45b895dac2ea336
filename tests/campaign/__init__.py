"""Seeded random tests that run the real command, and check the live objects after every step."""
