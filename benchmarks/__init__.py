"""Performance benchmarks, which are run by hand."""
