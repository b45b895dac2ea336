"""The graph as it is being edited. Nothing here knows Textual."""
