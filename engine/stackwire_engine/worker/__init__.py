"""Runs programs, each in a process of its own. Only these processes import Pulumi."""
