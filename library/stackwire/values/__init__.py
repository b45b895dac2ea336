"""Args and entities as plain trees, which are compared, sent to workers and stored."""
