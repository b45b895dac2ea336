"""One module for each API that can carry a route."""
