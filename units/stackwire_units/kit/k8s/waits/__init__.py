"""Waits that end promptly and with the cause, where the provider would wait in silence."""
