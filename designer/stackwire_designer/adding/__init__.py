"""`stackwire add`: makes the definitions of units from providers, CRDs and charts."""
