"""Dialogs that show tables: of all instances, and of the environments side by side."""
