"""The base classes and types for writing units. `stackwire` re-exports the public ones."""
