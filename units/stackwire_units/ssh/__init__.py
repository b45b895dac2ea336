"""The programs of the units that work on servers."""
