"""The programs of the Traefik units."""
