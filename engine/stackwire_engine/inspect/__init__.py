"""Read-only commands: status, outputs, health, terminals, port forwarding and rendering."""
