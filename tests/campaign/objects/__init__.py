"""Random edits, flags and API errors, checked against a model of the objects that must survive."""
