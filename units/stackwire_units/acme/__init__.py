"""Orders certificates from an ACME certificate authority (CA), with DNS-01 challenges."""
