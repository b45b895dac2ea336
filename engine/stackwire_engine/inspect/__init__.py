"""Commands that only read: status, outputs, terminals and rendering."""
