"""The canvas that shows instances as cards: layout, wire routing, drawing and mouse input."""
