"""Cards and wires: where they go, how they are drawn, and how they are handled."""
