"""A seeded campaign of random edits, flags and API faults, held against a model of what must never
be lost.
"""
