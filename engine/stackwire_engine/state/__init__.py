"""Stacks in a Pulumi backend, and what Stackwire records in them."""
