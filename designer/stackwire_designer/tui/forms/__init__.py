"""Forms that are generated from declarations."""
