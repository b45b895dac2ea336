"""Runs unit programs in worker processes, the only processes that import Pulumi."""
