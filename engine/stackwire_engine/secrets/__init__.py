"""Encryption: the user's key, a graph's secrets file, and the key that encrypts the state."""
