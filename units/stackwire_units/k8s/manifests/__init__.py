"""Pure functions from args and entities to manifests."""
