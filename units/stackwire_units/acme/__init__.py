"""Gets certificates from an ACME authority, by challenges in DNS."""
