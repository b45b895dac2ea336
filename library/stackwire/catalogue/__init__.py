"""The units that a graph can use, the types of their fields, and how overrides merge into those."""
