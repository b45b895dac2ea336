"""Waits that end promptly, with the cause, where the provider would wait ten minutes in silence."""
