"""Helpers that the tests, the benchmarks and the scripts share."""
