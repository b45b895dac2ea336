"""The programs that make machines, and clusters on them."""
