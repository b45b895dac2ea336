"""Text files and YAML: reading them with positions, editing them in place, writing them."""
