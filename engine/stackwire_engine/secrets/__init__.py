"""The user's key, the encrypted file beside a graph, and the key that state is encrypted with."""
