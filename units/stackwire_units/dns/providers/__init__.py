"""The lookup program and the zone driver of each built-in DNS provider."""
