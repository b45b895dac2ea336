"""One mechanism for the backups of every kind of data."""
