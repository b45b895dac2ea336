"""The programs of the MySQL units."""
