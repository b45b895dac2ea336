"""The data-loss campaign, which edits two graphs that share a PostgreSQL server and a bucket."""
