"""The campaign for data: two graphs that share a PostgreSQL server and a bucket."""
