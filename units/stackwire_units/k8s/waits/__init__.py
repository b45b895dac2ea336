"""What the built-in services and routes wait for."""
