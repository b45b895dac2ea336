"""The programs for routes and gateways, with one module for each API that can implement a route."""
