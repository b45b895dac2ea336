"""The units that a graph can use, and descriptions of their fields."""
